"""Hubbub's command line as a shell agent meets it: whole processes, against a running broker.

No wait for a process here has a timeout, because `subprocess` implements one by polling, which
would round the times up. Each runs inside an agent, and the agent has a deadline.
"""

import json
import os
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from time import perf_counter, sleep
from typing import Any

import hubbub
from bench.agents import STEP_TIMEOUT_S, run_alone
from bench.errors import TrialFailed
from bench.figures import Figures, percentile
from bench.messages import check_delivery, new_channel
from bench.settings import Settings
from bench.systems.base import Deployment
from bench.workloads.base import check_stored, create_channel

HUBBUB = str(Path(sysconfig.get_path("scripts"), "hubbub"))
BASELINE_IMPORTS = "import click, msgpack, json, socket"
RUNS = 10
WAITS = 5
ENVELOPE_BYTES = 4096  # more than `wait` prints around a message
# Time for a waiter that has appeared in `who` to block in its receive.
SETTLE_S = 0.02


def measure_imports(deployment: Deployment, settings: Settings) -> Figures:
    command = [sys.executable, "-c", BASELINE_IMPORTS]
    return _time_commands(deployment, [command] * settings.scaled(RUNS))


def measure_send(deployment: Deployment, settings: Settings) -> Figures:
    channel = create_channel(deployment)
    texts = deployment.bodies(settings.scaled(RUNS), settings.message_bytes)
    commands = [[HUBBUB, "send", channel, "--as", "sender", text] for text in texts]
    figures = _time_commands(deployment, commands)
    check_stored(deployment, channel, texts)
    return figures


def measure_wait(deployment: Deployment, settings: Settings) -> Figures:
    """Time from a send through the library until a blocked `hubbub wait` has exited."""
    texts = deployment.bodies(settings.scaled(WAITS), settings.message_bytes)

    uncut = f"--max-bytes={settings.message_bytes + ENVELOPE_BYTES}"

    async def wake_waiters() -> list[float]:
        durations_s = []
        with hubbub.connect("sender", home=deployment.folder, autostart=False) as hub:
            for text in texts:
                channel = new_channel()  # On a used one, `who` might still show the last waiter.
                hub.open(channel)
                waiter = _start(deployment, [HUBBUB, "wait", channel, "--as", "waiter", uncut])
                while waiter.poll() is None and not hub.who(channel)["connections"]:
                    sleep(SETTLE_S)
                sleep(SETTLE_S)
                start = perf_counter()
                hub.send(channel, text)
                output = _finish(waiter)
                durations_s.append(perf_counter() - start)
                shown = [message["text"] for message in json.loads(output)["messages"]]
                check_delivery([text], shown)
        return durations_s

    return _median_duration(deployment, wake_waiters)


def _time_commands(deployment: Deployment, commands: Sequence[list[str]]) -> Figures:
    async def run_each() -> list[float]:
        durations_s = []
        for command in commands:
            start = perf_counter()
            _finish(_start(deployment, command))
            durations_s.append(perf_counter() - start)
        return durations_s

    return _median_duration(deployment, run_each)


def _median_duration(
    deployment: Deployment, agent: Callable[[], Coroutine[Any, Any, list[float]]]
) -> Figures:
    try:
        durations_s = run_alone(agent, timeout_s=STEP_TIMEOUT_S)
    finally:
        if not deployment.server.is_running:
            # A command that finds the broker dead starts another, which would outlive the run.
            _start(deployment, [HUBBUB, "stop"]).communicate()
            raise TrialFailed("the broker died")
    return {"elapsed_ms": percentile(durations_s, 50) * 1e3}


def _start(deployment: Deployment, command: list[str]) -> subprocess.Popen[bytes]:
    # The user's own settings could send a command to another broker. Without cached bytecode,
    # every command would be timed compiling its source.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HUBBUB_", "GRAPEVINE_", "PYTHONDONTWRITEBYTECODE"))
    }
    return subprocess.Popen(
        command,
        env=environment | {"HUBBUB_HOME": str(deployment.folder)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def _finish(process: subprocess.Popen[bytes]) -> bytes:
    output, errors = process.communicate()
    if process.returncode != 0:
        raise TrialFailed(f"a command failed: {errors.decode(errors='replace').strip()}")
    return output
