"""`unread`."""

import click

from hubbub.apps.cli.common import alias_option, connect, examples
from hubbub.apps.cli.output import succeed
from hubbub.apps.cli.values import SECONDS
from hubbub.steps import run
from hubbub.verbs import unread as counting


@click.command(
    epilog=examples("hubbub unread --as tycho", "hubbub unread --as tycho --for-me --timeout inf")
)
@alias_option
@click.option("--for-me", is_flag=True, help="Count only the messages that are meant for you.")
@click.option(
    "--timeout", type=SECONDS, default=0, help="Wait this long for one; inf has no end. Default: 0."
)
def unread(alias: str | None, for_me: bool, timeout: float) -> None:
    """Count your unread messages in every channel.

    It covers the channels that you read, write in or are addressed in, and marks nothing as read.
    """
    session = connect(alias, binds=False)
    succeed(run(counting.unread(session, for_me=for_me, timeout=timeout)))
