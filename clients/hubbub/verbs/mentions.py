"""Finds the `@name`s in a text, as a reader of Markdown would see them."""

import re

from hubbub.errors import Refused
from hubbub.wire import MAX_ADDRESSEES
from hubbub.wire.names import alias_key

_CODE = re.compile(
    r"""
      ^[ \t>]*+ (?P<fence> `{3,}+ (?=[^`\n]*+$) | ~{3,}+ )  # a fenced block, closed or not
          (?s:.*?) (?: ^[ \t>]*+ (?P=fence) | \Z )
    | ^(?: [ ]{4} | \t ) [ \t]*+ (?! [-*+][ ] | \d+[.)][ ] ) .*  # indented, and no list item
    | (?<!`) (?P<ticks> `{1,3}+ ) (?!`) .{1,500}? (?<!`) (?P=ticks) (?!`)  # a span
    """,
    re.MULTILINE | re.VERBOSE,
)
# A name runs to the next space or punctuation mark: \w would stop at a combining mark. What comes
# before and after rules out e-mail addresses, URLs, calls, and package scopes such as @types/node.
_MENTION = re.compile(
    r"(?<![\w.+@/\\-])@(?=\w)"
    r"([^\s!-,/:-@\[-^`{-~«»¿¡\u060c\u061f\u2010-\u206f\u3000-\u303f\uff01-\uff20]++)(?![(@]|/\w)"
)


def find_mentions(text: str) -> list[str]:
    """Each name once, in order of appearance."""
    found: dict[str, str] = {}
    for match in _MENTION.finditer(_CODE.sub(" ", text)):
        name = match[1].rstrip(".-")
        try:
            found.setdefault(alias_key(name), name)
        except Refused:
            continue  # nobody can have that alias
        if len(found) == MAX_ADDRESSEES:
            break
    return list(found.values())
