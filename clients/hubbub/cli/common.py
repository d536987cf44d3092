"""What most verbs share: who is speaking, the way to the broker, and free text among flags."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from hubbub.core.session import Session
from hubbub.transport.dialer import choose_dialer

Callback = TypeVar("Callback", bound=Callable[..., Any])


def identity_option(callback: Callback) -> Callback:
    return click.option(
        "--as",
        "--from",
        "alias",
        metavar="NAME",
        help="Who you are. Default: HUBBUB_FROM, else GRAPEVINE_FROM.",
    )(callback)


def identity(alias: str | None) -> str | None:
    if alias is not None:
        return alias
    return os.environ.get("HUBBUB_FROM") or os.environ.get("GRAPEVINE_FROM") or None


def connect(alias: str | None = None, *, autostart: bool = True) -> Session:
    """A session for `hubbub.steps.run`. It connects on first use."""
    return Session(choose_dialer(None, None, None, autostart=autostart), identity(alias))


class TextCommand(click.Command):
    """A verb whose arguments are free text: "- a bullet" is text, and `--typo` is an error."""

    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        literal = args[args.index("--") + 1 :] if "--" in args else []
        rest = super().parse_args(ctx, args)
        for parameter in self.params:
            if isinstance(parameter, click.Argument) and not ctx.resilient_parsing:
                value = ctx.params.get(parameter.name or "") or ()
                for word in [value] if isinstance(value, str) else value:
                    if word.startswith("-") and word not in literal:
                        self._refuse_if_flag(ctx, word)
        return rest

    def _refuse_if_flag(self, ctx: click.Context, word: str) -> None:
        if flag := re.fullmatch(r"(--?[A-Za-z][\w-]*)(=.*)?", word, re.DOTALL):
            raise click.UsageError(
                f"No such option: {flag[1]}. To send it as text, put `--` before it.", ctx
            )
