import json
import subprocess
import sys

import pytest

from tests.clients.apps.cli import confine
from tests.support import HUBBUB, broker_pid

SEND = ("send", "c", "--as", "ada", "hello")
# Any command that took a denial for a restart would go on trying for 30 s.
TIME_LIMIT = 20


def confined(rule, *arguments):
    command = [sys.executable, confine.__file__, rule, HUBBUB, *arguments]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=TIME_LIMIT)
    if done.returncode == confine.UNSUPPORTED:
        pytest.skip(f"this system cannot deny {rule}")
    return done


def assert_denied(done):
    assert done.returncode == 1, (done.stdout, done.stderr)
    for advice in ("sandbox", "hubbub mcp", "hubbub setup", "send --text"):
        assert advice in done.stderr
    assert not done.stdout or json.loads(done.stdout)["error"] == "denied"


def files_in(home):
    return {path: path.stat().st_ino for path in home.rglob("*")}


@pytest.mark.parametrize(
    ("rule", "commands"),
    [
        ("socket", [SEND]),
        (
            "connect",
            [
                SEND,
                ("wait", "c", "--as", "ada", "--timeout", "inf"),
                ("tail", "c"),
                ("claim", "c", "--group", "g", "--timeout", "inf"),
                ("ask", "c", "--as", "ada", "--to", "bo", "well?"),
                ("info",),
                ("start",),
                ("stop",),
                ("restart",),
            ],
        ),
    ],
)
def test_a_denied_socket_is_not_taken_for_a_dead_broker(connect, home, rule, commands):
    hub = connect("bo")
    pid, files = hub.info()["pid"], files_in(home)
    for command in commands:
        assert_denied(confined(rule, *command))
    assert (broker_pid(home), files_in(home)) == (pid, files)
    assert hub.list() == []


@pytest.mark.parametrize("rule", ["socket", "connect", "write"])
def test_no_broker_is_started_inside_a_sandbox(home, transport, rule):
    assert_denied(confined(rule, *SEND))
    assert not home.exists()


def test_a_running_broker_serves_a_shell_that_may_not_write(connect):
    hub = connect("bo")
    assert confined("write", *SEND).returncode == 0
    assert hub.read("c", 1).text == "hello"


def test_a_shell_that_could_not_start_a_broker_does_not_restart_one(connect, home):
    pid = connect().info()["pid"]
    assert_denied(confined("write", "restart"))
    assert broker_pid(home) == pid
