"""The broker's measurements of itself and of its channels."""

from typing import Any

from hubbub.core.session import Session
from hubbub.steps import Steps


def stats(session: Session, *, channels: bool = True) -> Steps[dict[str, Any]]:
    """Measure the broker: connections, descriptors, free disk and commit latency.

    Unless `channels` is off, add each channel's size and reader lag, and the totals `messages` and
    `bytes`. That part takes time in proportion to the number of channels.
    """
    measured: dict[str, Any] = yield from session.call("stats", {})
    if not channels:
        return measured
    rows: list[dict[str, Any]] = []
    more = True
    while more:
        page = yield from session.call("channel_stats", {"after": rows[-1]["name"] if rows else ""})
        rows += page["channels"]
        more = page["more"]
    totals = {name: sum(row.get(name, 0) for row in rows) for name in ("messages", "bytes")}
    return measured | totals | {"channels": rows}
