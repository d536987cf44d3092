"""Chooses what a budget has room for: the opening task, and as many of the newest turns as fit."""

from collections.abc import Sequence
from typing import NamedTuple

from hubbub.verbs.context.entries import Entry, omission

# When not everything fits, the opening is sure of this share of the budget.
_OPENING_SHARE = 1 / 3


class Transcript(NamedTuple):
    text: str
    omitted: list[tuple[int, int]]
    clipped: list[int]


def fit(channel: str, opening: Sequence[Entry], newest: Sequence[Entry], budget: int) -> Transcript:
    """Join the entries, leaving out the middle if they pass the budget.

    Both lists are oldest first. There may be ids between them only if `newest` passes the budget.
    """
    entries = [*opening, *newest]
    if _size(entries) <= budget:
        return join(entries, [])
    first, last = entries[0].first, entries[-1].last
    room = budget - omission(channel, max(last - 1, 1), last).size

    assured = _from_the_start(opening, int(room * _OPENING_SHARE) if newest else room)
    end = _while_they_fit(newest[::-1], room - _size(assured))[::-1]
    start = _from_the_start(opening, room - _size(end))

    gap = (start[-1].last + 1 if start else first, end[0].first - 1 if end else last)
    if gap[0] > gap[1]:
        return join(start + end, [])
    marker = omission(channel, *gap)
    return join([*start, marker, *end] if marker.size <= budget else [], [gap])


def _from_the_start(opening: Sequence[Entry], room: int) -> list[Entry]:
    """Return what fits of the opening. A long topic is clipped, to leave room for the task."""
    if len(opening) > 1 and _size(opening) > room:
        share = max(room // 2, room - opening[-1].size)
        lead = _while_they_fit(opening[:-1], share)
        if len(lead) == len(opening) - 1:
            return lead + _while_they_fit(opening[-1:], room - _size(lead))
    return _while_they_fit(opening, room)


def _while_they_fit(entries: Sequence[Entry], room: int) -> list[Entry]:
    kept = []
    for entry in entries:
        fitted = entry.within(room)
        if fitted is not None:
            kept.append(fitted)
            room -= fitted.size
        if fitted is not entry:  # it was clipped or left out, so the room is used up
            break
    return kept


def _size(entries: Sequence[Entry]) -> int:
    return sum(entry.size for entry in entries)


def join(entries: list[Entry], omitted: list[tuple[int, int]]) -> Transcript:
    text = "".join(entry.text for entry in entries).removesuffix("\n")
    return Transcript(text, omitted, [entry.last for entry in entries if entry.is_clipped])
