"""The text of a message: from words, `--text`, `--body-file` or standard input."""

import fcntl
import os
import select
import stat
from collections.abc import Sequence

import click

from hubbub.apps.cli.common import LITERAL_WORDS, Callback
from hubbub.apps.cli.output import warn
from hubbub.errors import Refused, bad_request
from hubbub.wire import MAX_MESSAGE_BYTES

# Enough to tell that a body is too large, even after its last newline is dropped.
_MOST_READ = MAX_MESSAGE_BYTES + 3


def body_options(callback: Callback) -> Callback:
    """Adds the parameters `text`, `stdin` and `body_file`."""
    options = [
        click.option("--stdin", is_flag=True, help="Read the text from standard input."),
        click.option("--body-file", type=click.Path(), help="Read the text from a UTF-8 file."),
        click.option("--text", help="The text, as one value."),
    ]
    for option in reversed(options):
        callback = option(callback)
    return callback


def read_body(
    words: Sequence[str],
    text: str | None = None,
    stdin: bool = False,
    body_file: str | None = None,
    *,
    allow_empty: bool = False,
) -> str:
    """Return the text from the one source given, or else from piped input."""
    has_dash = "-" in (text, body_file) or list(words) == ["-"]
    if has_dash and "-" not in click.get_current_context().meta.get(LITERAL_WORDS, ()):
        # A lone dash stands for stdin. It is the text only if nothing is piped.
        only_dashes = (
            text in (None, "-") and body_file in (None, "-") and list(words) in ([], ["-"])
        )
        if only_dashes and (stdin or body_file):
            words, text, stdin, body_file = (), None, True, None
        elif only_dashes:
            return "-" if os.isatty(0) else _read_stdin() or "-"
    sources = {
        "TEXT": bool(words),
        "--text": text is not None,
        "--stdin": stdin,
        "--body-file": body_file is not None,
    }
    if len(given := [name for name, is_given in sources.items() if is_given]) > 1:
        raise click.UsageError(f"Give the text once, not as both {given[0]} and {given[1]}.")
    if given and not stdin and body_file != "/dev/stdin" and _has_piped_input():
        warn(
            f"the piped input was not sent, because {given[0]} gave the text; give one or the other"
        )
    if body_file is not None:
        text = _read_file(body_file)
    elif stdin or not (given or os.isatty(0)):
        text = _read_stdin()
    elif text is None:
        text = " ".join(words)
    if not text and not allow_empty:
        raise click.UsageError("The message is empty. Give TEXT, --body-file or piped input.")
    return text


def _has_piped_input() -> bool:
    """Whether a pipe on stdin has something to read. None of it is taken."""
    if not stat.S_ISFIFO(os.fstat(0).st_mode):
        return False
    import termios  # most sends never need it

    return fcntl.ioctl(0, termios.FIONREAD, bytes(4)) != bytes(4)


def _read_file(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_MOST_READ)
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error) from None
    if len(text) == _MOST_READ:
        raise _too_large(path)
    return text.removesuffix("\n")


def _read_stdin() -> str:
    data = bytearray()
    while True:
        try:
            piece = os.read(0, 1 << 20)
        except BlockingIOError:  # Node.js runtimes hand their children non-blocking pipes
            select.select([0], [], [])
            continue
        if not piece:
            break
        data += piece
        if len(data) >= _MOST_READ:
            raise _too_large("the input")
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise _not_utf8("the input", error) from None
    return text[:-2] if text.endswith("\r\n") else text.removesuffix("\n")


def _not_utf8(source: str, error: UnicodeDecodeError) -> Refused:
    byte = error.object[error.start]
    return bad_request(
        f"{source} is not UTF-8 text (it has the byte {byte:#04x}); convert it first"
    )


def _too_large(source: str) -> Refused:
    return Refused(
        "too_large",
        f"{source} has more than {MAX_MESSAGE_BYTES:,} bytes, the limit for a message; "
        "send the path of a file instead",
    )
