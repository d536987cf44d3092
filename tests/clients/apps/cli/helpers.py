import json
import os
import signal
import subprocess
from pathlib import Path

from tests.support import DEADLINE, HUBBUB, until

AWKWARD = 'it\'s "quoted" `x` $HOME \\n\n\ttab\u2028sep 🌿 日本語 <b>'
ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b31m\rover\x08\u202eflip"


def has_no_controls(output):
    return not set(output) & set("\x1b\x07\x9b\r\x08\u202e")


def texts(result):
    return [message["text"] for message in result["messages"]]


def json_lines(output):
    return [json.loads(line) for line in output.splitlines()]


def next_line(process):
    return json.loads(process.stdout.readline())


def outcome(process, status=0):
    """The one JSON line of a background command, once it has ended."""
    output, errors = process.communicate(timeout=DEADLINE)
    assert process.returncode == status, errors
    return json.loads(output)


def until_connected(hub, channel, connections=1):
    until(lambda: hub.who(channel)["connections"] == connections)


def shell(script, folder):
    """Run a bash script that finds `hubbub` on its PATH, and return what it printed."""
    path = f"{Path(HUBBUB).parent}{os.pathsep}{os.environ['PATH']}"
    with subprocess.Popen(
        ["bash", "-e", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        process_group=0,
    ) as process:
        try:
            output, errors = process.communicate(timeout=DEADLINE * 2)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, errors
    return output


def run_with_closed_output(cli, *arguments):
    """Run a command whose reader has already gone."""
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        return cli.run(*arguments, capture_output=False, stdout=pipe, stderr=subprocess.PIPE)
