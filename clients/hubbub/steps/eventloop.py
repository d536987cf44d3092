"""Performs the effects of `hubbub.steps` on an asyncio loop."""

import asyncio
import math
from time import monotonic

from hubbub.steps import Steps, T, Watch


async def run(steps: Steps[T]) -> T:
    """Drive steps to their result. Cancellation is thrown into them."""
    try:
        effect = next(steps)
        while True:
            try:
                if isinstance(effect, tuple):
                    outcome = await _wait(*effect)
                else:
                    outcome = await asyncio.to_thread(effect)
            except BaseException as error:
                effect = steps.throw(error)
            else:
                effect = steps.send(outcome)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def _wait(watch: Watch, deadline: float) -> bool:
    began = now = monotonic()
    spin_until = min(watch.spin_until(now), deadline)
    while now < spin_until:
        await asyncio.sleep(0)  # other tasks go on meanwhile
        ready, now = watch.spin(monotonic())
        if ready:
            return True
    is_ready = await _sleep(watch, deadline)
    watch.slept(monotonic() - began)
    return is_ready


async def _sleep(watch: Watch, deadline: float) -> bool:
    loop = asyncio.get_running_loop()
    add = loop.add_writer if watch.writing else loop.add_reader
    remove = loop.remove_writer if watch.writing else loop.remove_reader
    # A loop with a coarse clock may call back early, so the deadline is checked here.
    while (seconds := deadline - monotonic()) > 0:
        woken = loop.create_future()
        for descriptor in watch.descriptors:
            add(descriptor, _settle, woken, True)
        timer = None if seconds == math.inf else loop.call_later(seconds, _settle, woken, False)
        try:
            if await woken:
                return True
        finally:
            for descriptor in watch.descriptors:
                remove(descriptor)
            if timer is not None:
                timer.cancel()
    await asyncio.sleep(0)  # a caller that polls must not starve other tasks
    return bool(watch.poll(0))


def _settle(woken: asyncio.Future[bool], ready: bool) -> None:
    if not woken.done():
        woken.set_result(ready)
