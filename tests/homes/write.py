"""Writes a small home with one of everything: `python -m tests.homes.write FOLDER`.

Run it once for each new format, and commit the folder beside the older ones, which never change.
"""

import shutil
import signal
import sys
from pathlib import Path

import hubbub
from tests.support import kill_broker, until

KEPT = {"format", "channels", "retired"}


def write_conversation(ada, home):
    ada.open("plans", topic="Ship on Friday?", max_turns=50)
    ada.send("plans", "Schema first. Grüße 👋", data={"files": 3, "raw": b"\x00\xff"}, key="first")
    with hubbub.connect("Bob", home=home) as bob:
        bob.pull("plans")
        bob.send("plans", "Agreed", in_reply_to=2, to=["ada"], summary="yes")
    ada.send_many("plans", ["one", "two"])


def write_retired_channels(ada):
    for name in ("old", "again", "gone"):
        ada.send(name, "before")
    ada.archive("old")
    ada.reset("again")
    ada.send("again", "after")
    ada.close_channel("gone")


def write_expired_channel(ada):
    """Retention also leaves a checkpoint and indexes."""
    ada.open("ticks", topic="Clock", retain_bytes=200)
    for number in range(2, 11):
        ada.send("ticks", f"tick {number}")
    until(lambda: ada.stats()["channels"][-1]["messages"] == 3)


def write_queue(ada):
    ada.send_many("builds", ["done", "dead", "returned", "waiting"])
    ada.claim("builds", group="workers").ack()
    ada.claim("builds", group="workers", max_attempts=1).nack()
    ada.claim("builds", group="workers", max_attempts=3).nack()


def main(home):
    home.mkdir()
    with hubbub.connect("ada", home=home) as ada:
        write_conversation(ada, home)
        write_retired_channels(ada)
        write_expired_channel(ada)
        write_queue(ada)
    kill_broker(home, signal.SIGTERM)
    for path in home.iterdir():
        if path.name not in KEPT:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
