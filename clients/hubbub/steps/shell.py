"""Runs a user's shell command in a session of its own, so that all of it can be ended.

A timeout or an interruption ends all that it started. So does the death of this process, even by
SIGKILL. What a command leaves in the background when it ends by itself is left alone.
"""

import contextlib
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from time import monotonic
from typing import IO, NamedTuple

from hubbub.steps import Poller, Steps, pause

# If a command prints more than this, only the start and the end are kept.
_KEPT_BYTES = 6 << 20
_OVERFLOW_MARK = "\n[… cut; the output was too long to keep …]\n".encode()
_READ_BYTES = 1 << 20
# A background child may hold the pipes open, so the command's exit is also checked this often.
_EXIT_CHECK_SECONDS = 0.1
_SHORT_PAUSE_SECONDS = 0.002
# A second process runs this. If its input ends with no line, we have died, and it ends the rest.
_GUARD = 'read -r _ || exec "$0" -P -m hubbub.steps.descendants "$@"'


class Ending(NamedTuple):
    """How a command ended, and what it printed."""

    failure: str | None  # such as "exited with status 2"; None for success
    stdout: str
    stderr: str
    is_cut: bool = False  # whether stdout was too long to keep
    is_garbled: bool = False  # whether bytes of stdout were not UTF-8, and have been replaced

    @property
    def last_complaint(self) -> str:
        """A colon and the last line of stderr, to append to `failure`. Empty if stderr is."""
        lines = self.stderr.strip().splitlines()
        return f": {lines[-1][:300]}" if lines else ""


class _Stream:
    """What a pipe has given so far."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        assert pipe is not None
        self.descriptor = pipe.fileno()
        os.set_blocking(self.descriptor, False)
        self.is_open = True
        self._start, self._end = bytearray(), bytearray()
        self.overflowed = False

    def read(self) -> bytes:
        """Return what has come, if it belongs to the start, which is never cut."""
        first = b""
        with contextlib.suppress(BlockingIOError):
            data = os.read(self.descriptor, _READ_BYTES)
            self.is_open = bool(data)
            if len(self._start) < _KEPT_BYTES // 2:
                self._start += (first := data)
            else:
                self._end += data
            if (excess := len(self._start) + len(self._end) - _KEPT_BYTES) > 0:
                del self._end[:excess]
                self.overflowed = True
        return first

    def text(self) -> str:
        mark = _OVERFLOW_MARK if self.overflowed else b""
        return (self._start + mark + self._end).decode(errors="replace")

    def is_garbled(self) -> bool:
        try:
            (self._start + self._end).decode()
        except UnicodeDecodeError:
            return True
        return False


def run(
    command: str,
    *,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    timeout: float = math.inf,
    on_output: Callable[[bytes], Steps[None]] | None = None,
) -> Steps[Ending]:
    """`on_output` gets stdout as it comes, up to where it may be cut, and no data while silent."""
    # Each command has a variable of its own, so that one started by another carries both marks.
    mark = f"HUBBUB_COMMAND_{os.urandom(8).hex().upper()}"
    with contextlib.ExitStack() as stack:
        try:
            process = _start(stack, command, stdin, os.environ if env is None else env, cwd, mark)
        except (OSError, ValueError) as error:
            return Ending(f"could not be started ({error})", "", "")
        streams = _Stream(process.stdout), _Stream(process.stderr)
        deadline = monotonic() + timeout

        def read() -> Steps[None]:
            output, _ = streams[0].read(), streams[1].read()
            if on_output is not None:
                yield from on_output(output)

        while process.poll() is None and monotonic() < deadline:
            if descriptors := [stream.descriptor for stream in streams if stream.is_open]:
                yield Poller(*descriptors), min(deadline, monotonic() + _EXIT_CHECK_SECONDS)
            else:
                yield from pause(_SHORT_PAUSE_SECONDS)
            yield from read()
        if process.returncode is None:
            yield lambda: _end(process, mark)
            failure: str | None = f"timed out after {timeout:g} s"
        else:
            failure = _explain(process.returncode)
        yield from read()
        out, err = streams
        return Ending(failure, out.text(), err.text(), out.overflowed, out.is_garbled())


def _start(
    stack: contextlib.ExitStack,
    command: str,
    stdin: str,
    env: Mapping[str, str],
    cwd: str | None,
    mark: str,
) -> "subprocess.Popen[bytes]":
    # Both ends stay open here, so that writing to a guard that was killed raises no SIGPIPE.
    from_us, to_guard = os.pipe()
    stack.callback(os.close, from_us)
    stack.callback(os.close, to_guard)
    # The input is a file and not a pipe, so a command that does not read it cannot block us.
    with tempfile.TemporaryFile() as source:
        source.write(stdin.encode())
        source.seek(0)
        process = subprocess.Popen(
            command,
            shell=True,
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**env, mark: "1"},
            cwd=cwd,
            start_new_session=True,
        )
    stack.enter_context(process)
    guard = None

    @stack.callback
    def finish() -> None:
        if process.returncode is None:
            _end(process, mark)
        if guard is not None:
            os.write(to_guard, b"\n")
            guard.wait()

    guard = subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, sys.executable, str(process.pid), mark],
        stdin=from_us,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    return process


def _end(process: "subprocess.Popen[bytes]", mark: str) -> None:
    from hubbub.steps import descendants  # psutil is slow to import, and seldom needed

    descendants.end(process.pid, mark)
    process.kill()  # so that the wait ends even where no process can be listed
    process.wait()


def _explain(status: int) -> str | None:
    if status < 0:
        return f"was killed by signal {-status}"
    return f"exited with status {status}" if status else None
