"""`hook`. The usual call does not come through here, but through a short way in `main`."""

import click

from hubbub.apps.cli.common import examples
from hubbub.apps.hooks import RUNTIMES
from hubbub.apps.hooks import hook as hooking


@click.command(epilog=examples("hubbub hook claude < event.json"))
@click.argument("runtime", type=click.Choice(RUNTIMES))
def hook(runtime: str) -> int:
    """Tell an agent of new messages, from its runtime's hooks.

    The runtime calls this with an event on stdin. `hubbub setup` installs it.
    """
    return hooking.main(runtime)
