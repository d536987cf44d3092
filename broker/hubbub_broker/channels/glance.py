"""What `members` and `unread` must know of a channel, kept so that it need not be loaded."""

from typing import NamedTuple, Self

from hubbub.wire.names import alias_key
from hubbub_broker.channels.backlogs import Backlog, backlog_of
from hubbub_broker.channels.channel import Channel

# A channel that knows more aliases is loaded each time, which bounds the memory of a glance.
_MOST_ALIASES = 100


class Glance(NamedTuple):
    """A copy of a few facts about a channel that is not loaded. Owned by the store."""

    head: int
    last_ts: int
    # Both are by alias key, and are None if there are too many aliases.
    cursors: dict[str, int] | None
    backlogs: dict[str, Backlog] | None

    @classmethod
    def of(cls, channel: Channel) -> Self:
        return cls(channel.head, channel.log.last_ts or 0, _cursors(channel), _backlogs(channel))


def _cursors(channel: Channel) -> dict[str, int] | None:
    cursors = channel.cursors
    if len(cursors.journal.values) > _MOST_ALIASES:
        return None
    aliases = [record.alias for record in cursors.by_alias_key().values()]
    return {alias_key(alias): min(cursors.get(alias).cursor, channel.head) for alias in aliases}


def _backlogs(channel: Channel) -> dict[str, Backlog] | None:
    tables = (channel.cursors.journal.values, channel.ledger.addressees, channel.ledger.senders)
    if max(map(len, tables)) > _MOST_ALIASES:
        return None
    keys = {key for table in tables for key in table}
    return {key: backlog for key in keys if (backlog := backlog_of(channel, key))}
