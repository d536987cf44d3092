"""The limits on waking, which depend on what each runtime tells its hooks."""

import json

import pytest

from tests.runtimes.test_terminal import NOTICE, WAKEABLE, waiters
from tests.support import until


@pytest.mark.parametrize("name", WAKEABLE)
def test_only_unseen_messages_wake_an_agent_and_only_up_to_the_cap(install, connect, home, name):
    agent, peer = install(name), connect("tycho")
    peer.send("advice", "seen through the tool")
    (home / "config.json").write_text(json.dumps({"max_wakes": 2}))
    terminal = agent.open_terminal()
    agent.converse(terminal, agent.tool("wait", channel="advice", **{"as": "ada"}))
    assert not agent.model.told(NOTICE)

    for count in (1, 2):
        until(lambda: waiters(agent))
        agent.model.script(f"Woken {count} times.")
        peer.send("advice", "again")
        until(lambda count=count: f"Woken {count} times." in terminal.screen())
    assert agent.model.told("will not wake you again") == agent.model.turns[-1:]

    agent.converse(terminal)
    until(lambda: waiters(agent))
    peer.send("advice", "after a person wrote")
    until(lambda: len(agent.model.told(NOTICE)) == 3)
    assert len(agent.model.told("will not wake you again")) == 1
