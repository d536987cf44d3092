"""Homes in awkward places, and homes that change under their broker."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import hubbub
from hubbub.home import Home
from tests.support import broker_pid, end_broker, is_alive, kill_broker, until

LONG = "a-folder-whose-path-is-too-long-for-a-socket/" * 4


@pytest.fixture
def place(tmp_path):
    """Makes the path of another home, whose broker and sockets are removed afterwards."""
    homes = []

    def place(name):
        homes.append(tmp_path / name)
        return homes[-1]

    yield place
    for home in homes:
        end_broker(home)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(Home(home).socket_folder())


def texts(hub):
    return [message.text for message in hub.pull("c", since=0).messages]


@pytest.mark.parametrize(
    "name",
    [LONG, " spaces, 'quotes' & $igns * 100% ", "-дом/家"],
    ids=["long", "spaces", "scripts"],
)
def test_a_home_may_have_any_path(place, connect, monkeypatch, name):
    home = place(name)
    for number, transport in enumerate(["local", "zmq"], 1):
        monkeypatch.setenv("HUBBUB_TRANSPORT", transport)
        hub = connect("ada", home=home)
        with hub.subscribe("c", include_own=True) as subscription:
            hub.publish("c", transport)
            assert subscription.recv(timeout=30).id == number
        hub.close()
    assert connect(home=home).close_channel("c")["snapshot"]


@pytest.mark.parametrize("name", ["short", LONG], ids=["short", "long"])
def test_every_spelling_of_a_home_and_any_tmpdir_find_one_broker(tmp_path, place, cli, name):
    home = place(name)
    home.mkdir(parents=True)
    (tmp_path / "link").symlink_to(home)
    pids = set()
    for number, spelling in enumerate([tmp_path / "link", f"../{name}/.", f"~/{name}"]):
        (scratch := tmp_path / f"tmp{number}").mkdir()
        shell = {"HUBBUB_HOME": spelling, "HOME": tmp_path}
        shell |= dict.fromkeys(["TMPDIR", "XDG_RUNTIME_DIR"], scratch)
        pids.add(cli("start", env=shell)["pid"])
    assert pids == {broker_pid(home)}


def test_two_long_homes_have_a_broker_each(place, connect):
    one, two = (connect("ada", home=place(LONG + name)) for name in ("one", "two"))
    one.send("c", "one")
    two.send("c", "two")
    assert (texts(one), texts(two)) == (["one"], ["two"])


def test_a_stale_pid_file_and_stale_sockets_mean_nothing(home, cli):
    cli("send", "c", "before", "--as", "ada")
    kill_broker(home)
    until(lambda: not Home(home).is_locked())
    bystander = cli.start("send", "c", "--stdin", "--as", "ada", stdin=subprocess.PIPE)
    (home / "broker.pid").write_text(f"{bystander.pid}\n")
    assert cli("info") == {"ok": True, "daemon": False}
    assert cli("stop")["stopped"] is False
    assert cli("send", "c", "after", "--as", "ada")["id"] == 2
    assert bystander.poll() is None


@pytest.mark.parametrize("name", ["short", LONG], ids=["short", "long"])
def test_a_broker_whose_home_is_removed_exits(place, connect, name):
    home = place(name)
    hub = connect("ada", home=home)
    hub.send("c", "old")
    pid, sockets = hub.info()["pid"], Path(Home(home).socket_folder())
    os.kill(pid, signal.SIGSTOP)  # or its writes could make `rmtree` fail
    shutil.rmtree(home)
    os.kill(pid, signal.SIGCONT)
    until(lambda: not is_alive(pid))
    assert not home.exists()
    shutil.rmtree(sockets, ignore_errors=True)
    assert hub.send("c", "new").id == 1


def test_a_broker_leaves_alone_the_home_that_replaced_its_own(home, connect):
    old_pid = connect("ada").info()["pid"]
    os.kill(old_pid, signal.SIGSTOP)
    try:
        shutil.rmtree(home)
        hub = connect("ada")
        hub.send("c", "new")
    finally:
        os.kill(old_pid, signal.SIGTERM)
        os.kill(old_pid, signal.SIGCONT)
    until(lambda: not is_alive(old_pid))
    assert connect().info()["pid"] == hub.info()["pid"] == broker_pid(home)
    assert texts(hub) == ["new"] and not (home / "stopped").exists()


@pytest.mark.parametrize("removed", ["run", "lock"])
def test_a_broker_that_loses_its_sockets_or_its_lock_makes_way(home, connect, removed):
    hub = connect("ada")
    hub.send("c", "before")
    pid = hub.info()["pid"]
    (home / removed).rename(home.with_name("swept"))
    until(lambda: not is_alive(pid))
    hub.send("c", "after")
    assert texts(hub) == ["before", "after"]


def test_a_file_in_the_place_of_a_socket_is_named_and_kept(home, cli):
    (home / "run").mkdir(parents=True)
    (home / "run" / "publish").write_text("mine")
    assert "run/publish is not a socket" in cli.fails("start")["message"]
    assert (home / "run" / "publish").read_text() == "mine"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not allow such a name")
def test_a_path_that_is_not_utf_8_is_named(place, connect):
    with pytest.raises(hubbub.Unavailable, match=r"caf.xe9' is not UTF-8"):
        connect(home=place(os.fsdecode(b"caf\xe9")))


def test_a_home_that_is_a_file_is_named(home, cli):
    notes = home.with_name("notes.txt")
    notes.write_text("mine")
    assert str(notes) in cli.fails("start", env={"HUBBUB_HOME": notes})["message"]
    assert notes.read_text() == "mine"
