"""The open runs of publishes: how far each is stored, and why it stopped if it did.

The ledger knows the same of a run's progress, and also across a restart, but forgets in time.
"""

from collections import OrderedDict

from hubbub.errors import HubbubError

MAX_RUNS = 50_000

PublishRunId = tuple[str, str, bytes]  # channel, alias key, run key


class PublishRun:
    __slots__ = ("awaited", "refusal", "stored")

    def __init__(self, stored: int) -> None:
        self.stored = stored
        self.awaited = 0  # the seq that a parked flush waits for
        self.refusal: HubbubError | None = None


class PublishRuns:
    def __init__(self) -> None:
        self._runs: OrderedDict[PublishRunId, PublishRun] = OrderedDict()
        self.get = self._runs.get

    def add(self, name: PublishRunId, stored: int) -> PublishRun:
        if len(self._runs) >= MAX_RUNS:
            self._runs.popitem(last=False)
        run = self._runs[name] = PublishRun(stored)
        return run

    def discard(self, name: PublishRunId) -> None:
        self._runs.pop(name, None)
