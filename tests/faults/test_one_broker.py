"""One broker per home: a held lock decides, and nothing else does."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from hubbub import HubbubError
from hubbub.home import Home
from hubbub_broker.process import take_lock
from tests.harness import in_thread, texts
from tests.support import DEADLINE, HUBBUB, broker_pid, is_alive, kill_broker, until


def starts(home):
    return (home / "broker.log").read_text().count(" serves ")


def test_clients_that_start_together_get_one_broker(home, cli):
    senders = [cli.start("send", "c", n, "--as", f"a{n}") for n in range(8)]
    assert [sender.wait(DEADLINE) for sender in senders] == [0] * 8
    messages = cli("pull", "c", "--since", 0)["messages"]
    assert sorted(int(message["text"]) for message in messages) == list(range(8))
    assert starts(home) == 1


def test_a_frozen_broker_is_not_replaced(home, cli):
    pid = cli("start")["pid"]
    socket = os.stat(Home(home).socket("verbs"))
    os.kill(pid, signal.SIGSTOP)
    sender = cli.start("send", "c", "patient", "--as", "ada")
    second = cli.run("serve")
    assert second.returncode != 0 and "a broker already serves" in second.stderr
    assert os.path.samestat(os.stat(Home(home).socket("verbs")), socket)
    os.kill(pid, signal.SIGCONT)
    assert sender.wait(DEADLINE) == 0
    assert (broker_pid(home), starts(home)) == (pid, 1)


def test_a_send_during_a_stop_reaches_the_next_broker(home, connect):
    hub = connect("ada")
    for round in range(3):
        pid = hub.info()["pid"]
        os.kill(pid, signal.SIGTERM)
        while hub.info()["pid"] == pid:
            hub.send("c", "while it stops")
        until(lambda pid=pid: not is_alive(pid))
        assert broker_pid(home) == hub.info()["pid"], (
            "the old broker removed the new one's pid file"
        )
        assert not (home / "stopped").exists()
        assert starts(home) == round + 2
    last = hub.send("c", "after").id
    assert [message.id for message in hub.pull("c", since=0).messages] == list(range(1, last + 1))


def test_a_copy_of_the_handed_lock_does_not_outlive_the_broker(home):
    """As when the client that starts the broker forks, or is frozen, at that moment."""
    home.mkdir()
    with open(home / "lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [sys.executable, "-m", "hubbub_broker", "--detach", f"--lock-fd={lock.fileno()}"]
        subprocess.run(command, pass_fds=[lock.fileno()], check=True, timeout=DEADLINE)
        kill_broker(home)
        until(lambda: not Home(home).is_locked())


def test_a_broker_that_a_client_started_does_not_wait_for_a_rival_to_stop(home, monkeypatch):
    """The rival took the lock in the instant in which this broker had released it."""
    home.mkdir()
    with open(home / "lock", "wb") as handed, open(home / "lock", "wb") as rival:
        fcntl.flock(rival, fcntl.LOCK_EX)
        monkeypatch.setattr(time, "sleep", lambda _: rival.close())
        with pytest.raises(HubbubError, match="a broker already serves"):
            take_lock(Home(home), handed.fileno())


def test_a_broker_that_a_client_started_waits_for_one_that_only_checks(home, monkeypatch):
    home.mkdir()
    with open(home / "lock", "wb") as handed, open(home / "lock", "wb") as checker:
        fcntl.flock(checker, fcntl.LOCK_SH)
        monkeypatch.setattr(time, "sleep", lambda _: checker.close())
        with open(take_lock(Home(home), handed.fileno())):
            assert Home(home).is_locked()


def test_a_client_without_standard_input_starts_a_broker(home, cli):
    """The lock then gets descriptor 0, which the broker's own input replaces."""
    subprocess.run(
        ["sh", "-c", '"$0" send c hello --as ada <&-', HUBBUB], check=True, timeout=DEADLINE
    )
    assert starts(home) == 1
    assert cli("pull", "c", "--since", 0)["messages"][0]["text"] == "hello"


# A broker that waits for a line of input when it meets a text, as if frozen with no signal.
BROKER_THAT_STALLS = """
import os, signal, sys
from hubbub_broker.__main__ import main
from hubbub_broker.files.disk import Disk

append, pwrite = Disk.append, os.pwrite

def stall(data):
    if b"stalled" in data:
        print(flush=True)
        input()

def late_append(disk, path, data, end):
    stall(data)
    append(disk, path, data, end)

def late_pwrite(descriptor, data, position):
    stall(data)
    written = pwrite(descriptor, data, position)
    signal.raise_signal(signal.SIGCONT)  # Python would handle it at this point too
    return written

if sys.argv.pop() == "before its check":
    Disk.append = late_append
else:
    os.pwrite = late_pwrite
main()
"""


@pytest.mark.parametrize("where", ["before its check", "after its check"])
def test_a_broker_that_resumes_without_its_lock_harms_nothing(home, connect, request, where):
    command = [sys.executable, "-c", BROKER_THAT_STALLS, where]
    old = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    request.addfinalizer(old.kill)
    until(lambda: broker_pid(home))
    ada = connect("ada")
    ada.send("c", "first")
    stalled = in_thread(ada.send, "c", "stalled")
    old.stdout.readline()
    (home / "lock").unlink()
    shutil.rmtree(home / "run")
    bob = connect("bob")
    assert bob.send("c", "acknowledged").id == 2
    old.communicate("\n", DEADLINE)
    assert stalled().id == 3
    assert texts(bob.pull("c", since=0)) == ["first", "acknowledged", "stalled"]
    assert not (home / "damaged").exists()
