import asyncio
import contextlib

import pytest

import hubbub
from tests.harness import fails, numbers, texts
from tests.support import DEADLINE


@pytest.fixture
def run(shared_home, transport):
    """Runs a coroutine function, giving it a client for Ada and one for Bob."""

    async def main(test):
        async with (
            asyncio.timeout(DEADLINE),
            hubbub.aio.connect("ada", home=shared_home) as ada,
            hubbub.aio.connect("bob", home=shared_home) as bob,
        ):
            await test(ada, bob)

    return lambda test: asyncio.run(main(test))


async def cancelled_after(turns, call):
    """The call's result, or None if cancelling it after some turns of the loop came first."""
    task = asyncio.ensure_future(call)
    for _ in range(turns):
        await asyncio.sleep(0 if turns % 2 else 0.0002)
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        return await task
    return None


def test_cancelling_recv_loses_nothing(run, channel):
    # The large ones are read from the log, so a request is among what gets cancelled.
    sent = [text.ljust(150_000 if int(text) % 3 == 0 else 0) for text in numbers(30)]

    async def test(ada, bob):
        got, attempts = [], 0
        async with ada.subscribe(channel, since="stored") as subscription:
            for count, text in enumerate(sent, 1):
                assert await cancelled_after(2, subscription.recv()) is None
                await bob.send(channel, text)
                while len(got) < count:
                    attempts += 1
                    got += filter(None, [await cancelled_after(attempts % 9, subscription.recv())])
        assert texts(got) == sent

    run(test)


def test_cancelling_wait_loses_nothing(run, channel):
    async def test(ada, bob):
        await bob.send_many(channel, numbers(3))
        got = []
        while len(got) < 3:
            turns = 0
            while not (page := await cancelled_after(turns, ada.wait(channel, limit=1))):
                turns += 1
            got += page.messages
        assert texts(got) == numbers(3)

    run(test)


def test_a_cancelled_request_leaves_no_reply_for_the_next(run, channel):
    async def test(ada, bob):
        await bob.send_many(channel, numbers(2))
        for turns in range(6):
            await cancelled_after(turns, ada.read(channel, 1))
            assert (await ada.read(channel, 2)).text == "1"

    run(test)


def test_a_cancelled_flush_still_owes_its_refusal(run, channel):
    async def test(ada, bob):
        await ada.publish(channel, "a reply to nothing", in_reply_to=9)
        for number in range(10):
            await ada.publish(f"{channel}.{number}", "kept")
        with fails("not_found", "the last 1"):
            for turns in range(2, 100, 2):
                await cancelled_after(turns, ada.flush())
        await ada.flush()
        assert texts(await bob.pull([f"{channel}.{n}" for n in range(10)])) == ["kept"] * 10

    run(test)


def test_tasks_share_a_client(run, channel):
    async def test(ada, bob):
        receipts = await asyncio.gather(*(ada.send(channel, text) for text in numbers(200)))
        await asyncio.gather(*(ada.publish(channel, text) for text in numbers(50, 200)))
        await ada.flush()
        stored = texts(await bob.pull(channel))
        assert [stored[receipt.id - 1] for receipt in receipts] == numbers(200)
        assert sorted(stored, key=int) == numbers(250)

    run(test)
