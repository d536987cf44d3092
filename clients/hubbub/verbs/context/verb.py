"""`context`: a channel as prompt text. The views themselves are in `hubbub.verbs.context`."""

from collections.abc import Awaitable, Callable

from hubbub.core.session import Session
from hubbub.steps import Steps
from hubbub.verbs.context import DEFAULT_BUDGET_BYTES, SUMMARY_TIMEOUT_SECONDS, Context


def context(
    session: Session,
    channel: str,
    *,
    fidelity: str = "full",
    budget: int = DEFAULT_BUDGET_BYTES,
    upto: int | None = None,
    summarizer: str | Callable[[str], str | Awaitable[str]] | None = None,
    timeout: float = SUMMARY_TIMEOUT_SECONDS,
    refresh: bool = False,
) -> Steps[Context]:
    """Render a channel, up to the id `upto`, in at most `budget` bytes of UTF-8.

    `fidelity` is "full", "compact", "summary" or "fresh". A summary is written by `summarizer`
    (default: HUBBUB_SUMMARIZER), a shell command or a function from prompt to answer. If that gives
    none within `timeout` seconds, the result is compact and its `fallback` says why. `refresh`
    writes the summary anew instead of extending the cached one.
    """
    from hubbub.verbs.context.views import view

    return view(
        session,
        channel,
        fidelity=fidelity,
        budget=budget,
        upto=upto,
        summarizer=summarizer,
        timeout=timeout,
        refresh=refresh,
    )
