"""The crash harness's family: channels that keep being created, and readers of their pattern."""

import time
from collections import defaultdict

import hubbub
from tests.soak import history, recording
from tests.soak.recording import digest, record, text_of
from tests.support import DEADLINE

PATTERN = "family.*"
SENDER, SUBSCRIBER, WAITER = "send-family", "subscribe-family", "wait-family"


def _channel_of(number):
    return f"family.{number // 2}"


def send(life):
    hub = hubbub.connect(life.name)
    for (number,) in life.attempts([1], 0.2):
        record(id=hub.send(_channel_of(number), text_of(number)).id)


def _show(messages):
    record(page=[(each.channel, each.id, digest(each.text)) for each in messages])


def _cursors(folder, name):
    lives = recording.lives(folder, name)
    return {channel: id for pages in lives for page in pages for channel, id, _ in page}


def subscribe(life):
    since = _cursors(life.folder, life.name)
    for message in hubbub.connect(life.name).subscribe(PATTERN, since=since):
        _show([message])


def wait(life):
    hub = hubbub.connect(life.name)
    while True:
        _show(hub.wait(PATTERN, limit=3).messages)


def read_logs(hub):
    logs = defaultdict(list)
    for message in hub.pull(PATTERN, since=0).messages:
        logs[message.channel].append(recording.as_stored(message))
    # The listing is a second witness, so that a pattern that matched too little would be seen.
    names = [each["name"] for each in hub.list() if each["message_count"]]
    assert sorted(logs) == [name for name in names if name.startswith("family.")]
    return dict(logs)


def await_readers(folder, logs):
    """Return a fault for each reader that has not caught up by the deadline.

    Such a reader may go on for as long as it moves, so that `check` can still tell whether it
    lost anything.
    """
    heads = {channel: log[-1].id for channel, log in logs.items()}
    began, faults = time.monotonic(), []
    for name in (SUBSCRIBER, WAITER):
        last, moved_at, behind_for = None, began, 0
        while (cursors := _cursors(folder, name)) != heads:
            now = time.monotonic()
            behind_for = now - began
            if cursors != last:
                last, moved_at = cursors, now
            elif now - moved_at > DEADLINE:
                break
            time.sleep(0.05)
        if behind_for > DEADLINE:
            faults.append(f"late: {name} was still behind after {behind_for:.0f} s")
    return faults


def check(folder, logs):
    """Hold each channel of the family to the promises that any other channel keeps."""
    attempts = defaultdict(list)
    for attempt in recording.attempts(folder, SENDER, PATTERN):
        channel = _channel_of(attempt.numbers.start)
        attempts[channel].append(attempt._replace(channel=channel))
    for channel in attempts.keys() | logs.keys():
        yield from history.check_log(channel, logs.get(channel, []), attempts[channel])
    for name in (SUBSCRIBER, WAITER):
        lives_in = _lives_by_channel(folder, name)
        for channel in lives_in.keys() | logs.keys():
            lives, log = lives_in[channel].values(), logs.get(channel, [])
            reader = f"{name} on {channel}"
            yield from history.check_reader(reader, lives, log, stored_cursor=name == WAITER)


def _lives_by_channel(folder, name):
    """By channel and then by life, the part of each page that came from that channel."""
    lives_in = defaultdict(lambda: defaultdict(list))
    for life, pages in enumerate(recording.lives(folder, name)):
        for page in pages:
            for channel in {channel for channel, _, _ in page}:
                part = [(id, digest) for each, id, digest in page if each == channel]
                lives_in[channel][life].append(part)
    return lives_in
