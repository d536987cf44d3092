"""A message on its way into a channel, and when two count as the same."""

import json
from typing import Any, NamedTuple

from hubbub.errors import Refused
from hubbub.jsontext import to_json
from hubbub.message import Message
from hubbub.verbs.transfer.forms import in_usual_forms
from hubbub.wire.fields import Extra


class Record(NamedTuple):
    """A message in the form that the broker's `import` verb takes."""

    id: int
    ts: int
    sender: str
    text: str
    extra: Extra | None

    @classmethod
    def of(cls, message: Message) -> "Record":
        return cls(message.id, message.ts, message.sender, message.text, message.extra)

    def is_same(self, other: "Record") -> bool:
        """Whether both are alike as JSON, since version 0.1 exported bytes as text, NaN as null."""
        if self == other:
            return True
        only_extras_differ = self._replace(extra=other.extra) == other
        return only_extras_differ and self._exported() == other._exported()

    def _exported(self) -> Any:
        return in_usual_forms(json.loads(to_json({"kind": "message"} | (self.extra or {}))))


class Entry(NamedTuple):
    """A record, the channel that it is for, and where it was read."""

    channel: str
    record: Record
    path: str
    line: int  # 0 in a snapshot, which has no lines


def refusal_at(path: str, line: int, code: str, cause: str) -> Refused:
    """The error for a bad place in the input, found before anything was stored."""
    where = f"{path}, line {line}" if line else path
    return Refused(code, f"{where}: {cause}. Nothing was imported", path=path, line=line or None)
