"""A server process that the harness starts, waits for and always stops."""

import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from bench.errors import TrialFailed, Unavailable

START_TIMEOUT_S = 60
STOP_TIMEOUT_S = 10
PROBE_INTERVAL_S = 0.005


def find_program(name: str) -> str:
    # Debian puts nats-server in /usr/sbin, which is not on an ordinary user's PATH.
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if path is None:
        raise Unavailable(f"{name} is not installed; on Debian: apt-get install {name}")
    return path


def program_version(name: str) -> str:
    banner = subprocess.check_output([find_program(name), "--version"], text=True, timeout=10)
    number = re.search(r"\d+\.\d+\.\d+", banner)
    return number[0] if number else "unknown"


def is_listening(socket_path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(socket_path) == 0


class Server:
    def __init__(
        self, command: Sequence[str | Path], folder: Path, is_ready: Callable[[], bool]
    ) -> None:
        self._command = command
        self._is_ready = is_ready
        self._output = folder / "server.out"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def start(self) -> None:
        """Return once the server answers."""
        with self._output.open("wb") as output:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self._is_ready():
            if not self.is_running or time.monotonic() > deadline:
                last_words = self._output.read_text(errors="replace")[-2000:].strip()
                raise TrialFailed(f"the server did not start: {last_words}")
            time.sleep(PROBE_INTERVAL_S)
