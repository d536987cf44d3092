"""Closes the channels that have been idle for their `expire_after`.

Every request that names such a channel puts off its `closes_at`, on the disk too. So no restart
closes one early. When that time comes, a listener or unfinished work gives it another span.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hubbub_broker.channels import unclaimed
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.job_counts import count_jobs
from hubbub_broker.channels.store import Store
from hubbub_broker.clock import now_ms
from hubbub_broker.core.agents import Agents
from hubbub_broker.core.parking import Parking, change_of
from hubbub_broker.core.presence import Presence
from hubbub_broker.queues.entries import DELAYED, HELD
from hubbub_broker.queues.survey import WAITING
from hubbub_broker.streams import Streams

# After a start, listeners and waiters get this long to come back.
_RETURN_MS = 30_000


@dataclass
class IdleChannels:
    """Judges the channels that the store finds due. `tell_of_close` is given each that has gone."""

    store: Store
    presence: Presence
    parking: Parking
    streams: Streams
    agents: Agents
    started_at: int
    tell_of_close: Callable[[str], None]

    def close_if_idle(self, channel: Channel) -> Iterator[None]:
        """Close a channel whose time has come, or put that off. It yields at each step."""
        if channel.meta.created_at < self.started_at <= now_ms() < self.started_at + _RETURN_MS:
            return
        is_needed, closes_at = None, channel.closes_at
        # A reset takes a queue's groups, and leaves their settings and the workers' enrolments.
        is_queue = bool(channel.meta.group_settings) or self.agents.has_workers(channel.name)
        search = unclaimed.search(channel, is_queue=is_queue)
        while is_needed is None:
            yield
            if not channel.is_loaded or channel.closes_at != closes_at:
                return
            is_new = not closes_at  # it has only just been given its span
            is_needed = is_new or self._is_attended(channel.name) or _has_work(channel, search)
        if is_needed:
            channel.note_use()
            return
        try:
            self.store.close_channel(channel, purge=False)
        finally:  # the channel may be gone even if the disk failed
            self.tell_of_close(channel.name)

    def _is_attended(self, name: str) -> bool:
        """Whether someone listens, waits or streams there. To follow a pattern is not enough."""
        return (
            name in self.parking.watchers
            or change_of(name) in self.parking.watchers
            or name in self.streams.by_subject
            or any(name in each.channels for each in self.presence.roster(name).listeners.values())
        )


def _has_work(channel: Channel, search: Iterator[bool | None]) -> bool | None:
    """Whether it has an unfinished job, a lock or a permit. None asks for another call."""
    now = now_ms()
    if channel.has_state:
        if channel.state.table.load_some() or not channel.state.limits.catch_up(now):
            return None
        if channel.state.is_in_use(now):
            return True
    if not channel.meta.has_groups:
        return next(search)
    if (counts := count_jobs(channel)) is None:
        return None
    return any(each[WAITING] or each[DELAYED] or each[HELD] for each in counts.values())
