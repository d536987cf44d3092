"""Performs the effects of `hubbub.steps` on an asyncio loop."""

import asyncio
import math
import types
from collections.abc import Callable, Generator
from functools import partial
from threading import get_ident
from time import monotonic
from typing import Any, cast

from hubbub.spinning import SPIN_SECONDS
from hubbub.steps import Poller, Steps, T, driver
from hubbub.steps.signals import Signal

# If a turn of the event loop is this quick, no other task has work, so a waiting task may spin
# for a while before it gives the loop another turn.
_IDLE_TURN_SECONDS = 0.00005
_SPIN_BETWEEN_TURNS_SECONDS = 0.0001


class ReadSignal(Signal):
    """A signal that `read` may set, which the loop calls whenever a descriptor is ready.

    Given a poller for that, its waiter may spin and call `read` itself, which saves two turns.
    """

    __slots__ = ("poller", "read")

    poller: Poller | None
    read: Callable[[], None]


@types.coroutine
def run(steps: Steps[T]) -> Generator[Any, None, T]:
    """Await this to drive steps to their result. Cancellation is thrown into them."""
    loop = asyncio.get_running_loop()
    resume: Callable[[Any], Any] = steps.send
    outcome: Any = None
    while True:
        driver.loop = loop
        try:
            effect = resume(outcome)
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            driver.loop = outcome = None
        try:
            if type(effect) is not tuple:
                outcome = yield from asyncio.to_thread(effect).__await__()
            else:
                outcome = yield from wait_on(*effect)
            resume = steps.send
        except BaseException as error:
            resume, outcome = steps.throw, error


@types.coroutine
def wait_on(awaited: Poller | Signal, deadline: float) -> Generator[Any, None, bool]:
    """`Spinner.wait` for a task. Other tasks go on meanwhile."""
    if type(awaited) is Poller:
        signal, poller = None, awaited
    elif isinstance(awaited, ReadSignal) and awaited.poller is not None:
        signal, poller = awaited, awaited.poller
    else:
        return (yield from _sleep_until_set(cast("Signal", awaited), deadline))
    began = now = monotonic()
    if poller.begin(now):
        spin_until = now + SPIN_SECONDS
        while now < spin_until and now < deadline:
            yield  # as `asyncio.sleep(0)` does
            if signal is not None and signal.is_set:
                return True
            before, now = now, monotonic()
            is_loop_idle = now - before < _IDLE_TURN_SECONDS
            if poller.spin(now, now + _SPIN_BETWEEN_TURNS_SECONDS if is_loop_idle else now):
                if signal is None:
                    return True
                signal.read()
                if signal.is_set:
                    return True
            now = monotonic()
    if signal is None:
        is_ready = yield from _sleep(poller, deadline).__await__()
    else:
        is_ready = yield from _sleep_until_set(signal, deadline)
    poller.last_wait = monotonic() - began
    return is_ready


async def _sleep(poller: Poller, deadline: float) -> bool:
    loop = asyncio.get_running_loop()
    add = loop.add_writer if poller.writing else loop.add_reader
    remove = loop.remove_writer if poller.writing else loop.remove_reader
    # A loop with a coarse clock may call back early, so the deadline is checked here.
    while (seconds := deadline - monotonic()) > 0:
        woken = loop.create_future()
        for descriptor in poller.descriptors:
            add(descriptor, _settle, woken, True)
        timer = None if seconds == math.inf else loop.call_later(seconds, _settle, woken, False)
        try:
            if await woken:
                return True
        finally:
            for descriptor in poller.descriptors:
                remove(descriptor)
            if timer is not None:
                timer.cancel()
    await asyncio.sleep(0)  # a caller that polls must not starve other tasks
    return bool(poller.poll(0))


def _sleep_until_set(signal: Signal, deadline: float) -> Generator[Any, None, bool]:
    loop = asyncio.get_running_loop()
    while True:
        woken, timer = loop.create_future(), None
        signal.on_set = partial(_wake, woken, get_ident())
        try:
            if signal.is_set:
                return True
            if deadline != math.inf:
                # Even a deadline that has passed gives other tasks a turn.
                timer = loop.call_later(deadline - monotonic(), _settle, woken, False)
            yield from woken
        finally:
            signal.on_set = None
            if timer is not None:
                timer.cancel()
        if signal.is_set or monotonic() >= deadline:
            return signal.is_set


def _wake(woken: asyncio.Future[bool], loop_thread: int) -> None:
    if get_ident() != loop_thread:
        woken.get_loop().call_soon_threadsafe(_settle, woken, True)
    elif not woken.done():
        woken.set_result(True)


def _settle(woken: asyncio.Future[bool], ready: bool) -> None:
    if not woken.done():
        woken.set_result(ready)
