"""Edits TOML in place with tomlkit, which keeps comments, order and spacing."""

import tomllib
from difflib import SequenceMatcher
from functools import reduce
from itertools import takewhile
from operator import getitem
from typing import Any

import tomlkit

from hubbub.apps.setup.json_edits import Keys


class TomlDocument:
    """Raises ValueError, naming the line, if the text is not TOML."""

    def __init__(self, text: str) -> None:
        tomllib.loads(text)  # tomlkit names no line for some mistakes, such as a repeated key
        # tomlkit ends the lines that it adds with LF, so it is given a text that does the same.
        self._newline = "\r\n" if 0 < text.count("\n") == text.count("\r\n") else "\n"
        self._text = text.replace(self._newline, "\n")
        self._ending = self._text[len(self._text.rstrip()) :] if text else "\n"

    def text(self) -> str:
        # The file ends as it did, so the blank line before a last table leaves with that table.
        text = self._text.rstrip()
        return (text and text + self._ending).replace("\n", self._newline)

    def data(self) -> Any:
        return tomllib.loads(self._text)

    def put(self, keys: Keys, value: Any) -> None:
        """Replace the value at `keys`, or add it."""
        if isinstance(value, dict) and self._append_table(keys, value):
            return
        document, holder = self._parse(keys[:-1])
        if isinstance(keys[-1], int):
            holder.insert(keys[-1], value)
        else:
            holder[keys[-1]] = value
        self._text = _lift_above_comments(self._text, document.as_string())

    def delete(self, keys: Keys) -> None:
        document, holder = self._parse(keys[:-1])
        del holder[keys[-1]]
        self._text = _restore_comments(self._text, document.as_string())

    def _append_table(self, keys: Keys, table: dict[str, Any]) -> bool:
        """Put a new table at the end, where it parts no comment from its subject, if TOML lets."""
        for key in reversed(keys):
            table = {str(key): table}
        text = "\n\n".join(filter(None, [self._text.rstrip(), tomlkit.dumps(table)]))
        try:
            tomllib.loads(text)
        except tomllib.TOMLDecodeError:  # its parent is an inline table
            return False
        self._text = text
        return True

    def _parse(self, keys: Keys) -> tuple[tomlkit.TOMLDocument, Any]:
        document = tomlkit.parse(self._text)
        root: Any = document
        return document, reduce(getitem, keys, root)


def _lift_above_comments(before: str, after: str) -> str:
    """tomlkit adds a key below the comments that end a table, which belong to the next table."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    for change, _, _, start, end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if change == "insert" and end < len(new):
            comments = _last_comments(new[:start])
            new[start - len(comments) : end] = new[start:end] + comments
    return "".join(new)


def _restore_comments(before: str, after: str) -> str:
    """tomlkit deletes with a table the comments below it, which belong to whatever comes next."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    lines = []
    changes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    for change, old_start, old_end, new_start, new_end in changes:
        lines += new[new_start:new_end]
        if change == "delete":
            lines.append("".join(_last_comments(old[old_start:old_end])).lstrip("\n"))
    return "".join(lines)


def _last_comments(lines: list[str]) -> list[str]:
    """The comments and blank lines with which `lines` ends."""
    return list(takewhile(lambda line: line.strip()[:1] in ("", "#"), reversed(lines)))[::-1]
