"""`hook`. This gives its help. A runtime's call is handled before click is imported."""

import click

from hubbub.apps.cli.common import examples
from hubbub.apps.hooks import RUNTIMES
from hubbub.apps.hooks.hook import handle_event


@click.command(epilog=examples("hubbub hook claude < event.json"))
@click.argument("runtime", type=click.Choice(RUNTIMES))
def hook(runtime: str) -> int:
    """Tell an agent of new messages, from its runtime's hooks.

    The runtime calls this with an event on stdin. `hubbub setup` installs it.
    """
    return handle_event(runtime)
