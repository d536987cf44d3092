"""How many connections a client holds, in a burst and after it."""

import asyncio
import gc
from functools import partial

import psutil
import pytest

import hubbub
import hubbub.aio
from hubbub.core.session import MAX_IDLE_CONNECTIONS
from tests.harness import in_thread, output_of
from tests.support import DEADLINE, until

# The kernel enforces the bound, so no peak can slip between two counts.
ASKER = """
import asyncio, resource, sys, threading
from concurrent.futures import ThreadPoolExecutor
import hubbub, hubbub.aio

front, home, *channels = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_NOFILE, (31, 31))

async def with_tasks():
    async with hubbub.aio.connect("ada", home=home) as hub:
        asks = (hub.ask(name, str(n), to="bo", timeout=60) for n, name in enumerate(channels))
        return await asyncio.gather(*asks)

def with_threads():
    threading.stack_size(256 << 10)
    with hubbub.connect("ada", home=home) as hub, ThreadPoolExecutor(len(channels)) as pool:
        def ask(n, name):
            return hub.ask(name, str(n), to="bo", timeout=60)
        return list(pool.map(ask, range(len(channels)), channels))

replies = with_threads() if front == "threads" else asyncio.run(with_tasks())
print(*(reply.text for reply in replies))
"""


# 600 channels take two feeds. More would only add the time that the broker needs to create them.
@pytest.mark.parametrize(("asks", "channel_count"), [(2000, 1), (600, 600)])
def test_a_crowd_of_asks_needs_under_32_descriptors(connect, home, python, asks, channel_count):
    bo, heads = connect("bo"), {}
    names = [f"c{number % channel_count}" for number in range(asks)]

    def questions_on(name, asker):
        assert asker.poll() is None, asker.stderr.read()
        messages = bo.pull(name, since=heads.get(name, 0), limit=asks, max_bytes=1 << 20).messages
        return len(messages) == asks // channel_count and messages

    for front in ("tasks", "threads"):  # on one broker, since creating the channels is slow
        asker = python(ASKER, front, home, *names)
        # Nothing is answered until all have been asked.
        asked = [until(partial(questions_on, name, asker)) for name in names[:channel_count]]
        assert all(bo.who(name)["subscribers"] == ["ada"] for name in names[:channel_count:50])
        for questions in asked:
            for each in reversed(questions):
                heads[each.channel] = bo.send(each.channel, each.text, in_reply_to=each.id).id
        assert output_of(asker).split() == [str(number) for number in range(asks)]


def descriptors():
    return psutil.Process().num_fds()


@pytest.mark.parametrize("front", ["tasks", "threads"])
def test_connections_left_from_a_burst_are_closed(join, shared_home, channel, front):
    burst, bo = 60, join("bo")

    def release():
        until(lambda: bo.who(channel)["count"] == burst)
        peak = descriptors()
        bo.send(channel, "go")
        return peak

    def check(before, peak, pages):
        assert [len(page.messages) for page in pages] == [1] * burst
        assert peak >= before + burst
        assert descriptors() <= before + 2 * MAX_IDLE_CONNECTIONS

    async def with_tasks():
        async with hubbub.aio.connect("ada", home=shared_home) as ada:
            before = descriptors()
            waits = (ada.wait(channel, since=0, timeout=DEADLINE) for _ in range(burst))
            peak, *pages = await asyncio.gather(asyncio.to_thread(release), *waits)
            check(before, peak, pages)

    gc.collect()  # what earlier tests dropped must not be closed between two counts
    if front == "tasks":
        asyncio.run(with_tasks())
    else:
        ada, before = join("ada"), descriptors()
        waits = [in_thread(ada.wait, channel, since=0, timeout=DEADLINE) for _ in range(burst)]
        check(before, release(), [wait() for wait in waits])


@pytest.mark.parametrize("since", ["now", "stored"])
def test_a_dropped_subscription_is_freed_and_leaves_who(agent, join, channel, since):
    ada, bo = agent("ada"), join("bo")
    subscription = ada.subscribe(channel, since=since)
    bo.send(channel, "hello")
    assert subscription.recv(DEADLINE).text == "hello"
    assert bo.who(channel)["subscribers"] == ["ada"]
    held = descriptors()
    del subscription
    # Well within the lease, which would end its presence in any case.
    until(lambda: descriptors() < held and not bo.who(channel)["subscribers"], timeout=5)
