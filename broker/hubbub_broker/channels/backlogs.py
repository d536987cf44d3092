"""What an alias has left to read in a channel. No I/O."""

from typing import NamedTuple

from hubbub_broker.channels.channel import Channel


class Backlog(NamedTuple):
    """The ids after `since`, up to `head`. Some may be the alias's own, or lost."""

    since: int
    head: int


def backlog_of(channel: Channel, key: str, after: int = 0) -> Backlog | None:
    """What the alias with this key has not read after an id, if it has a part in the channel.

    It has one if it reads there, is addressed there, or has written there and others have since.
    """
    ledger, read_upto = channel.ledger, channel.cursors.read_upto(key)
    if read_upto is None and key not in ledger.addressees:
        if key not in ledger.senders:
            return None
        _, last_sent, _ = ledger.senders[key]
        if ledger.last_id_by_another(key) < last_sent:
            return None
    since = max(read_upto or 0, after)
    if since < channel.log.last_id and channel.has_news(since, key):
        return Backlog(since, channel.head)
    return None
