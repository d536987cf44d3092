"""What a client makes of connections that a proxy cuts at the worst moment."""

import contextlib
import os
import select
import socket
import tempfile
import threading

import msgpack
import pytest

import hubbub
from hubbub.core.session import Session
from hubbub.home import ROLES, Home
from hubbub.verbs import publish
from tests.clients.library.harness import fails, numbers, receive, texts
from tests.support import until


class Proxy:
    """A home whose sockets lead to another home's broker.

    A connection that carries the bytes `fatal` is cut: either before they reach the broker, or as
    the broker answers them. That happens `cuts` times.
    """

    def __init__(self, folder, target):
        self.home, self._target = folder, Home(target)
        self.fatal, self.cuts, self.delivers = None, 0, True
        self._listeners, self._peers, self._doomed = {}, {}, set()
        self._running = True
        os.mkdir(Home(folder).socket_folder())
        for role in ROLES:
            listener = socket.create_server(Home(folder).socket(role), family=socket.AF_UNIX)
            self._listeners[listener] = role
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def cut(self, fatal, *, delivers, cuts=1):
        self.fatal, self.delivers, self.cuts = fatal, delivers, cuts

    def _serve(self):
        while self._running:
            for ready in select.select([*self._listeners, *self._peers], [], [], 0.01)[0]:
                if ready in self._listeners:
                    client, broker = ready.accept()[0], socket.socket(socket.AF_UNIX)
                    broker.connect(self._target.socket(self._listeners[ready]))
                    self._peers |= {client: broker, broker: client}
                elif ready in self._peers and not self._forward(ready):
                    for end in (ready, self._peers[ready]):
                        del self._peers[end]
                        end.close()

    def _forward(self, source):
        with contextlib.suppress(ConnectionError):
            data = source.recv(1 << 16)
            if not data or source in self._doomed:
                return False
            if self.cuts and self.fatal in data:
                self.cuts -= 1
                if not self.delivers:
                    return False
                self._doomed.add(self._peers[source])
            self._peers[source].sendall(data)
            return True
        return False

    def close(self):
        self._running = False
        self._thread.join()
        for each in [*self._listeners, *self._peers]:
            each.close()


@pytest.fixture
def direct(join):
    return join("bob")


@pytest.fixture
def proxy(direct, shared_home):
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,  # short enough for a socket's path
        contextlib.closing(Proxy(folder, shared_home)) as proxy,
    ):
        yield proxy


@pytest.fixture
def ada(proxy, front):
    with front("ada", home=proxy.home, autostart=False) as client:
        yield client


@pytest.fixture
def impatient(monkeypatch):
    return lambda: monkeypatch.setitem(Session.call.__kwdefaults__, "patience", 0.1)


@pytest.mark.parametrize("delivers", [True, False])
def test_a_send_is_stored_once_however_often_it_is_cut(ada, proxy, direct, channel, delivers):
    proxy.cut(b"precious", delivers=delivers, cuts=3)
    assert ada.send(channel, "precious").id == 1
    assert (proxy.cuts, texts(direct.pull(channel))) == (0, ["precious"])


def test_a_send_that_is_never_answered_has_an_unknown_outcome(
    ada, proxy, direct, channel, impatient, monkeypatch
):
    proxy.cut(b"precious", delivers=True, cuts=10**6)
    impatient()
    with fails("outcome_unknown", kind=hubbub.OutcomeUnknown) as caught:
        ada.send(channel, "precious", key="k")
    assert not isinstance(caught.value, hubbub.Refused)
    monkeypatch.setitem(Session.call.__kwdefaults__, "patience", 30)
    proxy.cuts = 0
    assert ada.send(channel, "precious", key="k").id == 1
    assert texts(direct.pull(channel)) == ["precious"]


def test_a_refusal_is_still_a_refusal_when_its_reply_is_lost(ada, proxy, channel):
    proxy.cut(b"precious", delivers=True)
    with fails("not_found"):
        ada.send(channel, "precious", in_reply_to=7)
    assert proxy.cuts == 0


def test_a_storage_failure_of_a_repeat_settles_nothing(ada, proxy, shared_home, channel):
    (shared_home / "channels" / channel).touch()  # where the channel's folder should go
    with fails("storage"):
        ada.send(channel, "precious")
    proxy.cut(b"precious", delivers=True)
    with fails("outcome_unknown", kind=hubbub.OutcomeUnknown):
        ada.send(channel, "precious")


def test_a_reset_is_never_repeated(ada, proxy, direct, channel):
    direct.send(channel, "old")
    proxy.cut(b"reset", delivers=True)
    with fails("outcome_unknown", kind=hubbub.OutcomeUnknown):
        ada.reset(channel)
    assert direct.pull(channel, since=0).gaps == [hubbub.Gap(channel, 1, 1, "reset")]


def test_what_never_went_out_is_unavailable(ada, proxy, channel, impatient):
    proxy.close()
    impatient()
    for verb in (ada.pull, ada.send):
        with fails("unavailable", kind=hubbub.Unavailable):
            verb(channel)


def test_publishes_lost_on_the_way_are_sent_again(ada, proxy, direct, channel):
    sent = [*numbers(20), "precious", *numbers(20, 20)]
    proxy.cut(b"precious", delivers=False)
    for text in sent:
        ada.publish(channel, text)
    ada.flush()
    assert (proxy.cuts, texts(direct.pull(channel))) == (0, sent)


def test_lost_publishes_are_sent_again_though_no_wait_for_them_is_ever_answered(
    ada, proxy, direct, channel
):
    proxy.cut(b"precious", delivers=False)
    ada.publish(channel, "precious")
    until(lambda: not proxy.cuts)
    # As if each broker died while the flush was waiting in it.
    waiting = msgpack.packb("timeout") + msgpack.packb(publish._FIRST_WAIT_SECONDS)
    proxy.cut(waiting, delivers=False, cuts=10**6)
    ada.flush()
    assert proxy.cuts < 10**6
    assert texts(direct.pull(channel)) == ["precious"]


def test_fan_out_lost_on_the_way_is_read_from_the_log(ada, proxy, direct, channel):
    with ada.subscribe(channel) as subscription:
        proxy.cut(b"precious", delivers=False, cuts=2)
        direct.send(channel, "precious")
        assert (texts(receive(subscription, 1)), proxy.cuts) == (["precious"], 0)
