"""Warnings for a send that may not reach whom it is meant for, and for an alias used twice."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from itertools import islice

from hubbub.wire.fields import Extra
from hubbub.wire.names import alias_key
from hubbub_broker.channels.channel import Channel
from hubbub_broker.clock import now_ms
from hubbub_broker.core import rights
from hubbub_broker.core.agents import GONE_AFTER_MS, Agents
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Request
from hubbub_broker.invitation import READ

# Comparing names is slow, so only this many of each kind are tried.
_CANDIDATES = 50
_MOST_ADDRESSEE_WARNINGS = 3
_WORDS = re.compile(r"\d+|[^\W\d_]+")
_LEAST_LIKENESS = 0.75
_UNKNOWN = "has never been seen on this channel"
_GONE = "has gone, and nothing will wake it; `hubbub agents` shows who is there"


def _likeness(words: list[str], others: list[str]) -> float:
    """How likely one name is to be a slip for another, from 0 to 1.

    A slip changes the separators or misspells one word. Names that differ in a number or in a
    whole word, such as `run.41` and `run.42`, are different on purpose.
    """
    if not words or [*filter(str.isdecimal, words)] != [*filter(str.isdecimal, others)]:
        return 0.0
    if "".join(words) == "".join(others):
        return 1.0
    if len(words) != len(others):
        return 0.0
    changed = [pair for pair in zip(words, others, strict=True) if pair[0] != pair[1]]
    return SequenceMatcher(None, *changed[0]).ratio() if len(changed) == 1 else 0.0


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    words = _WORDS.findall(name.casefold())
    # Numbered names come in thousands, and this rules most of them out at little cost.
    for number in filter(str.isdecimal, reversed(words)):
        candidates = [each for each in candidates if number in each]
    ranked = ((_likeness(words, _WORDS.findall(each.casefold())), each) for each in candidates)
    likeness, best = max(ranked, default=(0.0, ""))
    return f"; did you mean {best!r}?" if likeness >= _LEAST_LIKENESS else ""


def similar_channel(broker: Broker, request: Request, name: str) -> str:
    """A clause that names a channel like this one, if the caller may read that."""
    index = bisect_left(broker.store.names, name)
    neighbours = broker.store.names[max(index - _CANDIDATES, 0) : index + _CANDIDATES]
    candidates = (*neighbours, *islice(broker.presence.occupied(), _CANDIDATES))
    return did_you_mean(
        name, [each for each in candidates if each != name and rights.may(request, READ, each)]
    )


def unheard(
    broker: Broker,
    request: Request,
    channel: Channel,
    sender_key: str,
    subscribers: int,
    first_id: int,
) -> str:
    """The warning for a send that nobody else is listening to, unless another will read it."""
    readers, senders = channel.cursors.journal.values, channel.ledger.senders
    if len(readers) > (sender_key in readers) or len(senders) > (sender_key in senders):
        return ""
    if channel.replica and len(far := _elsewhere(broker, channel)) > (sender_key in far):
        return ""
    if enrolled := broker.agents.enrolled:
        for scope in channel.scopes:
            if scope in enrolled and len(enrolled[scope]) > (sender_key in enrolled[scope]):
                return ""
    warning = "only you are subscribed" if subscribers else "channel has no subscribers"
    # A channel that has had a message or a reader is in use, so its name is no slip.
    if first_id > 1 or readers:
        return warning
    return warning + similar_channel(broker, request, channel.name)


def _elsewhere(broker: Broker, channel: Channel) -> Collection[str]:
    """The keys of the aliases that read a shared channel on other machines."""
    return broker.shares.get(channel.name).elsewhere.known


def shared_alias(broker: Broker, channel: Channel, alias: str, reader: bytes | None) -> str | None:
    """The warning for a read by stored cursor, if a different reader is blocked on that cursor."""
    holder = channel.cursors.get(alias).reader
    listener = None if holder == reader else broker.presence.by_reader.get(holder)
    if listener is None or channel.name not in listener.channels:
        return None
    return (
        f"another reader was waiting on {channel.name!r} as {alias!r}, and this one takes its "
        "messages; if that is another agent, give each its own alias"
    )


def absent_addressees(
    broker: Broker, channel: Channel, sender_key: str, extras: list[Extra | None]
) -> list[str]:
    """A warning for each of the first few addressees who are unknown here, or have gone."""
    absent = {}
    for extra in extras:
        if extra and ("to" in extra or "mentions" in extra):
            for alias in (*extra.get("to", ()), *extra.get("mentions", ())):
                key = alias_key(alias)
                if channel.replica and key in _elsewhere(broker, channel):
                    continue
                if key == sender_key or broker.presence.counts(channel.scopes, key)[1]:
                    continue
                if why := _absence(broker.agents, channel, key, now_ms()):
                    absent[key] = alias, why
    if not absent:
        return []
    known = [
        alias
        for table in (channel.ledger.senders, channel.cursors.journal.values)
        for alias, *_ in islice(reversed(table.values()), _CANDIDATES)
    ]
    return [
        f"{alias!r} {why}" + (did_you_mean(alias, known) if why is _UNKNOWN else "")
        for alias, why in islice(absent.values(), _MOST_ADDRESSEE_WARNINGS)
    ]


def _absence(agents: Agents, channel: Channel, key: str, now: int) -> str | None:
    """Why a message may never reach an alias that is not listening."""
    if key in agents.hooks:
        return None
    if not (channel.knows(key) or agents.reads(key, channel.scopes)):
        return None if agents.groups(key, channel.name) else _UNKNOWN
    # Only an agent checks in, and so only an agent can be known to have gone.
    agent = agents.by_key.get(key)
    if agent is None or agent.folder is None or agent.is_about(now):
        return None
    _, _, sent_at = channel.ledger.senders.get(key, ("", 0, 0))
    is_active = max(sent_at, channel.cursors.get(agent.alias).ts) > now - GONE_AFTER_MS
    return _GONE if agent.has_left or not is_active else None
