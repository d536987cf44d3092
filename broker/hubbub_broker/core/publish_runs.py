"""How far each publish run is stored, and why it stopped if it did.

A publish run is the numbered publishes that one sender makes to one channel under one send key.
The ledger also knows how far a run is stored, even after a restart, but it forgets old keys.
"""

from collections import OrderedDict

from hubbub.errors import HubbubError

MAX_RUNS = 50_000

PublishRunId = tuple[str, str, bytes]  # channel, alias key, send key


class PublishRun:
    __slots__ = ("awaited", "refusal", "stored")

    def __init__(self, stored: int) -> None:
        self.stored = stored  # the highest seq up to which every publish is stored
        self.awaited = 0  # the seq that a parked flush waits for
        self.refusal: HubbubError | None = None


class PublishRuns:
    """The runs that have not been flushed yet, up to a limit. Owned by the broker."""

    def __init__(self) -> None:
        self._runs: OrderedDict[PublishRunId, PublishRun] = OrderedDict()
        self.get = self._runs.get

    def add(self, run_id: PublishRunId, stored: int) -> PublishRun:
        if len(self._runs) >= MAX_RUNS:
            self._runs.popitem(last=False)
        run = self._runs[run_id] = PublishRun(stored)
        return run

    def discard(self, run_id: PublishRunId) -> None:
        self._runs.pop(run_id, None)
