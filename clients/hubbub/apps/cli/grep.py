"""`grep`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from hubbub.apps.cli.common import TextCommand, connect, examples, pretty_option
from hubbub.apps.cli.listings import listing_option, warn_if_long
from hubbub.apps.cli.output import succeed, write
from hubbub.apps.cli.pages import show_result
from hubbub.apps.cli.pretty import render_messages, render_remark
from hubbub.apps.cli.values import COUNT, START
from hubbub.apps.output_limit import json_bytes, page_result
from hubbub.core.cursors import Start
from hubbub.core.log import fetch
from hubbub.core.session import Session
from hubbub.errors import HubbubError
from hubbub.jsontext import to_json
from hubbub.message import Message
from hubbub.results import Page
from hubbub.steps import Steps, run
from hubbub.verbs.grep import make_filter, search
from hubbub.wire.names import channel_name


@click.command(
    cls=TextCommand,
    epilog=examples(
        "hubbub grep advice 'migrations?'",
        "hubbub grep advice 'db/*.sql' --literal --from impl --last 5",
    ),
)
@click.argument("channel")
@click.argument("pattern")
@click.option("--literal", is_flag=True, help="PATTERN is plain text, not a regular expression.")
@click.option("--from", "sender", metavar="NAME", help="Only what this alias wrote.")
@click.option("--last", type=COUNT, metavar="K", help="Only the newest K matches.")
@click.option("--since", type=START, help="Only matches after this id, or of an age such as 10m.")
@listing_option
@pretty_option
def grep(
    channel: str,
    pattern: str,
    literal: bool,
    sender: str | None,
    last: int | None,
    since: Start | None,
    max_bytes: int | None,
    pretty: bool,
) -> None:
    """Search the text of a channel's messages.

    PATTERN is a Python regular expression, and case is ignored. Matches are printed whole, oldest
    first. No cursor moves, and no channel is created. With --max-bytes, go on with --since and the
    `cursor` that is printed.
    """
    select = make_filter(pattern, literal=literal, sender=sender)
    session = connect()
    after = 0 if since is None else run(fetch(session, channel, since, limit=1)).since
    find = partial(search, session, channel, select, last=last, since=after)
    if max_bytes is not None:
        page = _first_matches(session, channel, after, find, max_bytes)
        show_result(session, page_result(session, page, max_bytes), pretty=pretty)
        return
    found = size = 0

    def deliver(messages: list[Message]) -> None:
        nonlocal found, size
        if messages:
            write(output := render([message.to_dict() for message in messages], found == 0))
            found, size = found + len(messages), size + len(output.encode())

    render = _as_text if pretty else _as_part_of_json_line
    try:
        run(find(deliver))
    except HubbubError as error:
        if found and error.code != "output":
            write("\n")  # end the unfinished line, so that the error gets a line of its own
        raise
    # If nothing matched, the channel may be missing. A read then warns, and suggests a name.
    warning = None if found else run(fetch(session, channel, "now")).warning
    if pretty:
        write("" if found else render_remark(warning or "no message matches"))
    elif found:
        write("]}\n")
        warn_if_long(size)
    else:
        succeed({"messages": [], "warning": warning} if warning else {"messages": []})


def _first_matches(
    session: Session, channel: str, since: int, find: Callable[..., Steps[None]], max_bytes: int
) -> Page:
    """Keep matches until they have more than `max_bytes`, and only count the others."""
    page = Page([], {}, 0, [])
    room = max_bytes

    def deliver(messages: list[Message]) -> None:
        nonlocal room
        for message in messages:
            if room < 0:
                page.remaining += 1
            else:
                page.messages.append(message)
                room -= json_bytes(message.to_dict())

    run(find(deliver))
    page.cursors[channel_name(channel)] = page.messages[-1].id if page.messages else since
    if not page.messages:
        page.warning = run(fetch(session, channel, "now")).warning
    return page


def _as_text(messages: list[dict[str, Any]], is_first: bool) -> str:
    return render_messages(messages)


def _as_part_of_json_line(messages: list[dict[str, Any]], is_first: bool) -> str:
    """Matches are printed as they are found, so that a large result is never held in memory."""
    return ('{"ok":true,"messages":[' if is_first else ",") + to_json(messages)[1:-1]
