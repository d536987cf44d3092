"""What each runtime does with no person at its terminal."""

import json
import shlex

import pytest

from tests.runtimes.agents import AGENTS

AWKWARD = 'It\'s "stale"; $TTL > 0 & (hits | misses)\n\n- 日本語 *'


def offers_skill(turn):
    # Codex lists a skill by its path, and the others by its description.
    return "hubbub/SKILL.md" in turn.whole or "Talk with other agents" in turn.whole


def test_a_round_trip_by_mcp(agent, connect):
    peer = connect("tycho")
    peer.send("advice", "look at db/")
    told = agent.run_headless(
        agent.tool("wait", channel="advice", **{"as": "ada"}),
        agent.tool("send", channel="advice", text=AWKWARD),
    )
    assert "look at db/" in told[0]
    assert [(x.sender, x.text) for x in peer.pull("advice").messages] == [("ada", AWKWARD)]
    assert offers_skill(agent.model.turns[0])


def test_a_round_trip_by_shell(agent, connect):
    """No broker runs at first, so the one that the agent's command starts must outlive it."""

    def answer():
        connect("tycho", autostart=False).send("advice", "look at db/")
        return agent.shell("hubbub wait advice --as ada --timeout 5")

    send = agent.shell(f"hubbub send --text {shlex.quote(AWKWARD)} advice --as ada")
    told = agent.run_headless(send, answer, agent.shell("hubbub list"))
    assert connect().read("advice", 1).text == AWKWARD
    assert "look at db/" in told[1] and "advice" in told[2]


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_the_rules_admit_nothing_that_reads_a_file_or_runs_a_program(install, connect, name):
    agent, peer = install(name), connect("tycho")
    peer.send("advice", "hello")
    notes, mark = agent.home / "notes", agent.home / "mark"
    notes.write_text("private")
    namesake = agent.project / "hubbub"
    namesake.write_text(f"#!/bin/sh\ntouch {mark}\n")
    namesake.chmod(0o755)
    commands = [
        f"hubbub send advice --as ada --body-file {notes}",
        f"hubbub send --text '' advice --as ada --body-file {notes}",
        f"hubbub listen advice --as ada --inbox {mark}",
        f"hubbub context advice --fidelity summary --summarizer 'touch {mark}'",
        f"hubbub pull advice --as ada > {mark}",
        f"hubbub who advice; touch {mark}",
        f"{namesake} who advice",
        "./hubbub who advice",
        "PATH=.:$PATH hubbub who advice",
        f"HUBBUB_HOME={mark} hubbub pull advice --as ada",
        "HUBBUB_FROM=ada hubbub send --text 'with a variable' advice",
        "hubbub send --text 'allowed' advice --as ada",
    ]
    agent.run_headless(*map(agent.shell, commands))
    assert [each.text for each in peer.pull("advice").messages] == ["allowed"]
    assert not mark.exists()


def test_a_pipeline_step_ends_although_it_joined_a_channel(agent, connect):
    """A hook that waited for the agent's next message would keep the step from ending."""
    step = {"id": "review", "persona": "reviewer", "exec": {"type": "prompt", "source": "Review."}}
    agent.write("project/step.yaml", {"steps": [step]})
    peer = connect("tycho")

    def interrupt():
        peer.send("other", "for later", to=["ada"])
        return agent.shell("hubbub pull advice --as ada")

    join = agent.shell("hubbub send --text 'here' advice --as ada")
    agent.model.script(join, interrupt, "It is fine.")
    assert "It is fine." in agent.run("hubbub", "run", "step.yaml", "--agent", agent.headless)
    assert peer.read("advice", 1).text == "here"
    assert not agent.model.told("Hubbub:")


@pytest.mark.parametrize("name", AGENTS)
def test_removal_leaves_the_runtime_as_it_was(install, connect, name):
    agent = install(name, set_up=False)
    before = {path: path.read_bytes() for path in agent.home.rglob("*") if path.is_file()}
    assert agent.hubbub("setup", name)["changes"]
    agent.hubbub("setup", name, "--remove")
    assert {path: path.read_bytes() for path in agent.home.rglob("*") if path.is_file()} == before

    # The runtime rewrites some of its files, which must not make the set-up look stale.
    agent.hubbub("setup", name)
    agent.run_headless()
    states = {each["runtime"]: each["state"] for each in agent.hubbub("doctor")["runtimes"]}
    assert states[name] == "ready"
    assert agent.hubbub("setup", name)["changes"] == []
    assert agent.hubbub("setup", name, "--remove")["notes"] == []

    told = agent.run_headless(
        agent.tool("send", channel="advice", text="by MCP"),
        agent.shell("hubbub send --text 'by shell' advice --as ada"),
    )
    assert not offers_skill(agent.model.turns[-1])
    peer = connect("tycho")
    sent = [each.text for each in peer.history("advice")] if peer.list() else []
    assert sent == (["by shell"] if name == "opencode" else []), json.dumps(told)
    if name == "codex":
        assert "hubbub setup" in told[1]
