"""`wait`, `pull` and `read`."""

from typing import Any

import click

from hubbub.apps.cli.common import alias_option, connect, examples, pretty_option, run_while_read
from hubbub.apps.cli.output import escape_controls, succeed, write
from hubbub.apps.cli.pages import page_options, plan_read, show_result
from hubbub.apps.cli.pretty import render_message, utc_time
from hubbub.apps.cli.values import ID, SECONDS
from hubbub.apps.output_limit import page_result
from hubbub.core.cursors import Since
from hubbub.steps import run
from hubbub.verbs import read as reading
from hubbub.verbs import wait as waiting


@click.command(
    epilog=examples(
        "hubbub wait advice --as tycho",
        "hubbub wait advice builds --as tycho --for-me --timeout inf",
    )
)
@click.argument("channels", nargs=-1, required=True, metavar="CHANNEL...")
@alias_option
@click.option(
    "--timeout", type=SECONDS, default=30, help="0 polls, and inf has no end. Default: 30."
)
@click.option("--for-me", is_flag=True, help="Wait until a message is meant for you.")
@page_options
@click.option("--human", is_flag=True, help="Appear in `who` as the human.")
@pretty_option
def wait(
    channels: tuple[str, ...],
    alias: str | None,
    since: Since | None,
    max_bytes: int | None,
    pretty: bool,
    **options: Any,
) -> None:
    """Print new messages, blocking until there is one.

    A timeout is a success, with "timed_out": true. While it waits you appear in `who`.
    """
    session = connect(alias, human=options["human"])
    since, max_bytes = plan_read(session, channels, since, max_bytes)
    page = run_while_read(
        waiting.wait(session, channels, since=since, max_bytes=max_bytes, **options)
    )
    show_result(session, page_result(session, page, max_bytes, waited=True), pretty=pretty)


@click.command(
    epilog=examples("hubbub pull advice --as tycho", "hubbub pull advice --since 0 --pretty")
)
@click.argument("channels", nargs=-1, required=True, metavar="CHANNEL...")
@alias_option
@page_options
@pretty_option
def pull(
    channels: tuple[str, ...],
    alias: str | None,
    since: Since | None,
    max_bytes: int | None,
    pretty: bool,
    **options: Any,
) -> None:
    """Print new messages without blocking.

    You do not appear in `who`. With --since, your own messages are shown too.
    """
    session = connect(alias)
    since, max_bytes = plan_read(session, channels, since, max_bytes)
    page = run(reading.pull(session, channels, since=since, max_bytes=max_bytes, **options))
    show_result(session, page_result(session, page, max_bytes), pretty=pretty)


@click.command(epilog=examples("hubbub read advice 8 --text"))
@click.argument("channel")
@click.argument("message_id", type=ID, metavar="ID")
@alias_option
@click.option("--text", is_flag=True, help="Print a header line and the text, not JSON.")
@pretty_option
def read(channel: str, message_id: int, alias: str | None, text: bool, pretty: bool) -> None:
    """Print one message, whole."""
    message = run(reading.read(connect(alias), channel, message_id))
    if text:
        write(
            escape_controls(
                f"[{message.id}] {message.sender} · {utc_time(message.ts)}\n{message.text}"
            )
            + "\n"
        )
    elif pretty:
        write(render_message(message.to_dict()))
    else:
        succeed({"message": message.to_dict()})
