"""The events of a write, which wake the parked requests that watch them. See `core.parking`.

A *scope* is a channel's name, or a pattern that matches it. A write is an event of each scope. A
message for an alias is also the event `(scope, alias key)`, and one for everyone `(scope, None)`.
"""

from collections.abc import Hashable, Iterable, Mapping

from hubbub.wire.fields import Extras
from hubbub_broker.channels.addressing import Senders, is_for_everyone, named_in
from hubbub_broker.channels.channel import Channel

# To find whom a reply is for costs a read. A write with more replies counts as for everyone.
_MOST_PARENTS = 16


def events_for(scopes: Iterable[str], key: str) -> list[Hashable]:
    """The events to watch in order to hear of the messages that are for an alias."""
    return [(scope, each) for scope in scopes for each in (key, None)]


def events_of(
    channel: Channel, extras: Extras, watched: Mapping[Hashable, object]
) -> Iterable[Hashable]:
    """The events of new messages in a channel, leaving out some that nobody watches."""
    if watched.keys().isdisjoint(channel.events_for_everyone):
        return channel.scopes
    scopes = [scope for scope in channel.scopes if (scope, None) in watched]
    keys: dict[str | None, None] = {}
    parents = set()
    for extra in filter(None, extras or ()):
        keys |= dict.fromkeys([None] if is_for_everyone(extra) else named_in(extra))
        if "in_reply_to" in extra:
            parents.add(extra["in_reply_to"])
    if len(parents) > _MOST_PARENTS or not channel.is_loaded:
        keys[None] = None
    elif parents:
        try:
            keys |= dict.fromkeys(map(Senders(channel).key_of, parents))
        except OSError:
            keys[None] = None  # those who wake will meet the error, and report it
    return [*channel.scopes, *((scope, key) for scope in scopes for key in keys)]
