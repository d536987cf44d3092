"""Fails each file operation of a history in turn, and checks the promises after each.

Every step of the history leaves a trace that no other step touches. A step that succeeded must have
left its trace, and one that was refused must not, both before and after a restart.
"""

import contextlib
import errno
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from msgpack import packb

from hubbub import HubbubError, OutcomeUnknown, Refused
from hubbub.core.session import decode_error
from hubbub_broker.files import disk
from tests.broker.rig import QuickDisk

LEASE = 86_400
MEMORY = "/dev/shm"
UNKEYED = ("commit", "ack", "finish", "limit", "return_permit", "open_stream")
WRITES = [(os, "pwrite"), (os, "mkdir"), (os, "rename"), (disk, "open")]
OTHERS = [(os, name) for name in ("open", "pread", "ftruncate", "replace", "unlink", "rmdir")]
OTHERS += [(disk, "FileIO"), (disk.Disk, "size"), (QuickDisk, "flush")]


class Fault:
    """Makes one operation fail, and with `for_good` all later ones. A write gets halfway."""

    def __init__(self, patch, number, code, for_good):
        self.left, self.code, self.for_good = number, code, for_good
        self.first = None
        for owner, name in WRITES if code == errno.ENOSPC else WRITES + OTHERS:
            real = getattr(owner, name, open)
            patch.setattr(owner, name, self._wrap(name, real), raising=False)

    def _wrap(self, name, real):
        def operation(*arguments, **options):
            self.left -= 1
            if self.left >= 0 or (self.first and not self.for_good):
                return real(*arguments, **options)
            if name == "pwrite" and not self.first:
                descriptor, data, position = arguments
                if position >= os.fstat(descriptor).st_size:
                    real(descriptor, data[: len(data) // 2], position)
            self.first = self.first or f"{name} {arguments!r:.100}"
            raise OSError(self.code, os.strerror(self.code))

        return operation


class History:
    def __init__(self, rig):
        self.rig = rig
        self.steps = []  # each request, its result or error, and a test for its trace
        self.ids = {}  # by channel and id, the texts that were acknowledged

    def step(self, has_trace, verb, **arguments):
        """Return the result, or None if the request failed."""
        if verb not in UNKEYED:
            arguments |= {"key": b"%d" % len(self.steps), "seq": 1}
        self.rig.queue(verb, **arguments)
        self.rig.broker.resume_deferred()  # as the server does when an fsync has ended
        [(error, result)] = self.rig.drain()
        assert not error or error["code"] != "internal"
        outcome = decode_error(error) if error else result
        self.steps.append((verb, arguments, outcome, has_trace))
        return None if isinstance(outcome, HubbubError) else outcome

    def texts(self, channel):
        return self.rig.read(channel)[0] if self.rig.broker.store.exists(channel) else {}

    def has(self, channel, text):
        return lambda: text in self.texts(channel).values()

    def send(self, channel, text, is_kept=True):
        has_trace = self.has(channel, text) if is_kept else None
        if result := self.step(has_trace, "send", channel=channel, alias="ada", texts=[text]):
            assert self.ids.setdefault((channel, result["id"]), text) == text

    def job_is(self, id, *states):
        return lambda: (
            self.rig("group", channel="q", group="g", ids=[id])["jobs"][0]["state"] in states
        )

    def setting(self, channel, name):
        exists = lambda: self.rig.broker.store.exists(channel)  # noqa: E731
        return lambda: exists() and self.rig("describe", channel=channel).get(name)

    def prepare(self):
        """What the history starts from. Nothing fails here."""
        rig = self.rig
        for channel in ("a", "closed", "reset", "purged", "old", "archived", "idle"):
            self.ids[channel, rig.send(channel, "first")] = "first"
        rig.send("q", *"123456")
        claim = {"channel": "q", "group": "g", "lease": LEASE, "max_attempts": 1}
        self.tokens = [rig("claim", **claim)["token"] for _ in range(4)]
        rig("nack", channel="q", group="g", token=self.tokens.pop())
        rig("put", channel="a", name="doomed", value=packb(0))
        rig("lock", channel="a", names=["doomed"], alias="ada", lease=LEASE)
        rig("limit", channel="a", name="returned", permit=b"old", concurrency=1, lease=LEASE)
        rig("open", channel="old", retain_age=60)
        rig("open", channel="idle", expire_after=60)
        rig("open", channel="reset", max_turns=50)
        rig("invite", alias="guest", public_key="g" * 40, all=True)
        rig.stop()

    def live(self):
        rig, step = self.rig, self.step
        self.send("a", "second")
        self.send("new", "in a new channel")
        step(self.has("a", "why?"), "ask", channel="a", alias="ada", text="why?")
        # A cursor that the disk refuses is kept in memory only, and so may step back.
        step(None, "commit", channel="a", alias="bo", cursor=1)
        self._change_state()
        self._use_limits()
        self._stream()
        self._work()
        step(self.setting("a", "topic"), "open", channel="a", topic="plans")
        step(self.setting("archived", "archived"), "archive", channel="archived")
        record = [5, 1_700_000_000_000, "ada", "imported", None]
        step(self.has("imported", "imported"), "import", channel="imported", records=[record])
        step(lambda: not rig.broker.keyring.invitations, "revoke", alias="guest")
        rig.wait(1)
        for channel, verb in (("closed", "close"), ("reset", "reset")):
            step(lambda x=channel: not self.has(x, "first")(), verb, channel=channel)
            self.send(channel, "after")
        step(lambda: not self.has("purged", "first")(), "close", channel="purged", purge=True)
        rig.wait(120)  # retention, and the close of an idle channel
        self.send("old", "after retention", is_kept=False)
        rig.wait(700)  # unloading
        self.send("a", "after unloading")

    def _change_state(self):
        def is_there(verb, name):
            return name in str(self.rig(verb, channel="a"))

        step, lock = self.step, {"channel": "a", "alias": "ada"}
        step(lambda: is_there("keys", "put"), "put", channel="a", name="put", value=packb(1))
        step(lambda: not is_there("keys", "doomed"), "delete", channel="a", name="doomed")
        step(lambda: is_there("keys", "sum"), "add", channel="a", name="sum", amount=packb(1))
        step(lambda: is_there("locks", "mine"), "lock", **lock, names=["mine"], lease=LEASE)
        step(lambda: not is_there("locks", "doomed"), "unlock", **lock, names=["doomed"])

    def _use_limits(self):
        def step(verb, name, is_left, **arguments):
            def has_trace():
                return (name in str(self.rig("limits", channel="a"))) == is_left

            self.step(has_trace, verb, channel="a", name=name, **arguments)

        step("limit", "taken", True, permit=b"new", concurrency=1, lease=LEASE)
        step("pause", "resting", True, seconds=LEASE)
        step("return_permit", "returned", False, permit=b"old")

    def _stream(self):
        def is_whole():
            """A stream that could not be ended leaves its text later, as an aborted message."""
            ids = [id for id, text in self.texts("a").items() if text == "so"]
            return ids and b"aborted" not in self.rig("read", channel="a", id=ids[0])

        writer = {"channel": "a", "alias": "ada"}
        if opened := self.step(None, "open_stream", **writer, key="s"):
            self.rig("piece", stream=opened["stream"], alias="ada", offset=0, text="so")
            self.step(is_whole, "end_stream", **writer, stream=opened["stream"], texts=["so"])

    def _work(self):
        step, job_is, group = self.step, self.job_is, {"channel": "q", "group": "g"}
        acked, finished, nacked = self.tokens

        def is_finished():
            is_done = job_is(2, "done")()
            assert is_done == self.has("q", "result")()
            return is_done

        step(job_is(1, "done"), "ack", **group, token=acked)
        step(is_finished, "finish", **group, token=finished, alias="ada", text="result")
        step(job_is(3, "dead"), "nack", **group, token=nacked)
        step(job_is(5, "held"), "claim", **group, lease=LEASE)
        step(job_is(4, "waiting", "held"), "retry", **group, ids=[4])
        step(job_is(6, "cancelled"), "cancel", channel="q", id=6)

    def check(self):
        for verb, arguments, outcome, has_trace in self.steps:
            if has_trace and not isinstance(outcome, OutcomeUnknown):
                is_refused = isinstance(outcome, Refused)
                assert bool(has_trace()) != is_refused, (verb, arguments, outcome)
        assert self.setting("reset", "max_turns")() == 50
        for channel in self.rig.broker.store.names:
            texts, gaps = self.rig.read(channel)
            assert len(set(texts.values())) == len(texts), texts
            assert all(self.ids.get((channel, id), text) == text for id, text in texts.items())
            assert "damage" not in [reason for _, _, reason in gaps]

    def check_that_all_goes_on(self):
        """A failed send can be repeated, and new ids are past all that were acknowledged."""
        for verb, arguments, outcome, has_trace in self.steps:
            if verb == "send" and isinstance(outcome, HubbubError) and has_trace:
                self.rig(verb, **arguments)
                texts = list(self.texts(arguments["channel"]).values())
                assert texts.count(arguments["texts"][0]) == 1
        for channel in ("a", "new", "closed", "reset", "old", "idle"):
            earlier = [id for name, id in self.ids if name == channel]
            assert self.rig.send(channel, "last") > max(earlier, default=0)


@pytest.fixture
def folder(tmp_path):
    """A folder in memory, where the system has one.

    A sweep writes and deletes hundreds of homes, and would mostly wait for a disk to free their
    blocks. It asks nothing of the disk itself, since the rig makes no real fsync.
    """
    parent = MEMORY if os.access(MEMORY, os.W_OK) else tmp_path
    with tempfile.TemporaryDirectory(dir=parent) as path:
        yield Path(path)


@pytest.mark.parametrize("for_good", [False, True], ids=["once", "for_good"])
@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC], ids=["broken", "full"])
def test_the_promises_hold_whichever_file_operation_fails(rig, folder, fsync, code, for_good):
    start = History(rig.start(folder / "start", fsync=fsync))
    start.prepare()
    for number in itertools.count():
        home = shutil.copytree(folder / "start", folder / f"{number}")
        history = History(rig)
        rig.kill()
        history.tokens, history.ids = start.tokens, dict(start.ids)
        with pytest.MonkeyPatch.context() as patch:
            fault = Fault(patch, number, code, for_good)
            with contextlib.suppress(OSError):  # a broker may fail to start
                rig.rewind().start(home, fsync=fsync)
            if rig.broker:
                history.live()
            if not fault.first:
                rig.stop()
        try:
            # A broker must recover by itself, and one that is killed first must leave no less.
            if rig.broker and number % 2:
                rig.wait()
                history.check()
            rig.restart()
            history.check()
            history.check_that_all_goes_on()
        except (AssertionError, HubbubError) as error:
            error.add_note(f"Operation {number} failed: {fault.first}")
            raise
        os.chdir(folder)
        shutil.rmtree(home)
        if not fault.first:
            break
    assert number > 30
    assert not any(isinstance(outcome, HubbubError) for _, _, outcome, _ in history.steps)
