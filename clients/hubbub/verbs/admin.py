"""The start and the end of a session."""

import contextlib
import os
from typing import Any

from hubbub.core import cursors
from hubbub.core.arguments import file_path
from hubbub.core.session import Session
from hubbub.errors import HubbubError, bad_request
from hubbub.steps import Steps
from hubbub.transport.dialer import choose_dialer
from hubbub.verbs import publish


def open_session(
    alias: str | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    url: str | None = None,
    credentials: str | os.PathLike[str] | None = None,
    autostart: bool = True,
) -> Steps[Session]:
    """Connect as `alias`, which a client that only reads may leave out.

    The broker is that of `home` (default: HUBBUB_HOME, else ~/.hubbub), started if need be unless
    `autostart` is off. With `url` and `credentials` it is one on another machine.
    """
    if url is not None and not isinstance(url, str):
        raise bad_request(f"url must be text, not {type(url).__name__}")
    home = None if home is None else file_path("home", home)
    credentials = None if credentials is None else file_path("credentials", credentials)
    session = Session(choose_dialer(home, url, credentials, autostart=autostart), alias)
    yield from info(session)
    return session


def info(session: Session) -> Steps[dict[str, Any]]:
    """Describe the broker: its `pid`, `started_at`, `version`, `data_dir` and `endpoints`."""
    facts: dict[str, Any] = yield from session.call("info", {})
    return facts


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


def close(session: Session, clean: bool = True) -> Steps[None]:
    """Confirm what was published, move stored cursors past what was received, and disconnect."""
    if session.closed:
        return
    try:
        if clean:
            yield from publish.finish(session)
            yield from cursors.commit(session)
        else:
            # The caller's own exception is the one to report, and what it was shown is unread.
            with contextlib.suppress(HubbubError):
                yield from publish.finish(session)
    finally:
        session.disconnect()
