"""What each runtime does while a person has it open."""

import time

import pytest

from tests.support import until

NOTICE = "Hubbub: new messages for"
WAKEABLE = ["claude", "codex", "opencode"]


def joining(agent, alias, way="mcp"):
    if way == "shell":
        return agent.shell(f"hubbub pull advice --as {alias}")
    return agent.tool("pull", channel="advice", **{"as": alias})


def waiters(agent):
    found = [each.info["cmdline"] or [] for each in agent.processes()]
    return [command for command in found if command[-2:] == ["hook", agent.name]]


@pytest.fixture
def peer(connect):
    peer = connect("tycho")
    peer.open("advice")
    return peer


@pytest.mark.parametrize("way", ["mcp", "shell"])
def test_a_busy_agent_is_told_once_after_its_current_tool(agent, peer, connect, way):
    work = agent.tool("who") if way == "mcp" else agent.shell("hubbub who advice")

    def interrupt():
        peer.send("advice", "a peer's own words")
        until(lambda: connect("ada").unread()["total"])  # MCP stores a new cursor a little late
        return work

    agent.converse(agent.open_terminal(), joining(agent, "ada", way), interrupt, work)
    assert agent.model.told(NOTICE) == [agent.model.turns[2]]
    assert "ada: 1 on advice" in agent.model.turns[2].news
    assert "a peer's own words" not in agent.model.turns[-1].whole
    # By now the runtime has written settings of its own beside Hubbub's.
    assert agent.hubbub("setup", agent.name)["changes"] == []


@pytest.mark.parametrize("name", WAKEABLE)
def test_a_message_wakes_an_idle_agent(install, peer, name):
    agent = install(name)
    terminal = agent.open_terminal()
    agent.converse(terminal, joining(agent, "ada"))
    for text in ("first", "second"):
        until(lambda: waiters(agent))
        turns = len(agent.model.turns)
        agent.model.script(agent.tool("pull", channel="advice"), f"I have the {text}.")
        sent = time.monotonic()
        peer.send("advice", f"the {text} message")
        terminal.wait_for(f"I have the {text}.")
        woken, read = agent.model.turns[turns:]
        assert NOTICE in woken.news and f"the {text} message" in read.news
        print(f"{name} woke in {woken.time - sent:.2f} s")

    until(lambda: waiters(agent))
    terminal.close()
    until(lambda: not waiters(agent))


def test_gemini_goes_on_if_a_message_comes_as_its_turn_ends(install, peer):
    agent = install("gemini")

    def finish():
        peer.send("advice", "one more thing")
        return "I am done."

    agent.converse(agent.open_terminal(), joining(agent, "ada"), finish)
    assert agent.model.told(NOTICE) == [agent.model.turns[2]]


def test_two_conversations_of_one_runtime_keep_their_own_aliases(agent, peer):
    first = agent.open_terminal()
    agent.converse(first, joining(agent, "ada"))
    second = agent.open_terminal()
    agent.converse(second, joining(agent, "bo"))
    agent.converse(first, agent.tool("send", channel="first", text="hello"))
    agent.converse(second, agent.tool("send", channel="second", text="hello"))
    assert [peer.read(channel, 1).sender for channel in ("first", "second")] == ["ada", "bo"]


def test_claude_and_codex_talk_with_nobody_typing(install, peer):
    claude, codex = install("claude"), install("codex")
    codex.converse(codex.open_terminal(), joining(codex, "reviewer", "shell"))
    terminal = claude.open_terminal()

    def read_once_claude_is_idle():
        until(lambda: waiters(claude) and "I have asked." in terminal.screen())
        return codex.shell("hubbub pull advice --as reviewer")

    codex.model.script(
        read_once_claude_is_idle,
        codex.shell("hubbub send --text 'Evict by age.' advice --as reviewer --in-reply-to 1"),
        "I have answered.",
    )
    claude.model.script(
        claude.tool("send", channel="advice", text="How to evict?", **{"as": "author"}),
        "I have asked.",
        claude.tool("pull", channel="advice"),
        claude.tool("send", channel="advice", text="Agreed.", done=True),
        "We agree.",
    )
    terminal.say("Ask the reviewer")
    terminal.wait_for("We agree.")
    assert codex.model.told("How to evict?") and claude.model.told("Evict by age.")
    assert [(each.sender, each.text) for each in peer.history("advice")] == [
        ("author", "How to evict?"),
        ("reviewer", "Evict by age."),
        ("author", "Agreed."),
    ]
