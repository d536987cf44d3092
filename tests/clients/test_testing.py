import os

import pytest

import hubbub
from tests.support import broker_pid, is_alive, until


def test_a_block_has_its_own_home_and_leaves_nothing_behind(home, cli, monkeypatch):
    monkeypatch.setenv("HUBBUB_URL", "tcp://127.0.0.1:1")
    before = dict(os.environ)
    with pytest.raises(KeyError), hubbub.testing.broker() as temporary:
        with hubbub.connect("ada", home=temporary) as ada, hubbub.connect("bob") as bob:
            ada.send("c", "hello")
            assert bob.read("c", 1).text == cli("read", "c", 1)["message"]["text"] == "hello"
        pid = broker_pid(temporary)
        raise KeyError
    until(lambda: not is_alive(pid))
    assert (temporary.exists(), home.exists(), dict(os.environ)) == (False, False, before)


def test_an_unused_block_starts_no_broker():
    with hubbub.testing.broker() as home:
        assert list(home.iterdir()) == []
    assert not home.exists()
