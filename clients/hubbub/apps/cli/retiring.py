"""`archive`, `unarchive`, `close` and `reset`."""

import click

from hubbub.apps.cli.common import connect, examples, identity_option
from hubbub.apps.cli.output import succeed
from hubbub.steps import run
from hubbub.verbs import channels

_purge_option = click.option("--purge", is_flag=True, help="Delete the log now; keep no snapshot.")


@click.command(epilog=examples("hubbub archive advice"))
@click.argument("channel")
@identity_option
def archive(channel: str, alias: str | None) -> None:
    """Make a channel read-only, keeping its history."""
    succeed(run(channels.archive(connect(alias), channel)))


@click.command(epilog=examples("hubbub unarchive advice"))
@click.argument("channel")
@identity_option
def unarchive(channel: str, alias: str | None) -> None:
    """Make an archived channel writable again."""
    succeed(run(channels.unarchive(connect(alias), channel)))


@click.command(epilog=examples("hubbub close advice"))
@click.argument("channel")
@identity_option
@_purge_option
def close(channel: str, alias: str | None, purge: bool) -> None:
    """Remove a channel.

    Its log is kept for seven days at the path given as "snapshot", which `import` reads.
    """
    succeed(run(channels.close_channel(connect(alias), channel, purge=purge)))


@click.command(epilog=examples("hubbub reset advice"))
@click.argument("channel")
@identity_option
@click.option("--force", is_flag=True, help="Even if someone is connected.")
@_purge_option
def reset(channel: str, alias: str | None, force: bool, purge: bool) -> None:
    """Empty a channel.

    Ids go on rising. The old log is kept for seven days at the path given as "snapshot".
    """
    succeed(run(channels.reset(connect(alias), channel, force=force, purge=purge)))
