"""Lets objects drop, in a forked child, what belongs to the parent.

A child that kept the parent's connections would read its replies, and keep it in `who` when dead.
"""

import os
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_watched: WeakSet[ForkAware] = WeakSet()
reset_after_fork = _watched.add


def _after_fork() -> None:
    for item in list(_watched):
        item.after_fork()


os.register_at_fork(after_in_child=_after_fork)
