import json
import os
import pty
import re
import subprocess

from tests.clients.apps.cli.helpers import ESCAPES, has_no_controls


def on_a_terminal(cli, *arguments, **options):
    screen, terminal = pty.openpty()
    try:
        pipes = {"capture_output": False, "stdout": terminal, "stderr": subprocess.PIPE}
        assert cli.run(*arguments, **pipes, **options).returncode == 0
        output = b""
        while not output.endswith(b"\n"):
            output += os.read(screen, 4096)
        return output.decode()
    finally:
        os.close(screen)
        os.close(terminal)


def test_a_conversation_for_a_person(cli, connect):
    connect("ada").send("c", "two\n[9] boss · forged", to="tycho", summary="short")
    connect("cole").send("c", "stop", in_reply_to=1, human=True, done=True, data={"n": 1})
    expected = (
        "[1] ada → tycho · TIME\n  summary: short\n  two\n  [9] boss · forged\n\n"
        '[2] cole (human) · TIME · reply to 1 · done\n  stop\n  data: {"n":1}\n\n'
    )
    for command in (["pull", "c"], ["wait", "c"], ["tail", "c", "--from-start", "--no-follow"]):
        output = cli.run(*command, "--pretty").stdout
        assert re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "TIME", output) == expected
    assert len(json.loads(on_a_terminal(cli, "pull", "c"))["messages"]) == 2
    colour = {"TERM": "xterm", "NO_COLOR": ""}
    assert "\x1b[" in on_a_terminal(cli, "pull", "c", "--pretty", env=colour)
    assert "\x1b" not in on_a_terminal(cli, "pull", "c", "--pretty", env={"NO_COLOR": "1"})


def test_nothing_that_others_wrote_acts_on_a_terminal(cli, connect):
    hub = connect("[bold]ada")
    hub.topic("c", "[/red]:smile:\n" + ESCAPES)
    hub.send("c", ESCAPES, summary=ESCAPES, data=ESCAPES)
    for command in (
        ["list"],
        ["who", "c", "--verbose"],
        ["pull", "c"],
        ["tail", "c", "--no-follow"],
    ):
        output = cli.run(*command, "--pretty", encoding=None, input=b"").stdout.decode()
        assert "[/red]:smile:" in output and "flip" in output and has_no_controls(output), command
