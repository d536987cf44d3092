"""Sets 16 bad clients on a broker, while a well-behaved one goes on working."""

import contextlib
import itertools
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import hubbub
from hubbub.home import DIRECT
from tests.soak.bad_clients import ARCHIVED, KINDS, LARGE, MEDIUM, MIB
from tests.soak.peers import (
    GATES,
    Peer,
    limited_broker,
    peak_megabytes,
    request,
    unexpected_failures,
)
from tests.support import DEADLINE, until

CLIENTS = 16
MOST_MEGABYTES = 400
MIXED = "mixed"
# libzmq cannot guard against many of these at once: see docs/reliability.md.
UNGUARDED = "subscriptions"
# libzmq holds all that these send, so they are set on the direct gate alone.
_DIRECT_ONLY = ("endless_multipart", "unfinished_frames")
_BREAK_FRAMING = ("junk", "oversize", *_DIRECT_ONLY)


class BadClient:
    """Keeps its connections open, and so its replies unread, until it is closed."""

    def __init__(self, home, gate, name):
        self._home, self._gate, self._name = home, gate, name
        self._peers = {}
        self.markers = []

    def play(self, script, *, marked):
        """A `marked` connection ends by creating a channel, which shows that it has been served."""
        for role, data in script:
            self._write(role, data)
        for role, verb in (("verbs", "send"), ("publish", "publish")):
            if marked and role in self._peers:
                marker = f"{self._name}-{role}-done"
                self._peers[role].send(request(verb, channel=marker, alias="x", texts=["x"]))
                self.markers.append(marker)

    def _write(self, role, data):
        try:
            if role not in self._peers:
                self._peers[role] = Peer(self._home, role, gate=self._gate)
            self._peers[role].write(data)
        except (ConnectionError, FileNotFoundError):
            if role in self._peers:  # being cut off is a fair answer
                self._peers.pop(role).socket.close()

    def close(self):
        for peer in self._peers.values():
            peer.socket.close()


class GoodClient:
    def __init__(self, home, gate):
        with mock.patch.dict(os.environ, HUBBUB_TRANSPORT="local" if gate == DIRECT else "zmq"):
            self.hub = hubbub.connect("good", home=home, autostart=False)
        self.hub.send(LARGE, "x" * MIB)
        self.hub.send(MEDIUM, "x" * 8000)
        self.hub.open(ARCHIVED)
        self.hub.archive(ARCHIVED)
        self._subscription = self.hub.subscribe("good", include_own=True)
        self.seconds = []

    def work(self):
        """Send, publish, hear both, and read a large message."""
        began, text = time.monotonic(), str(len(self.seconds))
        self.hub.send("good", text)
        self.hub.publish("good", text)
        self.hub.flush()
        heard = [self._subscription.recv(timeout=DEADLINE).text for _ in range(2)]
        assert heard == [text, text], f"sent {text} twice, and heard {heard}"
        assert len(self.hub.read(LARGE, 1).text) == MIB
        self.seconds.append(time.monotonic() - began)

    def finds(self, channel):
        self.work()
        return self.hub.pull(channel, since=0).messages


def _besiege(home, gate, good, kinds, rounds, seed, stack):
    bad, plays = [], []
    with ThreadPoolExecutor(CLIENTS) as threads:
        for number, kind in zip(range(CLIENTS), itertools.cycle(kinds)):
            name = f"bad{number}"
            bad.append(stack.enter_context(contextlib.closing(BadClient(home, gate, name))))
            script = KINDS[kind](name, rounds, random.Random(f"{seed} {name}"))
            plays.append(threads.submit(bad[-1].play, script, marked=kind not in _BREAK_FRAMING))
        while not all(each.done() for each in plays):
            good.work()
            time.sleep(0.01)
    for each in plays:
        each.result()
    for client in bad:
        for marker in client.markers:
            until(lambda marker=marker: good.finds(marker), timeout=DEADLINE * rounds)
    good.work()
    return good.seconds


def _kinds_for(gate):
    return [kind for kind in KINDS if gate == DIRECT or kind not in _DIRECT_ONLY]


def run_one(home, gate, kind, *, rounds, seed):
    """Return the figures and the faults of one kind of bad client, or of all kinds `mixed`."""
    if kind == UNGUARDED and gate != DIRECT:
        return _run_unguarded(home, gate, rounds, seed)
    kinds = _kinds_for(gate) if kind == MIXED else [kind]
    with limited_broker(home) as broker, contextlib.ExitStack() as stack:
        try:
            good = GoodClient(home, gate)
            stack.enter_context(good.hub)
            seconds = _besiege(home, gate, good, kinds, rounds, seed, stack)
        except (AssertionError, OSError, hubbub.HubbubError) as error:
            return {}, [f"{kind}: {error!r}; the broker's exit status is {broker.poll()}"]
        megabytes = round(peak_megabytes(broker.pid))
    faults = [f"{kind}: {line}" for line in unexpected_failures(home)[:5]]
    if megabytes >= MOST_MEGABYTES:
        faults.append(f"{kind}: the broker grew to {megabytes} MB")
    return {"peak_mb": megabytes, "slowest_s": round(max(seconds), 2)}, faults


def _run_unguarded(home, gate, rounds, seed):
    """The broker may swell, stall or die. It must keep what it has acknowledged."""
    with limited_broker(home) as broker:
        good = GoodClient(home, gate)
        good.work()
        try:
            with good.hub, contextlib.ExitStack() as stack:
                seconds = _besiege(home, gate, good, [UNGUARDED], rounds, seed, stack)
            megabytes = round(peak_megabytes(broker.pid))
            figures = {"peak_mb": megabytes, "slowest_s": round(max(seconds), 2)}
        except (OSError, hubbub.HubbubError) as error:
            figures = {"gave_way": repr(error), "exit_status": broker.poll()}
    with limited_broker(home), hubbub.connect(home=home, autostart=False) as hub:
        stored = [message.text for message in hub.pull("good", since=0).messages]
    acknowledged = [str(number) for number in range(len(good.seconds)) for _ in range(2)]
    is_kept = stored[: len(acknowledged)] == acknowledged
    return figures, [] if is_kept else [f"{UNGUARDED}: acknowledged messages were lost"]


def run(folder, *, kinds, rounds, seed):
    figures, faults = {gate: {} for gate in GATES}, []
    for gate, kind in itertools.product(GATES, kinds):
        if kind == MIXED or kind in _kinds_for(gate):
            home = folder / f"{gate}-{kind}"
            figures[gate][kind], found = run_one(home, gate, kind, rounds=rounds, seed=seed)
            faults += [f"{gate} gate, {fault}" for fault in found]
            if not found:
                shutil.rmtree(home)  # it may hold gigabytes
    return figures, faults
