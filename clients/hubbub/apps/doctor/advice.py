"""Turns what doctor found into what to do about it. No I/O."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hubbub.home import DAMAGED_FOLDER, LOG_FILE, TRASH_FOLDER

Report = dict[str, Any]

_LOW_DISK_BYTES = 512 << 20
# Warn once this share of the descriptor limit is in use. libzmq aborts if descriptors run out.
_CROWDED_SHARE = 0.5


class Hint(NamedTuple):
    text: str
    is_problem: bool = True


def advise(report: Report) -> Iterator[Hint]:
    yield from _on_broker(report)
    yield from _on_files(report)
    yield from _on_runtimes(report)
    for name, share in report.get("shared", {}).items():
        if not share["connected"]:
            cause = f" ({share['error']})" if share.get("error") else ""
            yield Hint(f"the shared channel {name!r} is not connected to {share['url']}{cause}")
    if connected := (report["connected"] or {}).get("total"):
        yield Hint(
            f"{connected} listener(s) or worker(s) are connected. `hubbub restart` interrupts them "
            "for a moment and loses nothing; after `hubbub stop` they wait for the next start",
            is_problem=False,
        )
    if others := report["other_brokers"]:
        yield Hint(
            f"{len(others)} other broker(s) of yours serve other homes, whose agents do not see "
            "these channels; `HUBBUB_HOME=FOLDER hubbub stop` ends one",
            is_problem=False,
        )


def _on_broker(report: Report) -> Iterator[Hint]:
    broker = report["broker"]
    state = broker["state"]
    if state == "stopped":
        yield Hint("no broker is running; the first verb that needs one starts it", False)
    elif state == "denied":
        standing = {True: "is running", False: "is not running", None: "may be running"}
        yield Hint(f"the broker {standing[broker['alive']]}, and this shell is {broker['error']}")
    elif state == "unresponsive":
        pid = broker.get("pid") or "PID"
        yield Hint(
            f"a broker holds this home but does not answer: it is starting, suspended or stuck. "
            f"See {report['home']}/{LOG_FILE}. `kill -CONT {pid}` resumes it, and `kill -9 {pid}` "
            "loses no acknowledged message"
        )
    elif state != "running":
        yield Hint(broker["error"])
    if broker.get("version", report["version"]) != report["version"]:
        yield Hint(
            f"version mismatch: the broker is {broker['version']} and this command is "
            f"{report['version']}; run `hubbub restart` with the newer one"
        )
    if broker.get("fsync_error"):
        yield Hint(f"the broker refuses messages until fsync works: {broker['fsync_error']}")
    used, limit = broker.get("descriptors"), broker.get("descriptor_limit")
    if used and limit and used >= limit * _CROWDED_SHARE:
        yield Hint(
            f"the broker has {used:,} of {limit:,} descriptors open, and crashes if they run out; "
            "close idle clients, or raise the hard limit (`ulimit -Hn`) and run `hubbub restart`"
        )


def _on_files(report: Report) -> Iterator[Hint]:
    if "home_error" in report:
        yield Hint(report["home_error"])
    if "settings_error" in report:
        yield Hint(f"no broker can start until this is corrected: {report['settings_error']}")
    if (free := report["disk"]["free_bytes"]) < _LOW_DISK_BYTES:
        yield Hint(
            f"only {free >> 20} MiB of disk are free, and sends fail when it is full; empty "
            f"{report['home']}/{TRASH_FOLDER}, or bound a channel with "
            "`hubbub open CH --retain-bytes`"
        )
    if set_aside := report["damaged_files"]:
        yield Hint(
            f"{len(set_aside)} file(s) in {report['home']}/{DAMAGED_FOLDER} hold bytes that failed "
            "their checksum; check the disk, and delete them once you have looked"
        )
    verified = report.get("verify", {})
    if damaged := verified.get("damaged"):
        yield Hint(
            f"{len(damaged)} file(s) failed verification, first {damaged[0]['path']}; the broker "
            "sets damaged bytes aside when it meets them, and serves what is intact"
        )
    if unfinished := verified.get("unfinished"):
        yield Hint(
            f"{len(unfinished)} file(s) end in an unfinished write, as after a crash; the broker "
            "trims it when it next opens the channel",
            is_problem=False,
        )


def _on_runtimes(report: Report) -> Iterator[Hint]:
    for each in report.get("runtimes", ()):
        if each["state"] in ("stale", "broken"):
            name = each["runtime"]
            yield Hint(
                f"the set-up of {name} is {each['state']}, and needs `hubbub setup {name}`: "
                f"{each['problem']}"
            )
