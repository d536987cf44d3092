"""Completes channel names. They come from the home's folders, so no broker is needed."""

import os

import click
from click.shell_completion import CompletionItem
from click.types import StringParamType

from hubbub.home import Home
from hubbub.wire.names import is_stored_name


class _Channel(StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        try:
            names = [] if os.environ.get("HUBBUB_URL") else os.listdir(Home().file("channels"))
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
