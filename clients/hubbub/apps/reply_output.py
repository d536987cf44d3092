"""What the command line and MCP show of `ask` and `gather`, within the budget for output."""

from collections.abc import Mapping
from itertools import islice

from hubbub.apps.output_limit import Fields, Show, clip_to_fit, json_bytes, largest, shortened
from hubbub.message import Message
from hubbub.verbs.ask import Outcome

# `gather` leaves out its last ids rather than clip every reply to fewer characters than this.
_SHORTEST_EXCERPT = 200


def ask_result(outcome: Outcome, max_bytes: int) -> Fields:
    reply, question = outcome.reply, outcome.question
    fields: Fields = {"ok": True, "id": outcome.id, "timed_out": not (reply or question)}
    if outcome.warning:
        fields["warning"] = outcome.warning

    def result(show: Show) -> Fields:
        return fields | {"reply": reply and show(reply), "question": question and show(question)}

    return clip_to_fit(result, max_bytes)


def gather_result(found: Mapping[int, list[Message]], replies: int, max_bytes: int) -> Fields:
    """`remaining` counts the ids at the end of `found` for which there was no room."""
    timed_out = any(len(messages) < replies for messages in found.values())

    def result(count: int, show: Show) -> Fields:
        shown = {str(id): list(map(show, found[id])) for id in islice(found, count)}
        remaining = len(found) - count
        return {"ok": True, "timed_out": timed_out, "remaining": remaining, "replies": shown}

    def fits(count: int) -> bool:
        excerpts = result(count, lambda message: shortened(message, _SHORTEST_EXCERPT))
        return json_bytes(excerpts) < max_bytes

    count = len(found) if fits(len(found)) else max(largest(len(found) - 1, fits), 1)
    return clip_to_fit(lambda show: result(count, show), max_bytes)
