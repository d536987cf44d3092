"""The Markdown that the page reads: the usual marks, less those that would alter what agents write.

Agents put paths, globs, sums and diffs in their prose with no backticks, and a person approves what
the page shows. So a character is taken for a mark only where it can hardly be anything else.
"""

import re

from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.parser_inline import RuleFuncInlineType
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

# Only ASCII counts as part of a word here, since some scripts have no spaces between their words.
_JOINED_BEFORE = re.compile(r"(?<=[0-9A-Za-z/\\.)\]])")
_JOINED_AFTER = re.compile(r"[0-9A-Za-z/\\]|\.\w")


class Dialect(MarkdownIt):
    """A parser with no raw HTML, in which a line break is a line break."""

    def __init__(self) -> None:
        super().__init__("js-default", {"html": False, "breaks": True, "linkify": True})
        # In turn these would hide `[1]: https://…`, the backslash in `me\.ssh`, the letters of
        # `&amp;`, and a `-` on a line of its own.
        self.disable(["reference", "escape", "entity", "lheading"])
        self.inline.ruler.at("emphasis", _around_words(rules_inline.emphasis.tokenize))
        self.inline.ruler.at("strikethrough", _around_words(rules_inline.strikethrough.tokenize))
        self.block.ruler.at("blockquote", _quotation, {"alt": ["paragraph", "blockquote", "list"]})
        assert self.linkify is not None
        # Otherwise setup.py and README.md, whose endings are also countries, would be links.
        self.linkify.set({"fuzzy_link": False, "fuzzy_email": False})

    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))

    def normalizeLinkText(self, link: str) -> str:
        return link


def _around_words(rule: RuleFuncInlineType) -> RuleFuncInlineType:
    """Let a rule's marks pair up only around whole words, and so not in `2**3**4` or `src/**`."""

    def restricted(state: StateInline, silent: bool) -> bool:
        text, start, known = state.src, state.pos, len(state.delimiters)
        if not rule(state, silent):
            return False
        end = state.pos
        may_open = not _JOINED_BEFORE.match(text, start) and not text.startswith(("/", "."), end)
        may_close = not _JOINED_AFTER.match(text, end) and not text.endswith(("/", "\\"), 0, start)
        for mark in state.delimiters[known:]:
            mark.open &= may_open
            mark.close &= may_close
        return True

    return restricted


def _quotation(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """A quotation needs a space after its `>`, which `>= 5` and `>>> f()` lack."""
    start = state.bMarks[line] + state.tShift[line]
    is_spaced = state.src[start : start + 2].rstrip() == ">"
    return is_spaced and rules_block.blockquote(state, line, end_line, silent)
