"""Fills a small, real file system again and again, and frees it only through the broker.

It runs in a mount namespace of its own, so it needs no privileges and leaves no mount behind.
"""

import contextlib
import itertools
import json
import random
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import hubbub
from hubbub.wire.records import bodies
from hubbub.wire.scan import scan
from tests.support import end_broker, kill_broker, until

_ROOT = Path(__file__).parents[2]
_NAMESPACE = ["unshare", "--map-root-user", "--mount"]
_MOUNT = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs"]
_KEPT = [f"kept {number}" for number in range(30)]
# By each way to free space, the reason that readers must be given for the gap.
_REASONS = {"close": "closed", "reset": "reset", "retention": "retention"}


def run(folder, *, rounds, seed):
    if not shutil.which("unshare"):
        return {"skipped": "this system has no mount namespaces"}, []
    probe = subprocess.run([*_NAMESPACE, *_MOUNT, folder], capture_output=True, text=True)
    if probe.returncode:
        return {"skipped": f"cannot mount a tmpfs: {probe.stderr.strip()}"}, []
    program = [sys.executable, "-m", "tests.soak.full_disk", folder, str(rounds), str(seed)]
    done = subprocess.run([*_NAMESPACE, *program], cwd=_ROOT, capture_output=True, text=True)
    return ({}, [done.stderr[-3000:]]) if done.returncode else (json.loads(done.stdout), [])


def _fill(path):
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        while True:
            file.write(bytes(1024))


def _send_until_full(hub, counts):
    """Return the ids that were acknowledged."""
    ids = []
    for size in (20_000, 1000):
        while True:
            try:
                ids.append(hub.send("hog", "x" * size).id)
            except hubbub.Refused as refusal:
                assert refusal.code == "disk_full", refusal
                counts["refused"] += 1
                break
    counts["acknowledged"] += len(ids)
    return ids


def _read_while_refused(hub, home, reader):
    """Each page comes once, though the cursor cannot be stored and sends fail in between."""
    seen = []
    with hubbub.connect(reader, home=home) as bob:
        for _ in range(len(_KEPT) // 5):
            seen += [message.text for message in bob.pull("kept", limit=5).messages]
            bob.commit()
            with contextlib.suppress(hubbub.Refused):
                hub.send("kept", "x" * 200_000)
    assert seen == _KEPT, seen


def _free(hub, home, how, last_id):
    if how == "close":
        hub.close_channel("hog", purge=True)
    elif how == "reset":
        hub.reset("hog", purge=True)
    else:
        hub.open("hog", retain_age=0.01)

    def has_room():
        # A refused send unloads its channel, which must not keep retention from finishing.
        if how == "retention":
            with contextlib.suppress(hubbub.Refused):
                hub.send("hog", "x" * (shutil.disk_usage(home).total + 1))
        return shutil.disk_usage(home).free > 500_000

    until(has_room)
    page = hub.pull("hog", since=0)
    assert not page.messages and page.cursor == last_id, page
    assert page.gaps[-1].reason == _REASONS[how], page.gaps
    hub.open("hog", retain_age=0)


def strike(disk, rounds, seed):
    home, filler, counts = disk / "home", disk / "another program", Counter()
    luck, last_id = random.Random(seed), 0
    # Every six rounds have each way to free space, with the reserve and without it.
    cases = itertools.cycle(itertools.product([False, True], _REASONS))
    with hubbub.connect("ada", home=home) as hub:
        hub.send_many("kept", _KEPT)
        for number, (has_reserve, how) in enumerate(itertools.islice(cases, rounds)):
            first = hub.send("hog", "first", key=f"round {number}").id
            assert first > last_id, "an id was used again"
            ids = [first, *_send_until_full(hub, counts)]
            _fill(filler)
            if luck.random() < 0.3:
                kill_broker(home)
                counts["kills"] += 1
            assert [message.id for message in _all(hub, "hog")] == ids
            _read_while_refused(hub, home, reader := f"reader {number}")
            if not has_reserve:
                until(lambda: _take_reserve(home, filler))
            _free(hub, home, how, last_id := ids[-1])
            counts[how] += 1
            if luck.random() < 0.3:
                until(partial(_has_stored_cursor, home, reader))
                kill_broker(home)
                counts["kills"] += 1
            assert hub.send("hog", "first", key=f"round {number}").id == first
            with hubbub.connect(reader, home=home) as bob:
                assert not bob.pull("kept").messages, "a cursor was forgotten"
            filler.unlink()
    assert not (home / "damaged").exists()
    return counts


def _has_stored_cursor(home, reader):
    records = scan((home / "channels/kept/cursors").read_bytes(), "cursors").records
    return any(reader in each and each[reader][1] == len(_KEPT) for each in bodies(records))


def _take_reserve(home, filler):
    (home / "reserve").unlink(missing_ok=True)
    _fill(filler)
    return not (home / "reserve").exists() or not (home / "reserve").stat().st_size


def _all(hub, channel):
    messages, since = [], 0
    while (page := hub.pull(channel, since=since)).messages:
        messages, since = messages + page.messages, page.cursor
    return messages


def main(folder, rounds, seed):
    subprocess.run([*_MOUNT, folder], check=True)
    try:
        print(json.dumps(strike(Path(folder), int(rounds), int(seed))))
    finally:
        end_broker(Path(folder) / "home")


if __name__ == "__main__":
    main(*sys.argv[1:])
