"""Turns a request for context into one of the four views."""

import os
from collections.abc import Callable

from hubbub.core.session import Session
from hubbub.errors import bad_request
from hubbub.steps import Steps
from hubbub.verbs.channels import describe
from hubbub.verbs.context import FIDELITIES, Context, summary
from hubbub.verbs.context.entries import Style
from hubbub.verbs.context.summarizers import Function, NoSummary
from hubbub.verbs.context.transcript import transcript
from hubbub.wire.names import channel_name

_NO_SUMMARIZER = "there is no summarizer; pass --summarizer CMD or set HUBBUB_SUMMARIZER"


def view(
    session: Session,
    channel: str,
    *,
    fidelity: str,
    budget: int,
    upto: int | None,
    summarizer: str | Function | None,
    timeout: float,
    refresh: bool,
    escape: Callable[[str], str] = str,
) -> Steps[Context]:
    """`escape` makes users' text safe where it will be shown, inside the budget."""
    channel, fidelity = channel_name(channel), str(fidelity).lower()
    _check(fidelity, budget, upto, timeout)
    head = (yield from describe(session, channel))["last_id"]
    upto = head if upto is None else min(upto, head)
    if fidelity == "fresh":
        return Context("", fidelity, None, [], [])
    style, fallback = Style(fidelity != "full", escape), None
    if fidelity == "summary":
        try:
            summarizer = summarizer or os.environ.get("HUBBUB_SUMMARIZER")
            if not summarizer:
                raise NoSummary(_NO_SUMMARIZER)
            memo = yield from summary.summarize(
                session, channel, upto, summarizer, budget=budget, timeout=timeout, refresh=refresh
            )
        except NoSummary as cause:
            fidelity, fallback = "compact", str(cause)
        else:
            text, omitted, clipped = (
                summary.render(channel, memo, style, budget) if memo else ("", [], [])
            )
            return Context(text, fidelity, None, omitted, clipped)
    text, omitted, clipped = yield from transcript(session, channel, 0, upto, style, budget)
    return Context(text, fidelity, fallback, omitted, clipped)


def _check(fidelity: str, budget: int, upto: int | None, timeout: float) -> None:
    if fidelity not in FIDELITIES:
        raise bad_request(f"fidelity must be one of {', '.join(FIDELITIES)}, not {fidelity!r}")
    if type(budget) is not int or budget < 1:
        raise bad_request(f"budget must be a whole number of bytes from 1 up, not {budget!r}")
    if upto is not None and (type(upto) is not int or upto < 0):
        raise bad_request(f"upto must be an id from 0 up, not {upto!r}")
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise bad_request(f"timeout must be a number of seconds above 0, not {timeout!r}")
