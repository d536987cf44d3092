"""Goes through a whole channel in flat memory, for verbs that look at every message."""

from collections.abc import Callable
from functools import partial

from hubbub.core.log import Chunk, fetch
from hubbub.core.session import Session
from hubbub.steps import Steps


def walk(session: Session, channel: str, visit: Callable[[Chunk], object]) -> Steps[None]:
    """Call `visit`, where it may block, on each chunk from the oldest on.

    The walk ends where the channel ended when it began, so a busy channel cannot prolong it.
    """
    chunk = yield from fetch(session, channel, 0)
    end = chunk.head
    yield partial(visit, chunk)
    while chunk.since < chunk.upto < end:
        chunk = yield from fetch(session, channel, chunk.upto, limit=end - chunk.upto)
        yield partial(visit, chunk)
