"""One-way latency of messages that carry a small dict and the id of a parent.

Each message replies to the one before it on its channel, the first to a message that was stored
beforehand. Both agents read and check both fields of all that they receive, on the clock.
"""

from typing import Any

from bench.errors import TrialFailed
from bench.figures import Figures, latency_figures
from bench.messages import Body
from bench.settings import Settings
from bench.systems.base import Client, Deployment, MessageId, Reader, ReplyReader
from bench.workloads.base import create_channel
from bench.workloads.ping_pong import ROUND_TRIPS, Ends, play


def measure_replies(deployment: Deployment, settings: Settings) -> Figures:
    bodies = deployment.bodies(settings.message_count(ROUND_TRIPS), settings.message_bytes)
    opening = deployment.bodies(1, settings.message_bytes, sender=1)
    outward, homeward = create_channel(deployment, opening), create_channel(deployment, opening)
    latencies = play(deployment, outward, bodies, homeward=homeward, manner=_by_replies)
    return latency_figures(latencies.half_round_trips_s)


async def _by_replies(client: Client, inbound: str, outbound: str) -> Ends:
    sender = ReplySender(client, await client.newest_id(outbound))
    replies = await client.subscribe_to_replies(inbound)
    return sender.send, CheckingReader(replies, await client.newest_id(inbound))


def _data(step: int) -> dict[str, Any]:
    return {"task": "review", "step": step, "passed": True, "files": ["api.py", "store.py"]}


class ReplySender:
    def __init__(self, client: Client, parent_id: MessageId) -> None:
        self._client = client
        self._parent_id = parent_id
        self._step = 0

    async def send(self, channel: str, body: Body) -> None:
        data = _data(self._step)
        self._parent_id = await self._client.send_reply(channel, body, data, self._parent_id)
        self._step += 1


class CheckingReader(Reader):
    def __init__(self, replies: ReplyReader, parent_id: MessageId) -> None:
        self._replies = replies
        self._parent_id = parent_id
        self._step = 0

    async def take(self, count: int) -> list[Body]:
        bodies = []
        for _ in range(count):
            message_id, body, data, parent_id = await self._replies.next_reply()
            if data != _data(self._step):
                raise TrialFailed(f"message {self._step} has the wrong data: {data!r}")
            if parent_id != self._parent_id:
                raise TrialFailed(f"message {self._step} has the wrong parent: {parent_id!r}")
            self._parent_id = message_id
            self._step += 1
            bodies.append(body)
        return bodies
