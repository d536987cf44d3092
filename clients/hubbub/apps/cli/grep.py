"""`grep`."""

from typing import Any

import click

from hubbub.apps.cli.common import TextCommand, connect, examples, pretty_option
from hubbub.apps.cli.output import succeed, write
from hubbub.apps.cli.pretty import render_messages, render_remark
from hubbub.apps.cli.values import COUNT
from hubbub.core.log import fetch
from hubbub.errors import HubbubError
from hubbub.jsontext import to_json
from hubbub.message import Message
from hubbub.steps import run
from hubbub.verbs.grep import make_filter, search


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
@pretty_option
def grep(
    channel: str, pattern: str, literal: bool, sender: str | None, last: int | None, pretty: bool
) -> None:
    """Search the text of a channel's messages.

    PATTERN is a Python regular expression, and case is ignored. Matches are printed whole, oldest
    first. No cursor moves, and no channel is created.
    """
    select = make_filter(pattern, literal=literal, sender=sender)
    session = connect()
    found = 0

    def deliver(messages: list[Message]) -> None:
        nonlocal found
        if messages:
            write(render([message.to_dict() for message in messages], found == 0))
            found += len(messages)

    render = _as_text if pretty else _as_part_of_json_line
    try:
        run(search(session, channel, select, deliver, last=last))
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
    else:
        succeed({"messages": [], "warning": warning} if warning else {"messages": []})


def _as_text(messages: list[dict[str, Any]], is_first: bool) -> str:
    return render_messages(messages)


def _as_part_of_json_line(messages: list[dict[str, Any]], is_first: bool) -> str:
    """Matches are printed as they are found, so that a large result is never held in memory."""
    return ('{"ok":true,"messages":[' if is_first else ",") + to_json(messages)[1:-1]
