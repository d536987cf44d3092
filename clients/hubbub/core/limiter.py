"""A queue for requests, so that a crowd of callers needs only a few connections."""

import math
import threading
from collections import OrderedDict

from hubbub.errors import Unavailable
from hubbub.steps import Steps, T
from hubbub.steps.signals import Signal


class Limiter:
    """Lets a few threads or tasks go at once, in the order in which they came."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._lock = threading.RLock()
        self._queued: OrderedDict[Signal, None] = OrderedDict()
        self._going: set[Signal] = set()
        self._failure: tuple[str, str] | None = None

    def take(self, steps: Steps[T]) -> Steps[T]:
        """Perform the steps in their turn.

        If one caller finds the broker unavailable, those queued behind it fail with the same error.
        They have waited as long as it has, and would otherwise each wait that long again.
        """
        turn, earlier_failure = Signal(), self._failure
        try:
            with self._lock:
                self._queued[turn] = None
                self._admit()
            if not turn.is_set:
                yield turn, math.inf
            if (failure := self._failure) and failure is not earlier_failure:
                raise Unavailable(*failure)
            try:
                return (yield from steps)
            except Unavailable as error:
                self._failure = error.code, error.message
                raise
        finally:
            with self._lock:
                self._queued.pop(turn, None)
                self._going.discard(turn)
                self._admit()

    def _admit(self) -> None:
        while self._queued and len(self._going) < self._at_once:
            turn, _ = self._queued.popitem(last=False)
            self._going.add(turn)
            turn.set()
