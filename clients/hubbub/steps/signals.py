"""Waiting for another thread or task, which takes no descriptor."""

import threading
from collections.abc import Callable
from time import monotonic


class Signal:
    """Takes the place of a `Poller` in an effect, and is ready once it is set. For one waiter."""

    __slots__ = ("_unset", "is_set", "on_set")

    def __init__(self) -> None:
        self.is_set = False
        self.on_set: Callable[[], object] | None = None  # how an event loop is woken
        self._unset = threading.Lock()
        self._unset.acquire()

    def set(self) -> None:
        """Any thread may call this, but only one at a time."""
        if not self.is_set:
            self.is_set = True
            self._unset.release()
            if on_set := self.on_set:
                on_set()

    def wait(self, deadline: float) -> bool:
        while not self.is_set and (seconds := deadline - monotonic()) > 0:
            self._unset.acquire(timeout=min(seconds, threading.TIMEOUT_MAX))
        return self.is_set
