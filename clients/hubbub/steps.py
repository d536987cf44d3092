"""How client code waits without deciding how.

Anything that may wait is a generator, typed `Steps[Result]`, that yields one of two effects:

- `(watch, deadline)`: resume me with True once the watch is ready, or False at the deadline;
- a function: call it where blocking is harmless, and resume me with its result.

`run` below performs effects by blocking, and `hubbub.aio` performs them on an event loop, so each
verb is written once. An interruption is thrown into the generator, whose clean-up must not yield.
Deadlines are on `time.monotonic`.
"""

import select
from collections.abc import Callable, Generator
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")

_LONGEST_POLL_SECONDS = 3600.0
_CHECK_SECONDS = 0.1


class Watch:
    """Descriptors to wait on. One caller at a time."""

    __slots__ = ("_poll", "descriptors", "writing")

    def __init__(self, *descriptors: int, writing: bool = False) -> None:
        self.descriptors = descriptors
        self.writing = writing
        poller = select.poll()
        for descriptor in descriptors:
            poller.register(descriptor, select.POLLOUT if writing else select.POLLIN)
        self._poll = poller.poll

    def wait(self, deadline: float) -> bool:
        while (seconds := deadline - monotonic()) > _LONGEST_POLL_SECONDS:
            if self._poll(_LONGEST_POLL_SECONDS * 1000):
                return True
        return bool(self._poll(seconds * 1000 if seconds > 0 else 0))


Effect = tuple[Watch, float] | Callable[[], Any]
Steps = Generator[Effect, Any, T]


def pause(seconds: float) -> Steps[None]:
    yield Watch(), monotonic() + seconds


def checking(steps: Steps[T], check: Callable[[], None]) -> Steps[T]:
    """Call `check` now and then while the steps wait on a watch. It ends them by raising."""
    outcome = None
    try:
        while True:
            effect = steps.send(outcome)
            if not isinstance(effect, tuple):
                outcome = yield effect
                continue
            watch, deadline = effect
            while True:
                check()
                outcome = yield watch, min(deadline, monotonic() + _CHECK_SECONDS)
                if outcome or monotonic() >= deadline:
                    break
    except StopIteration as stop:
        result: T = stop.value
        return result
    finally:
        steps.close()


def run(steps: Steps[T]) -> T:
    """Drive steps to their result, blocking this thread."""
    try:
        effect = next(steps)
        while True:
            try:
                outcome = effect[0].wait(effect[1]) if isinstance(effect, tuple) else effect()
            except BaseException as error:
                effect = steps.throw(error)
            else:
                effect = steps.send(outcome)
    except StopIteration as stop:
        result: T = stop.value
        return result
