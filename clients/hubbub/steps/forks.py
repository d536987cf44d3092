"""Lets objects drop, in a forked child, what belongs to the parent.

A child that kept the parent's connections would read the parent's replies, and would keep the
parent in `who` after it had died.
"""

import os
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_registered: WeakSet[ForkAware] = WeakSet()
# Call this with an object, and its `after_fork` is called in each forked child.
reset_after_fork = _registered.add


def _after_fork() -> None:
    for item in list(_registered):
        item.after_fork()


os.register_at_fork(after_in_child=_after_fork)
