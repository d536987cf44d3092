"""`ask`."""

from typing import Any

import click

from hubbub.apps.cli.body import body_options, read_body
from hubbub.apps.cli.common import TextCommand, alias_option, connect, examples
from hubbub.apps.cli.output import note, succeed
from hubbub.apps.cli.values import ID, JSON, NAMES, SECONDS
from hubbub.results import Receipt
from hubbub.steps import run
from hubbub.verbs.ask import converse


@click.command(
    cls=TextCommand,
    epilog=examples(
        'hubbub ask advice --as ada --to tycho "ship it?"',
        "hubbub ask advice --as ada --resume 8",
    ),
)
@click.argument("channel")
@click.argument("words", nargs=-1, metavar="[TEXT]...")
@alias_option
@body_options
@click.option("--to", type=NAMES, multiple=True, help="Who may answer.")
@click.option("--data", type=JSON, help="A value to carry beside the text.")
@click.option("--timeout", type=SECONDS, default=30, show_default=True, help="How long to wait.")
@click.option("--resume", type=ID, help="Wait again for the reply to this question of yours.")
def ask(
    channel: str,
    words: tuple[str, ...],
    alias: str | None,
    text: str | None,
    stdin: bool,
    body_file: str | None,
    to: tuple[list[str], ...],
    data: Any,
    timeout: float,
    resume: int | None,
) -> None:
    """Send a question and wait for the reply to it.

    A reply is a message from an addressee, sent with --in-reply-to. If someone asks you something
    meanwhile, that comes back as `question`: answer it, then go on with --resume.
    """
    if resume is None and not to:
        raise click.UsageError("Missing option '--to': who is to answer?")
    if resume is not None and (words or text or stdin or body_file or to or data is not None):
        raise click.UsageError("--resume asks nothing new, so it takes no text, --to or --data.")
    session = connect(alias)
    session.require_alias()
    if resume is None:
        text = read_body(words, text, stdin, body_file, allow_empty=data is not None)
    steps = converse(
        session,
        channel,
        text if resume is None else None,
        to=[name for names in to for name in names],
        data=data,
        timeout=timeout,
        resume=resume,
        on_sent=_confirm,
    )
    succeed(run(steps).to_dict())


def _confirm(receipt: Receipt) -> None:
    """Print the question's id before waiting, so that an `ask` that is killed can be resumed."""
    note(f"# → {receipt.channel} · {receipt.recipients} recipient(s) · --resume {receipt.id}")
