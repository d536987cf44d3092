"""An inbox file, in Threadline's format. Each entry is

    ---
    **[#5] from ada — DONE** _(2026-01-02T03:04:05.678Z)_
    a line for each rare field, such as `to: tycho`

    the text

`**[#` starts a header and occurs nowhere else: in what others wrote, it becomes `**\\[#`.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hubbub.apps.cli.output import escape_controls
from hubbub.apps.cli.pretty import utc_time
from hubbub.errors import HubbubError
from hubbub.jsontext import to_json

_LONGEST_NAME_BYTES = 200


def render_entry(message: Mapping[str, Any]) -> str:
    """Takes what `Message.to_dict` gives."""
    sender = message["from"].replace("*", "\\*").replace("—", "\\—")
    if message.get("done"):
        sender += " — DONE"
    details = {
        "kind": None if message["kind"] == "message" else message["kind"],
        "human": "yes" if message.get("human") else None,
        "to": ", ".join(message.get("to", ())),
        "in reply to": f"#{message['in_reply_to']}" if "in_reply_to" in message else None,
        "ask": f"answer with --in-reply-to {message['id']}" if message.get("ask") else None,
        "summary": message.get("summary"),
        "data": to_json(message["data"]) if "data" in message else None,
        "truncated": message.get("truncation_hint"),
    }
    lines = [f"{name}: {value}".replace("\n", " ") for name, value in details.items() if value]
    rest = escape_controls("\n".join([*lines, "", message["text"]])).replace("**[#", "**\\[#")
    return f"\n---\n**[#{message['id']}] from {sender}** _({utc_time(message['ts'])})_\n{rest}\n"


def inbox_name(alias: str) -> str:
    """A plain file name whatever the alias, and a different one for each."""
    name = re.sub(r"[%/\\]", lambda found: f"%{ord(found[0]):02X}", alias)
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        name = f"{name[:40]}%{hashlib.sha256(alias.encode()).hexdigest()[:16]}"
    return f"inbox.{name}.md"


class Inbox:
    """One alias's inbox file, to which one `listen` command appends."""

    def __init__(self, folder: str, alias: str) -> None:
        """Fails now, and not after a long wait, if the inbox cannot be written."""
        self.path = os.path.abspath(os.path.join(folder, inbox_name(alias)))
        with self._explaining():
            os.makedirs(folder, exist_ok=True)
        if not os.access(self.path if os.path.exists(self.path) else folder, os.W_OK):
            raise self._error("Permission denied")

    @contextlib.contextmanager
    def appending(self, text: str) -> Iterator[None]:
        """Append the text. If the block fails, remove it, since its messages are still unread."""
        size = None
        try:
            with self._explaining(), open(self.path, "ab", opener=_open_private) as file:
                size = file.tell()
                file.write(text.encode())
            yield
        except BaseException:
            if size is not None:
                with contextlib.suppress(OSError):
                    os.truncate(self.path, size)
            raise

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._error(error.strerror) from None

    def _error(self, cause: str | None) -> HubbubError:
        return HubbubError(
            "output", f"cannot write {self.path}: {cause}; choose another folder with --inbox"
        )


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
