"""Runs the real runtimes. `make test-runtimes` installs them and cuts off the network."""

import contextlib
import os
import shutil
import socket
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.runtimes.agents import AGENTS
from tests.support import HUBBUB, end_broker

# Install scripts are not run, so two of the packages' own launchers are only placeholders.
PROGRAMS = {
    "claude": "@anthropic-ai/claude-code-linux-*/claude",
    "codex": ".bin/codex",
    "opencode": "opencode-linux-*/bin/opencode",
    "gemini": ".bin/gemini",
}


@pytest.fixture(scope="session")
def path(tmp_path_factory):
    """A PATH with the pinned runtimes, this `hubbub`, and the system's programs."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] or "RUNTIMES" not in os.environ:
        pytest.exit("these tests must have no network; run them with `make test-runtimes`", 2)
    modules = Path(os.environ["RUNTIMES"], "node_modules").resolve()
    folder = tmp_path_factory.mktemp("bin")
    for name, pattern in PROGRAMS.items():
        (folder / name).symlink_to(min(modules.glob(pattern)))
    for name in ("node", "tmux", "bwrap", "socat"):
        assert shutil.which(name), f"{name} is not installed"
        (folder / name).symlink_to(shutil.which(name))
    (folder / "hubbub").symlink_to(HUBBUB)
    return f"{folder}:/usr/bin:/bin"


@pytest.fixture
def root():
    """Not under /tmp, where Codex's sandbox lets commands write."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.fixture
def home(root, monkeypatch):
    """The HUBBUB_HOME that a test's agents share."""
    monkeypatch.setenv("HUBBUB_HOME", str(root / "hubbub"))
    yield root / "hubbub"
    end_broker(root / "hubbub")


@pytest.fixture
def install(root, path, home):
    """Returns a function that gives a runtime a fresh home and runs `hubbub setup` there."""
    agents = []

    def install(name, set_up=True):
        agents.append(AGENTS[name](root / name, path, home))
        if set_up:
            agents[-1].hubbub("setup", name)
        return agents[-1]

    yield install
    for agent in agents:
        agent.close()
        for process in agent.processes():  # Codex leaves a daemon
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture(params=AGENTS)
def agent(request, install):
    return install(request.param)
