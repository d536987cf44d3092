import os

import pytest

import hubbub
from hubbub.home import Home
from hubbub.transport.launch import launch
from hubbub.verbs.stopping import stop_broker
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


def test_no_listener_can_start_a_broker_while_the_home_is_being_deleted(monkeypatch):
    launches, remove_folder = [], os.rmdir

    def launch_and_remove(*arguments, **options):
        if not os.path.exists(Home(home).stopped_file):
            launches.append(launch(Home(home), unless_stopped=True))
            stop_broker(Home(home))
        remove_folder(*arguments, **options)

    with hubbub.testing.broker() as home:
        monkeypatch.setattr(os, "rmdir", launch_and_remove)
    assert launches == [False]
