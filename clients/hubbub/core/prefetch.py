"""A request sent before its result is wanted, so that the broker and the client work at once."""

from typing import Generic

from hubbub.steps import Effect, Steps, T
from hubbub.steps.forks import reset_after_fork


class Prefetch(Generic[T]):
    """Steps that have run up to their first wait, and that their owner may finish or abandon later.

    A feed owns one, for the next page of the log. The label says what the steps were begun for.
    """

    def __init__(self) -> None:
        self._label: object = None
        self._waiting: tuple[Steps[T], Effect] | None = None
        self._result: T | None = None  # set if the steps ended without having to wait
        reset_after_fork(self)

    def begin(self, label: object, steps: Steps[T]) -> None:
        self.drop()
        self._label = label
        try:
            self._waiting = steps, next(steps)
        except StopIteration as stop:
            self._result = stop.value

    def finish(self, label: object) -> Steps[T | None]:
        """Return the result of the steps begun under this label, or None if none were."""
        try:
            if label != self._label:
                return None
            if self._waiting is None:
                return self._result
            steps, effect = self._waiting
            while True:
                effect = steps.send((yield effect))
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            self.drop()

    def drop(self) -> None:
        waiting, self._waiting, self._result = self._waiting, None, None
        if waiting is not None:
            waiting[0].close()

    def after_fork(self) -> None:
        # Dropping the steps now would close their link, perhaps before that has been told of the
        # fork. With no label, they are dropped at the next `finish`.
        self._label = None
