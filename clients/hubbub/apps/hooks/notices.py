"""Decides when an agent is told of its messages, and in what words.

Runtimes present a notice as the user's own words. So it holds counts and channel names, and never
anything that another agent wrote.
"""

import contextlib
import time
from collections.abc import Callable

from hubbub.apps.hooks import WAITER_SECONDS
from hubbub.apps.hooks.conversation import Conversation, State
from hubbub.config import max_wakes
from hubbub.core.retry import raise_unless_away
from hubbub.core.session import Session
from hubbub.errors import Unavailable
from hubbub.home import Home
from hubbub.steps import checking, run
from hubbub.transport.dialer import choose_dialer
from hubbub.verbs.unread import Tally, tally_unread

_OPENING = "Hubbub: new messages for"
# Runtimes also submit prompts of their own, as when a background command ends.
_MACHINE_PROMPTS = (_OPENING, "<task-notification>")
_MOST_CHANNELS_NAMED = 20
_CHECK_SECONDS = 3.0  # the longest that a silent broker may hold up the agent
_RETRY_SECONDS = 0.5


class _Ended(Exception):
    """There is no reason to go on waiting."""


def next_phase(conversation: Conversation) -> int:
    """Note that a turn or the conversation has begun or ended, which ends any waiter."""
    with conversation.edit() as state:
        state["phase"] += 1
        return state["phase"]


def begin_turn(conversation: Conversation, prompt: str) -> None:
    with conversation.edit() as state:
        state["phase"] += 1
        if not any(mark in prompt for mark in _MACHINE_PROMPTS):
            state["wakes"] = 0


def check(conversation: Conversation, *, wakes: bool) -> str | None:
    """Return a notice if there is news now. `wakes` says that it will cost a turn of its own."""
    state, deadline = conversation.read(), time.monotonic() + _CHECK_SECONDS
    if wakes and state["wakes"] >= max_wakes(Home()):
        return None
    with contextlib.suppress(_Ended, Unavailable):
        news = _news(state, 0, lambda: time.monotonic() < deadline)
        return _announce(conversation, state, news, wakes=wakes)
    return None


def wait(conversation: Conversation, phase: int, is_open: Callable[[], bool]) -> str | None:
    """Block until there is a notice with which to wake an agent that went idle in this phase."""
    deadline = time.monotonic() + WAITER_SECONDS

    def is_wanted() -> bool:
        return time.monotonic() < deadline and conversation.read()["phase"] == phase and is_open()

    while is_wanted() and (state := conversation.read())["wakes"] < max_wakes(Home()):
        try:
            news = _news(state, deadline - time.monotonic(), is_wanted)
        except _Ended:
            break
        except Unavailable as error:  # whoever next sends a message will start the broker
            raise_unless_away(error)
            time.sleep(_RETRY_SECONDS)
        else:
            if is_wanted() and (notice := _announce(conversation, state, news, wakes=True)):
                return notice
    return None


def _news(state: State, timeout: float, is_wanted: Callable[[], bool]) -> dict[str, Tally]:
    def end_unless_wanted() -> None:
        if not is_wanted():
            raise _Ended

    session = Session(choose_dialer(None, None, None, autostart=False), state["alias"])
    try:
        steps = tally_unread(session, state["told"], for_me=False, timeout=max(timeout, 0))
        return run(checking(steps, end_unless_wanted))
    finally:
        session.disconnect()


def _announce(
    conversation: Conversation, before: State, news: dict[str, Tally], *, wakes: bool
) -> str | None:
    """Record the news as told, and return its notice. Of two hooks that race, only one gets it."""
    if not news:
        return None
    limit = max_wakes(Home())
    with conversation.edit() as state:
        if state != before:
            return None
        state["told"] |= {channel: tally.upto for channel, tally in news.items()}
        state["wakes"] += wakes
    counts = [f"{tally.messages} on {channel}" for channel, tally in news.items()]
    if (unnamed := len(counts) - _MOST_CHANNELS_NAMED) > 0:
        counts[_MOST_CHANNELS_NAMED:] = [
            f"and {unnamed} more channels, which `hubbub unread` lists"
        ]
    notice = f"{_OPENING} {state['alias']}: {', '.join(counts)}. Read them with `pull`."
    if wakes and state["wakes"] >= limit:
        notice += " Messages will not wake you again until your user writes to you."
    return notice
