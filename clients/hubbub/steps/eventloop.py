"""Performs the effects of `hubbub.steps` on an asyncio loop."""

import asyncio
import math
import types
from collections.abc import Generator
from time import monotonic
from typing import Any

from hubbub.spinning import SHORT_WAIT_SECONDS, SPIN_SECONDS, rest
from hubbub.steps import Poller, Steps, T
from hubbub.steps.signals import Signal

# If a turn of the event loop is this quick, no other task has work, so a waiting task may spin
# for a while before it gives the loop another turn.
_IDLE_TURN_SECONDS = 0.00005
_SPIN_BETWEEN_TURNS_SECONDS = 0.0001


@types.coroutine
def run(steps: Steps[T]) -> Generator[Any, None, T]:
    """Await this to drive steps to their result. Cancellation is thrown into them."""
    try:
        effect = next(steps)
        while True:
            try:
                if isinstance(effect, tuple):
                    outcome = yield from wait_on(*effect)
                else:
                    outcome = yield from asyncio.to_thread(effect).__await__()
            except BaseException as error:
                effect = steps.throw(error)
            else:
                effect = steps.send(outcome)
    except StopIteration as stop:
        result: T = stop.value
        return result


@types.coroutine
def wait_on(poller: Poller | Signal, deadline: float) -> Generator[Any, None, bool]:
    """`Spinner.wait` for a task. Other tasks go on meanwhile."""
    if isinstance(poller, Signal):
        return (yield from _sleep_until_set(poller, deadline).__await__())
    began = now = monotonic()
    if poller.was_short and now >= rest.until:
        spin_until = now + SPIN_SECONDS
        while now < spin_until and now < deadline:
            yield  # as `asyncio.sleep(0)` does
            before, now = now, monotonic()
            is_loop_idle = now - before < _IDLE_TURN_SECONDS
            if poller.spin(now, now + _SPIN_BETWEEN_TURNS_SECONDS if is_loop_idle else now):
                return True
            now = monotonic()
    is_ready = yield from _sleep(poller, deadline).__await__()
    poller.was_short = monotonic() - began < SHORT_WAIT_SECONDS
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


async def _sleep_until_set(signal: Signal, deadline: float) -> bool:
    loop = asyncio.get_running_loop()
    woken = loop.create_future()
    signal.on_set = lambda: loop.call_soon_threadsafe(_settle, woken, True)
    try:
        while not signal.is_set and (seconds := deadline - monotonic()) > 0:
            await asyncio.wait([woken], timeout=None if seconds == math.inf else seconds)
    finally:
        signal.on_set = None
    return signal.is_set


def _settle(woken: asyncio.Future[bool], ready: bool) -> None:
    if not woken.done():
        woken.set_result(ready)
