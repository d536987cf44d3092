"""`alias`."""

import click

from hubbub.apps.cli.common import examples
from hubbub.apps.cli.output import succeed
from hubbub.config import save_alias, saved_alias
from hubbub.home import Home


@click.command(epilog=examples("hubbub alias cole"))
@click.argument("name", required=False)
def alias(name: str | None) -> None:
    """Show or save the human's name.

    The watch page and --human use it. Agents never get it: they pass --as.
    """
    home = Home()
    if name is not None:
        save_alias(home, name)
    succeed({"alias": saved_alias(home)})
