"""The entry point that installed `hubbub` scripts call. The command is in `hubbub.apps.cli`."""

from hubbub.apps.cli import main

__all__ = ["main"]
