"""The Markdown that the page reads: the usual marks, less those that would alter what agents write.

Agents put paths, globs, sums and diffs in their prose with no backticks, and a person approves what
the page shows. So a character is taken for a mark only where it can hardly be anything else.
"""

import re

from markdown_it import MarkdownIt, helpers, rules_block, rules_inline
from markdown_it.parser_block import RuleFuncBlockType
from markdown_it.parser_inline import RuleFuncInlineType
from markdown_it.ruler import RuleOptionsType
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit
from markdown_it.rules_inline import StateInline

# Only ASCII counts as part of a word here, since some scripts have no spaces between their words.
_JOINED_BEFORE = re.compile(r"(?<=[0-9A-Za-z/\\.)\]])")
_JOINED_AFTER = re.compile(r"[0-9A-Za-z/\\]|\.\w")
_NO_ADDRESS = re.compile(r"""\]\(\s*[)"']""")
_DIFF = re.compile(
    r"""
    (?: diff[ ]--git[ ].* | ---[ ].*\n\+\+\+[ ].* | @@[ ].*@@.* | \d[\d,]*[acd]\d[\d,]*(?=\n[<>]) )
    (?: \n\n?
        (?= [-+<>\\ \t] | @@[ ] | diff[ ] | index[ ] | \w+[ ]file[ ]mode | \d[\d,]*[acd]\d ) .*
    )*+
    """,
    re.VERBOSE,
)
# The lines on which a block may begin. None of the first three may follow a diff's sign.
_HEADING = re.compile(r" *#")
_RULE = re.compile(r" *(-+|\*+|_+)\s*$")  # and not a schedule, `* * * * *`
_QUOTATION = re.compile(r"(?<!\\\n)\s*>(\s|$)")  # and not `>= 5`, or a command's continued line
_FENCE = re.compile(r"(?!\s*~+\^)")  # and not a traceback's `~~~^^^`
_INTERRUPTS: RuleOptionsType = {"alt": ["paragraph", "blockquote", "list"]}


class Dialect(MarkdownIt):
    """A parser with no raw HTML, in which a line break is a line break."""

    def __init__(self) -> None:
        super().__init__("js-default", {"html": False, "breaks": True, "linkify": True})
        # In turn these would hide `[1]: https://…`, the backslash in `me\.ssh`, the letters of
        # `&amp;`, and a `-` on a line of its own.
        self.disable(["reference", "escape", "entity", "lheading"])
        self.inline.ruler.at("emphasis", _around_words(rules_inline.emphasis.tokenize))
        self.inline.ruler.at("strikethrough", _around_words(rules_inline.strikethrough.tokenize))
        self.inline.ruler.at("link", _with_address(rules_inline.link))
        self.inline.ruler.at("image", _with_address(rules_inline.image))
        self.inline.ruler.at("newline", _line_break)
        blocks = self.block.ruler
        blocks.at("heading", _on_lines(_HEADING, rules_block.heading), _INTERRUPTS)
        blocks.at("hr", _on_lines(_RULE, rules_block.hr), _INTERRUPTS)
        blocks.at("blockquote", _on_lines(_QUOTATION, rules_block.blockquote), _INTERRUPTS)
        blocks.at("fence", _on_lines(_FENCE, rules_block.fence), _INTERRUPTS)
        blocks.at("table", _table, {"alt": ["paragraph"]})
        blocks.before("table", "diff", _diff, {"alt": ["paragraph"]})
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
        is_joined = _JOINED_BEFORE.match(text, start) or text.startswith(("/", ".", "^"), end)
        may_open = not is_joined and end - start <= len("***")  # a longer run masks or underlines
        may_close = not _JOINED_AFTER.match(text, end) and not text.endswith(("/", "\\"), 0, start)
        for mark in state.delimiters[known:]:
            mark.open &= may_open
            mark.close &= may_close
        return True

    return restricted


def _with_address(rule: RuleFuncInlineType) -> RuleFuncInlineType:
    """A link or an image needs an address, which `handlers[name]()` lacks."""

    def restricted(state: StateInline, silent: bool) -> bool:
        bracket = state.pos + state.src.startswith("!", state.pos)
        # Finding a label's end is slow, so first see whether the text has any such link.
        if state.src.startswith("[", bracket) and _NO_ADDRESS.search(state.src, bracket):
            label_end = helpers.parseLinkLabel(state, bracket)
            if label_end < 0 or _NO_ADDRESS.match(state.src, label_end):
                return False
        return rule(state, silent)

    return restricted


def _line_break(state: StateInline, silent: bool) -> bool:
    """Keep the next line's indentation as the break's content, since in a script it has meaning."""
    start = state.pos
    is_break = rules_inline.newline(state, silent)
    if is_break and not silent:
        state.tokens[-1].content = state.src[start + 1 : state.pos]
    return is_break


def _on_lines(pattern: re.Pattern[str], rule: RuleFuncBlockType) -> RuleFuncBlockType:
    """Let a block begin only on a line that matches, counting any list marker as part of it."""

    def restricted(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
        is_allowed = pattern.match(state.src, state.bMarks[line], state.eMarks[line])
        return bool(is_allowed) and rule(state, line, end_line, silent)

    return restricted


def _diff(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """A diff with no fence around it, whose signs and spaces would be read as lists and quotes."""
    match = _DIFF.match(state.src, state.bMarks[line]) if state.level == 0 else None
    if match and not silent:
        state.line = line + match[0].count("\n") + 1
        _push_verbatim(state, line)
    return bool(match)


def _table(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """A table would drop the cells that its header lacks, so one that has such stays as written."""
    known = len(state.tokens)
    is_table = rules_block.table(state, line, end_line, silent)
    if is_table and not silent:
        rows = state.getLines(line, state.line, state.blkIndent, False).split("\n")
        inner = (row.strip().removeprefix("|").removesuffix("|") for row in rows)
        widths = [len(escapedSplit(row)) for row in inner]
        if max(widths) > widths[0]:
            del state.tokens[known:]
            _push_verbatim(state, line)
    return is_table


def _push_verbatim(state: StateBlock, first_line: int) -> None:
    token = state.push("verbatim", "pre", 0)
    token.content = state.getLines(first_line, state.line, state.blkIndent, False)
    token.map = [first_line, state.line]
