"""YAML values that know their line, for errors that can point at it.

A scalar is the text that was written, so the ids `01`, `1.10` and `no` stay as they are.
"""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import Any

import yaml

from hubbub.apps.pipeline.model import Location
from hubbub.errors import Refused

_STANDARD_TAG = "tag:yaml.org,2002:"
_NULL, _MERGE = _STANDARD_TAG + "null", _STANDARD_TAG + "merge"


class _Loader(yaml.SafeLoader):
    """Keeps what PyYAML would drop without a trace: the tag `!`, and the `#12` of `Fix #12`."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.cut_lines: list[int] = []

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        written = self.peek_event().tag  # type: ignore[no-untyped-call]
        node = super().compose_scalar_node(anchor)
        node.tag = written or node.tag
        return node

    def scan_plain(self) -> Any:
        token: Any = super().scan_plain()
        # A comment that is meant as one has a space after its `#`, or more than one before.
        is_adjacent = (self.line, self.column) == (token.end_mark.line, token.end_mark.column + 1)
        if is_adjacent and re.fullmatch(r"#\w", self.prefix(2)):
            self.cut_lines.append(self.line + 1)
        return token


class Node:
    """One value of a YAML file. Each method reads it as one type, or raises with its line."""

    def __init__(self, node: yaml.Node, file: str, label: str, key_line: int | None = None) -> None:
        self._node = node
        self.label = label  # how errors name this value
        self.location = Location(file, key_line or node.start_mark.line + 1)

    @property
    def is_text(self) -> bool:
        return isinstance(self._node, yaml.ScalarNode)

    @property
    def is_map(self) -> bool:
        return isinstance(self._node, yaml.MappingNode)

    def error(self, problem: str) -> Refused:
        return self.location.error(f"{self.label} {problem}")

    def _refuse_tag(self) -> None:
        if not (tag := self._node.tag).startswith(_STANDARD_TAG):
            raise self.error(
                f"starts with `{tag}`, which YAML takes for a tag and drops; "
                "put quotes around the whole value"
            )

    def text(self) -> str:
        self._refuse_tag()
        if not self.is_text:
            if getattr(self._node, "flow_style", False):
                raise self.error("must be text; put quotes around a value that starts with { or [")
            raise self.error("must be text")
        try:
            # JSON spells a character beyond U+FFFF as two escapes, which YAML leaves apart.
            return str(self._node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self.error("has a \\u escape that is not a character") from None

    def name(self) -> str:
        name = self.text().strip()
        if not name or not name.isprintable():
            raise self.error(f"must be a name on one line, not {name!r}")
        return name

    def choice(self, options: Collection[str]) -> str:
        """One of the options, in whatever case it is written."""
        if (word := self.text().strip().lower()) not in options:
            raise self.error(f"{self.text()!r} is unknown; use {', '.join(options)}")
        return word

    def items(self, label: str | None = None) -> list["Node"]:
        """A single value counts as a list of one."""
        is_list = isinstance(self._node, yaml.SequenceNode)
        if is_list:
            self._refuse_tag()
        nodes = self._node.value if is_list else [self._node]
        return [Node(node, self.location.file, label or self.label) for node in nodes]

    def fields(self, *, keep_empty: bool = False) -> dict[str, "Node"]:
        """The keys that have a value, or all of them."""
        found = self._pairs(depth=0)
        return {
            key: value for key, value in found.items() if keep_empty or value._node.tag != _NULL
        }

    def unknown_keys(self, known: Collection[str]) -> Iterator[tuple[Location, str]]:
        """The place of each key that is not known, even if it has no value, and a complaint."""
        for key, value in self._pairs(depth=0).items():
            if key not in known:
                hint = suggestion(key, known) or f"; it takes {', '.join(known)}"
                problem = f"has the key {key!r}, which Hubbub does not implement{hint}"
                yield value.location, f"{self.label} {problem}"

    def _pairs(self, depth: int) -> dict[str, "Node"]:
        self._refuse_tag()
        if not self.is_map:
            raise self.error("must be a map of `key: value` lines")
        if depth > 16:
            raise self.error("merges itself with `<<`")
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key_node, value_node in self._node.value:
            key = Node(key_node, self.location.file, "a key").text()
            value = Node(value_node, self.location.file, key, key_node.start_mark.line + 1)
            if key_node.tag == _MERGE:
                for base in value.items():
                    merged = base._pairs(depth + 1) | merged
            elif key in own:
                raise value.error(f"is given twice, here and on line {own[key].location.line}")
            else:
                own[key] = value
        return merged | own


def parse(content: bytes, file: str) -> Node:
    """Return the file's one document."""
    try:
        loader, documents = _Loader(content), []
        while loader.check_node():
            documents.append(loader.get_node())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, [error.context, error.problem]))
        # Text copied from a web page has these, and they look like spaces.
        if (position := content.find("\xa0".encode())) >= 0:
            cause += f"; line {_line_at(content, position)} has a no-break space (U+00A0)"
        raise Location(file, line).error(f"this is not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = _line_at(content, error.position)
        raise Location(file, line).error(f"{error.reason}; save the file as UTF-8 text") from None
    except RecursionError:
        raise Location(file, 1).error("the YAML is nested too deeply") from None
    nodes = [Node(each, file, "the pipeline") for each in documents if each and each.tag != _NULL]
    if not nodes:
        raise Location(file, 1).error("the file is empty; a pipeline needs `steps`")
    if len(nodes) > 1:
        raise nodes[1].location.error(
            "a second YAML document starts here; a file holds one pipeline"
        )
    if loader.cut_lines:
        raise Location(file, loader.cut_lines[0]).error(
            "YAML drops ` #` and what follows; put quotes around the value, "
            "or a space after the `#` of a comment"
        )
    return nodes[0]


def _line_at(content: bytes, position: int) -> int:
    return content.count(b"\n", 0, position) + 1


def suggestion(word: str, known: Collection[str]) -> str:
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spellings, n=1, cutoff=0.7)
    return f"; did you mean {spellings[close[0]]!r}?" if close else ""
