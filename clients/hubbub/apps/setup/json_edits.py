"""Edits JSON with comments in place. Every character outside the edited entry stays as it was.

Pygments finds the comments and `json` parses the rest. Both report positions, so an edit is a
splice of the text.
"""

import contextlib
import json
import re
from typing import Any, NamedTuple

from pygments.lexers.data import JsonLexer
from pygments.token import Comment

Keys = tuple[str | int, ...]

_SEPARATORS = re.compile(r"[\s,:]*")
# Strings are matched too, so that a comma inside one is passed over.
_STRING_OR_TRAILING_COMMA = re.compile(r'"(?:\\.|[^"\\])*"|[\[{]\s*,|,(?=\s*[\]}])')
_DECODER = json.JSONDecoder()


class _Entry(NamedTuple):
    """A member of an object or an item of an array, with its positions in the text."""

    key: str | int
    start: int
    value_start: int
    end: int


class JsonDocument:
    """Raises ValueError, naming the line, if the text is not JSON."""

    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indented = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._indent = indented[1] if indented else "  "
        self._load(text)
        if not self._bare.strip():
            gap = self._newline if text and not text.endswith("\n") else ""
            self._load(text + gap + "{}" + self._newline)
        self.data()

    def _load(self, text: str) -> None:
        # `_bare` has spaces for the comments, and `_strict` for trailing commas as well. So a
        # position means the same in all three.
        self._text = self._bare = self._strict = text
        with contextlib.suppress(ValueError):  # plain JSON, which may be large, needs no lexer
            json.loads(text)
            return
        self._bare = _blank_comments(text)
        self._strict = _STRING_OR_TRAILING_COMMA.sub(
            lambda found: " " if found[0] == "," else found[0], self._bare
        )

    def text(self) -> str:
        return self._text

    def data(self) -> Any:
        try:
            return json.loads(self._strict)
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg}: line {error.lineno}, column {error.colno}") from None

    def put(self, keys: Keys, value: Any) -> None:
        """Replace the value at `keys`, or add it at the end of its object or array."""
        opening, entries, closing = self._container(keys[:-1])
        is_inline = self._is_inline(keys[:-1])
        if entry := _find(entries, keys[-1]):
            margin = None if is_inline else self._margin(entry.start)
            self._splice((entry.value_start, entry.end, self._render(value, margin)))
            return
        name = f"{json.dumps(keys[-1])}: " if isinstance(keys[-1], str) else ""
        margin = self._margin(opening) + self._indent
        if entries and "\n" in self._text[opening : entries[-1].start]:
            margin = self._margin(entries[-1].start)
        if is_inline:
            added = (" " if entries else "") + name + self._render(value, None)
        else:
            added = self._newline + margin + name + self._render(value, margin)
        # A comment that follows the last entry stays with that entry.
        end = len(self._text[:closing].rstrip())
        if not entries:
            if not is_inline and "\n" not in self._text[opening:closing]:
                added += self._newline + self._margin(opening)
            self._splice((end, end, added))
        elif self._comma_after(entries[-1]) is not None:
            self._splice((end, end, added + ","))
        else:
            self._splice((entries[-1].end, entries[-1].end, ","), (end, end, added))

    def delete(self, keys: Keys) -> None:
        opening, entries, closing = self._container(keys[:-1])
        entry = _find(entries, keys[-1])
        assert entry is not None
        start, comma = len(self._text[: entry.start].rstrip()), self._comma_after(entry)
        end = entry.end + (comma == entry.end)
        if not (self._text[opening + 1 : start] + self._text[end:closing]).strip():
            self._splice((opening + 1, closing, ""))
            return
        # What follows on the entry's line must not be pulled up, perhaps into a comment.
        if "\n" in self._text[start : entry.start] and self._text[end] not in "\r\n":
            start = entry.start
        cuts = [(start, entry.end, "")]
        if comma is None and len(entries) > 1:
            comma = self._comma_after(entries[-2])
        if comma is not None:
            cuts.append((comma, comma + 1, ""))
        self._splice(*sorted(cuts))

    def _container(self, keys: Keys) -> tuple[int, list[_Entry], int]:
        """The position of the opening bracket at `keys`, the entries, and the closing bracket."""
        opening = self._skip(0)
        if keys:
            holder = _find(self._container(keys[:-1])[1], keys[-1])
            assert holder is not None
            opening = holder.value_start
        entries: list[_Entry] = []
        start = self._skip(opening + 1)
        while self._strict[start] not in "]}":
            key, value_start = len(entries), start
            if self._strict[opening] == "{":
                key, key_end = _DECODER.raw_decode(self._strict, start)
                value_start = self._skip(key_end)
            end = _DECODER.raw_decode(self._strict, value_start)[1]
            entries.append(_Entry(key, start, value_start, end))
            start = self._skip(end)
        return opening, entries, start

    def _is_inline(self, keys: Keys) -> bool:
        """Whether the container at `keys` takes one line. An empty one is like its parent."""
        opening, entries, closing = self._container(keys)
        if "\n" in self._text[opening:closing]:
            return False
        return bool(entries or (keys and self._is_inline(keys[:-1])))

    def _skip(self, position: int) -> int:
        separators = _SEPARATORS.match(self._strict, position)
        assert separators is not None
        return separators.end()

    def _comma_after(self, entry: _Entry) -> int | None:
        position = self._bare.find(",", entry.end, self._skip(entry.end))
        return position if position >= 0 else None

    def _margin(self, position: int) -> str:
        line = self._text[self._text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip())]

    def _render(self, value: Any, margin: str | None) -> str:
        """Without a margin, the value takes one line."""
        if margin is None:
            return json.dumps(value, ensure_ascii=False)
        lines = json.dumps(value, ensure_ascii=False, indent=self._indent)
        return lines.replace("\n", self._newline + margin)

    def _splice(self, *cuts: tuple[int, int, str]) -> None:
        """Each cut is a start, an end and the text to put there. They come in the text's order."""
        text = self._text
        for start, end, replacement in reversed(cuts):
            text = text[:start] + replacement + text[end:]
        self._load(text)


def _find(entries: list[_Entry], key: str | int) -> _Entry | None:
    """Of two members with one name, parsers keep the last."""
    return next((entry for entry in reversed(entries) if entry.key == key), None)


def _blank_comments(text: str) -> str:
    tokens = JsonLexer().get_tokens_unprocessed(text)  # type: ignore[no-untyped-call]
    return "".join(
        re.sub(r"[^\n]", " ", piece) if kind in Comment else piece for _, kind, piece in tokens
    )
