"""Shows on stderr what a run is doing.

It draws only between trials and has no thread, so it takes no time from a measurement.
"""

import sys
import time

CLEAR_LINE = "\r\x1b[K"


class Progress:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._on_terminal = sys.stderr.isatty()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start

    def show(self, workload: str, step: str) -> None:
        line = f"[{self.elapsed_s:4.0f} s] {workload}: {step}"
        sys.stderr.write(CLEAR_LINE + line if self._on_terminal else line + "\n")
        sys.stderr.flush()

    def clear(self) -> None:
        if self._on_terminal:
            sys.stderr.write(CLEAR_LINE)
            sys.stderr.flush()
