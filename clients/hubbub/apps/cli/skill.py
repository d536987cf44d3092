"""`skill`."""

import click

from hubbub.apps.cli.common import examples
from hubbub.apps.cli.output import write


@click.command(epilog=examples("hubbub skill > SKILL.md"))
def skill() -> None:
    """Print a short guide for agents, as a SKILL.md.

    `hubbub setup` installs it in the runtimes that it knows.
    """
    from importlib.resources import files

    write(files("hubbub").joinpath("SKILL.md").read_text(encoding="utf-8"))
