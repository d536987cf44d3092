"""`help` and `completion`."""

import click

from hubbub.apps.cli.common import examples
from hubbub.apps.cli.output import write


def _verbs_starting(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    root = context.find_root()
    assert isinstance(root.command, click.Group)
    return [verb for verb in root.command.list_commands(root) if verb.startswith(start)]


@click.command("help", epilog=examples("hubbub help send"))
@click.argument("verb", required=False, shell_complete=_verbs_starting)
@click.pass_context
def show_help(context: click.Context, verb: str | None) -> None:
    """List the verbs, or explain one."""
    context = context.find_root()
    if verb is not None:
        assert isinstance(context.command, click.Group)
        _, command, _ = context.command.resolve_command(context, [verb])
        assert command is not None
        context = click.Context(command, context, verb)
    write(context.get_help() + "\n")


@click.command(
    epilog=examples(
        'eval "$(hubbub completion bash)"',
        "hubbub completion fish > ~/.config/fish/completions/hubbub.fish",
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes verbs, flags and channel names."""
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    write(script(context.find_root().command, {}, "hubbub", "_HUBBUB_COMPLETE").source() + "\n")
