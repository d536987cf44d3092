"""The open runs of publishes: how far each is stored, and why it stopped if it did.

The ledger knows the same of a run's progress, and also across a restart, but forgets in time.
"""

from collections import OrderedDict

from hubbub.errors import HubbubError

MAX_RUNS = 50_000

RunName = tuple[str, str, bytes]  # channel, alias key, run key


class Run:
    __slots__ = ("awaited", "refusal", "stored")

    def __init__(self, stored: int) -> None:
        self.stored = stored
        self.awaited = 0  # the seq that a parked flush waits for
        self.refusal: HubbubError | None = None


class Runs:
    def __init__(self) -> None:
        self._runs: OrderedDict[RunName, Run] = OrderedDict()
        self.get = self._runs.get

    def add(self, name: RunName, stored: int) -> Run:
        if len(self._runs) >= MAX_RUNS:
            self._runs.popitem(last=False)
        run = self._runs[name] = Run(stored)
        return run

    def discard(self, name: RunName) -> None:
        self._runs.pop(name, None)
