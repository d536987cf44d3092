"""The table of verbs, and the one place where a failure becomes output and an exit status."""

import contextlib
from importlib import import_module

import click

from hubbub.cli.output import BAD_USAGE, FAILURE, INTERRUPTED, note, write
from hubbub.errors import HubbubError
from hubbub.jsontext import to_json
from hubbub.version import VERSION

# For each module of `hubbub.cli`, the verbs that it defines, as click commands of the same names.
MODULES = {
    "sending": ("send", "done"),
    "receiving": ("wait", "pull", "read"),
    "tail": ("tail",),
    "listen": ("listen",),
    "channels": ("open", "list", "who", "topic", "announce"),
    "retiring": ("archive", "unarchive", "close", "reset"),
    "alias": ("alias",),
    "grep": ("grep",),
    "transfer": ("export", "import"),
    "context": ("context",),
    "run": ("run",),
    "ask": ("ask",),
    "queues": ("claim", "ack", "nack", "extend", "jobs"),
    "watch": ("watch",),
    "mcp": ("mcp",),
    "skill": ("skill",),
    "daemon": ("start", "stop", "restart", "serve", "info"),
    "doctor": ("doctor",),
    "stats": ("stats",),
    "remote": ("invite", "revoke", "share"),
    "demo": ("demo",),
    "help": ("help", "completion"),
}
_MODULE_OF = {verb: module for module, verbs in MODULES.items() for verb in verbs}
# These print text or JSON Lines, where a line about a failure would pass for content.
_STREAMS = {"tail", "listen", "export", "context", "run", "mcp", "skill", "serve", "demo"}


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_OF:
            return None
        defined = vars(import_module(f"hubbub.cli.{_MODULE_OF[cmd_name]}")).values()
        return next(x for x in defined if isinstance(x, click.Command) and x.name == cmd_name)


@click.group(cls=_Verbs)
@click.version_option(VERSION, message="hubbub %(version)s")
def hubbub() -> None:
    """A message broker for agents. It starts by itself and keeps every message."""


def _prints_one_json_line(arguments: list[str]) -> bool:
    verb = arguments[0] if arguments else ""
    if verb not in _MODULE_OF or _MODULE_OF[verb] == "help" or "--pretty" in arguments:
        return False
    if verb == "read":
        return "--text" not in arguments
    return verb not in _STREAMS or "--json" in arguments


def invoke(arguments: list[str]) -> int:
    """Run a command line and return its exit status."""
    try:
        return int(hubbub.main(arguments, "hubbub", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        note(error.format_message())
        return BAD_USAGE
    except click.UsageError as error:
        verb = error.ctx.command_path if error.ctx else "hubbub"
        status, code, message = BAD_USAGE, "usage", f"{error.format_message()} See `{verb} --help`."
    except HubbubError as error:
        status, code, message = FAILURE, error.code, error.message
    except OSError as error:
        status, code, message = FAILURE, "io", f"{error.filename or 'I/O'}: {error.strerror}"
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    note(f"hubbub: {message}")
    if _prints_one_json_line(arguments):
        with contextlib.suppress(HubbubError):
            write(to_json({"ok": False, "error": code, "message": message}) + "\n")
    return status
