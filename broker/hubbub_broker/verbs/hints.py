"""Warnings for a send that may not reach whom it is meant for."""

from bisect import bisect_left
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

from hubbub.wire.fields import Extra
from hubbub.wire.names import alias_key
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker

# Comparing names is slow, so only this many of each kind are tried.
_CANDIDATES = 50
_MOST_ADDRESSEE_WARNINGS = 3


def _did_you_mean(name: str, candidates: Iterable[str], cutoff: float) -> str:
    spellings = {candidate.casefold(): candidate for candidate in candidates}
    found = get_close_matches(name.casefold(), spellings, 1, cutoff)
    return f"; did you mean {spellings[found[0]]!r}?" if found else ""


def similar_channel(broker: Broker, name: str) -> str:
    """A clause that names a channel with a name like this one, or nothing."""
    index = bisect_left(broker.store.names, name)
    neighbours = broker.store.names[max(index - _CANDIDATES, 0) : index + _CANDIDATES]
    candidates = {*neighbours, *islice(broker.presence.occupied(), _CANDIDATES)}
    return _did_you_mean(name, candidates - {name}, 0.75)


def unheard(broker: Broker, channel: Channel, subscribers: int) -> str:
    """The warning for a send that nobody else is listening to."""
    suggestion = broker.similar_names.get(channel.name)
    if suggestion is None:
        suggestion = broker.similar_names[channel.name] = similar_channel(broker, channel.name)
    warning = "only you are subscribed" if subscribers else "channel has no subscribers"
    return warning + suggestion


def unknown_addressees(channel: Channel, extras: list[Extra | None]) -> list[str]:
    """A warning for each of the first few addressees that the channel has never seen."""
    addressed = {
        alias_key(alias): alias
        for extra in extras
        if extra
        for alias in (*extra.get("to", ()), *extra.get("mentions", ()))
    }
    if not addressed:
        return []
    senders, readers = channel.ledger.senders, channel.cursors.journal.values
    unknown = [
        alias for key, alias in addressed.items() if key not in senders and key not in readers
    ]
    if not unknown:
        return []
    known = [
        alias
        for table in (senders, readers)
        for alias, *_ in islice(reversed(table.values()), _CANDIDATES)
    ]
    return [
        f"{alias!r} has never been seen on this channel" + _did_you_mean(alias, known, 0.5)
        for alias in unknown[:_MOST_ADDRESSEE_WARNINGS]
    ]
