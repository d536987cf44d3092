"""An alias belongs to one live conversation."""

import json
import os
import shlex
import subprocess

import pytest

from hubbub.apps.hooks.conversation import Conversation
from tests.support import DEADLINE, HUBBUB, is_alive, until

CLAUDE = {"CLAUDE_CODE_SESSION_ID": "two"}


@pytest.fixture
def other(tmp_path):
    """A shell named as Claude Code, which runs each line that it is told as conversation one."""
    (tmp_path / "claude").symlink_to("/bin/sh")
    with subprocess.Popen(
        [tmp_path / "claude"],
        env=os.environ | {"CLAUDE_CODE_SESSION_ID": "one", "H": str(HUBBUB)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=tmp_path,
        text=True,
    ) as process:

        def tell(line):
            print(line, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        process.tell = tell
        yield process
        # A command goes on after it has printed, and would start a broker if it outlived the test.
        process.stdin.close()
        try:
            process.wait(DEADLINE)
        finally:
            process.kill()


def hook(runtime, name, **fields):
    event = shlex.quote(json.dumps({"session_id": "one", "hook_event_name": name, **fields}))
    line = f'echo {event} | CLAUDE_CODE_SESSION_ATTENDED=1 "$H" hook claude; echo $?'
    assert runtime.tell(line) == 0


def test_a_second_conversation_is_refused_until_the_first_has_gone(cli, other):
    assert other.tell('"$H" lock shop a.py --as coder')["ok"]
    refusal = cli.fails("pull", "c", "--as", "Coder", env=CLAUDE)
    assert refusal["error"] == "alias_taken" and "'Coder-2'" in refusal["message"]
    assert "not gone" in cli.fails("unlock", "shop", "--holder", "coder", env=CLAUDE)["message"]
    other.kill()
    other.wait()
    assert cli("unlock", "shop", "--holder", "coder", env=CLAUDE)["unlocked"] == 1
    assert Conversation("claude-two").read()["alias"] is None
    cli("pull", "c", "--as", "coder", env=CLAUDE)
    assert Conversation("claude-one").read()["alias"] is None


def test_an_agent_whose_runtime_dies_in_a_turn_is_listed_as_gone(cli, connect, other):
    def state():
        return cli("agents")["agents"][0]["state"]

    connect("bo").send("q", "build")
    assert other.tell('"$H" claim q --group g --as coder')["token"]
    assert state() == "working"
    other.kill()
    other.wait()
    assert state() == "gone"
    cli("pull", "c", "--as", "coder")
    assert state() == "working"


def test_an_alias_can_be_taken_on_purpose(cli, other):
    assert other.tell('"$H" pull c --as coder')["ok"]
    cli("alias", "--conversation", "--take", "coder", env=CLAUDE)
    assert other.tell('"$H" pull c --as coder')["error"] == "alias_taken"


def test_a_cleared_conversation_gives_way_once_it_has_ended(other):
    assert other.tell('"$H" lock shop a.py --as coder')["ok"]
    cleared = 'CLAUDE_CODE_SESSION_ID=two "$H" pull c --as coder'
    assert other.tell(cleared)["error"] == "alias_taken"
    hook(other, "SessionEnd")
    assert other.tell(cleared)["ok"]


def test_a_subagent_s_alias_is_not_its_parent_s(other):
    for alias, fields, bound in [
        ("scout", {"agent_id": "sub"}, None),
        ("lead", {}, "lead"),
        ("lead", {"agent_id": "sub"}, "lead"),
        ("script", {}, "lead"),
    ]:
        assert other.tell(f'"$H" pull c --as {alias}')["ok"]
        hook(other, "PostToolUse", tool_input={"command": f"hubbub pull c --as {alias}"}, **fields)
        assert Conversation("claude-one").read()["alias"] == bound


@pytest.mark.parametrize("verb", ["status", "unread"])
def test_asking_after_another_agent_binds_nothing(other, verb):
    assert other.tell(f'"$H" {verb} --as worker')["ok"]
    hook(other, "PostToolUse", tool_input={"command": f"hubbub {verb} --as worker"})
    assert Conversation("claude-one").read()["alias"] is None


@pytest.mark.parametrize("verb", ["listen", "tail"])
def test_a_listener_leaves_with_its_runtime(other, connect, verb):
    listener, bob = other.tell(f'"$H" {verb} c --as ada >out 2>&1 & echo $!'), connect("bob")
    until(lambda: bob.who("c")["count"])
    other.kill()
    other.wait()
    bob.send("c", "stop the deploy", to="ada")
    until(lambda: not is_alive(listener))
    assert connect("ada").unread()["channels"] == {"c": 1}
