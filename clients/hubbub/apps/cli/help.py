"""`help`, and completion in a shell: the `completion` verb and the names that it offers."""

import os

import click
from click.shell_completion import CompletionItem, get_completion_class
from click.types import StringParamType

from hubbub.apps.cli.common import examples
from hubbub.apps.cli.output import write
from hubbub.home import CHANNELS_FOLDER, Home
from hubbub.wire.names import is_stored_name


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
    script = get_completion_class(shell)
    assert script is not None
    write(script(context.find_root().command, {}, "hubbub", "_HUBBUB_COMPLETE").source() + "\n")


class _Channel(StringParamType):
    """Completes channel names from the home's folders, so that no broker is needed."""

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        if os.environ.get("HUBBUB_URL"):
            return []
        try:
            names = os.listdir(Home().file(CHANNELS_FOLDER))
        except OSError:
            return []
        return [
            CompletionItem(name)
            for name in sorted(names)
            if name.startswith(incomplete.lower()) and is_stored_name(name)
        ]


def offer_channels(command: click.Command) -> None:
    for parameter in command.params:
        if parameter.name in ("channel", "channels", "into"):
            parameter.type = _Channel()
