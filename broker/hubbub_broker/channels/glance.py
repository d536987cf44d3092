"""What a reader of a family needs to know of a channel, kept so that it need not be loaded."""

from typing import NamedTuple, Self

from hubbub.wire.names import alias_key
from hubbub_broker.channels.channel import Channel

_MOST_CURSORS = 64


class Glance(NamedTuple):
    """A copy of a few facts about a channel. It holds for as long as nobody uses the channel."""

    head: int
    last_ts: int
    cursors: dict[str, int] | None  # by alias key, or None if there are too many to keep

    @classmethod
    def of(cls, channel: Channel) -> Self:
        cursors, head, last_ts = channel.cursors, channel.head, channel.log.last_ts or 0
        if len(cursors.journal.values) > _MOST_CURSORS:
            return cls(head, last_ts, None)
        aliases = [record.alias for record in cursors.by_alias_key().values()]
        by_key = {alias_key(alias): min(cursors.get(alias).cursor, head) for alias in aliases}
        return cls(head, last_ts, by_key)
