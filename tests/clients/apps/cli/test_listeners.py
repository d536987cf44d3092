"""A listener whose reader has gone, and clients that meet a broker of another version."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import hubbub
from tests.clients.apps.cli.helpers import outcome, texts, until_connected
from tests.support import DEADLINE, until


@pytest.mark.parametrize("verb", ["wait", "listen"])
def test_a_listener_leaves_once_its_output_cannot_be_read(cli, join, shared_home, channel, verb):
    hub = join("ada")
    listener = cli.start(verb, channel, "--as", "bob", env={"HUBBUB_HOME": str(shared_home)})
    until_connected(hub, channel)
    listener.stdout.close()
    assert listener.wait(DEADLINE) == 1 and "its reader has gone" in listener.stderr.read()
    until_connected(hub, channel, 0)


@pytest.fixture
def newer(tmp_path):
    """The environment of an installation with a higher version."""
    copy = tmp_path / "newer/hubbub"
    shutil.copytree(Path(hubbub.__file__).parent, copy)
    with open(copy / "version.py", "a") as file:
        file.write('VERSION = "10.0.0"\n')
    return {"PYTHONPATH": str(copy.parent)}


def test_a_client_is_told_of_an_older_broker(cli, newer, python, transport):
    assert "older" not in cli.run("send", "c", "--as", "ada", "x").stderr
    assert "older than this client (10.0.0)" in cli.run("pull", "c", env=newer).stderr
    source = (
        f"import sys; sys.path.insert(0, {newer['PYTHONPATH']!r}); import hubbub; hubbub.connect()"
    )
    assert "older than this client (10.0.0)" in python(source).communicate(timeout=DEADLINE)[1]


def test_an_older_listener_does_not_replace_a_newer_broker_that_crashed(cli, newer):
    pid = cli("start", env=newer)["pid"]
    listener = cli.start("wait", "c", "--as", "bob")
    until(lambda: cli("who", "c")["subscribers"])
    os.kill(pid, signal.SIGKILL)
    until(lambda: cli("info").get("pid") != pid)
    cli("send", "c", "--as", "ada", "hi", env=newer)
    assert texts(outcome(listener)) == ["hi"] and cli("info")["version"] == "10.0.0"
