"""What the verbs that read a page share: their flags, and showing it before a cursor moves."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from hubbub.apps.cli.common import Callback
from hubbub.apps.cli.listings import warn_if_long
from hubbub.apps.cli.output import note, write
from hubbub.apps.cli.pretty import describe_gap, render_messages, render_remark
from hubbub.apps.cli.values import POSITIVE, POSITIVE_SIZE, SINCE
from hubbub.apps.output_limit import DEFAULT_MAX_BYTES, page_result
from hubbub.core import cursors, families
from hubbub.core.session import Session
from hubbub.errors import HubbubError, Unread
from hubbub.jsontext import to_json
from hubbub.steps import run
from hubbub.wire.patterns import is_pattern


def page_options(callback: Callback) -> Callback:
    """Adds the parameters `since`, `limit`, `max_bytes` and `include_own`."""
    options = [
        click.option(
            "--since",
            type=SINCE,
            help="An id, `now`, an age such as 10m, or a=3,b=7. Default: your stored cursor.",
        ),
        click.option("--limit", type=POSITIVE, help="At most this many messages."),
        click.option(
            "--max-bytes",
            type=POSITIVE_SIZE,
            help=f"At most this much output. Default by stored cursor: {DEFAULT_MAX_BYTES}.",
        ),
        click.option("--include-own", is_flag=True, help="Show your own messages too."),
    ]
    for option in reversed(options):
        callback = option(callback)
    return callback


def plan_read(
    session: Session, channels: Iterable[str], since: cursors.Since | None, max_bytes: int | None
) -> tuple[cursors.Since, int | None]:
    """Return `since` and `max_bytes` with their defaults applied."""
    since = "stored" if since is None else since
    selection = families.select(channels, since, "stored")
    if max_bytes is None and selection.has_stored and session.alias is not None:
        max_bytes = DEFAULT_MAX_BYTES
    return since, max_bytes


def move_cursors(session: Session) -> None:
    """Call this only once the output is written."""
    try:
        run(cursors.commit(session))
    except HubbubError as error:
        # The result has been printed already, so this failure can only be a note on stderr.
        note(f"hubbub: your cursor has not moved, so you will get these messages again: {error}")


def names_several(channels: Sequence[str]) -> bool:
    """Whether output for a person has to say which channel each message is from."""
    return len(channels) > 1 or any(map(is_pattern, channels))


def show_result(
    session: Session, result: Mapping[str, Any], *, pretty: bool = False, with_channel: bool = False
) -> None:
    output = _render(result, with_channel) if pretty else to_json(result) + "\n"
    write(output)
    if not pretty and click.get_current_context().params.get("max_bytes") is None:
        warn_if_long(len(output.encode()))
    move_cursors(session)


def show_unread(session: Session, unread: Unread) -> None:
    """Show the messages that stopped a conditional send, and mark them read for the next try."""
    note(f"hubbub: {unread.message}")
    error = {"error": unread.code, "message": unread.message}
    show_result(session, page_result(session, unread.page, DEFAULT_MAX_BYTES, error=error))


def _render(result: Mapping[str, Any], with_channel: bool) -> str:
    remarks = [describe_gap(gap) for gap in result.get("gaps", ())]
    if "warning" in result:
        remarks.append(result["warning"])
    if not result["messages"]:
        remarks.append("timed out" if result.get("timed_out") else "no new messages")
    if result["remaining"]:
        remarks.append(f"up to {result['remaining']} more to read")
    conversation = render_messages(result["messages"], with_channel=with_channel)
    return conversation + "".join(map(render_remark, remarks))
