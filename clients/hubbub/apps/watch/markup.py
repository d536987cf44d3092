"""Markdown to HTML. This is the only HTML that the page takes from the server.

Every letter and digit of the text is in view, in order. A block that would lose one, such as a
link with a title, is shown as it was written.
"""

import re
from collections.abc import Iterator, Sequence
from html import escape, unescape
from itertools import pairwise

from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

from hubbub.apps.watch.dialect import Dialect
from hubbub.apps.watch.highlighting import highlight

Tokens = Sequence[Token]

_LINE_END = re.compile(r"\r\n?|\n")
_TAG = re.compile(r"<[^>]*>")
_NO_LETTER_OR_DIGIT = re.compile(r"[\W_]+")
_CODE_BLOCKS = ("fence", "code_block")


def _span(kind: str, text: str) -> str:
    return f'<span class="{kind}">{escape(text)}</span>' if text else ""


def _kept_mark(token: Token) -> str:
    """`*cache*` may be a glob, `__init__` a name and `# stop` a comment, so their marks stay."""
    if token.type == "heading_open" and token.markup == "#":
        return "# "
    return token.markup if token.tag in ("em", "strong") and token.markup != "**" else ""


class _Renderer(RendererHTML):
    def em_open(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        mark, tag = _span("mark", _kept_mark(tokens[idx])), tokens[idx].tag
        return f"{mark}<{tag}>" if tokens[idx].nesting > 0 else f"</{tag}>{mark}"

    em_close = strong_open = strong_close = em_open

    def heading_open(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        return f"<{tokens[idx].tag}>{_span('mark', _kept_mark(tokens[idx]))}"

    def softbreak(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        return "<br>\n" + _span("indent", tokens[idx].content)

    hardbreak = softbreak

    def verbatim(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        return preformatted(tokens[idx].content) + "\n"

    def list_item_open(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        """Show the item's own marker, which may be a diff's sign or a number that matters."""
        return f"<li>{_span('marker', tokens[idx].info + tokens[idx].markup)} <div>"

    def list_item_close(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        return "</div></li>\n"

    def fence(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        """The block says on which line it begins, so that the page can ask `code_at` for it."""
        token = tokens[idx]
        info = token.info.strip()
        code = highlight(token.content, info.partition(" ")[0])
        return (
            f'<div class="code" data-line="{_first_line(token)}">'
            f"{_span('info', info)}<pre><code>{code}</code></pre></div>\n"
        )

    code_block = fence

    def link_open(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        is_bare = tokens[idx].info == "auto"
        env["target"] = "" if is_bare else f" ({tokens[idx].attrs['href']})"
        return self.renderToken(tokens, idx, options, env)

    def link_close(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        return "</a>" + _span("target", env.pop("target", ""))

    def image(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        """Render an image as a link, since loading it would tell its host who reads what."""
        source, label = str(tokens[idx].attrs["src"]), escape(tokens[idx].content)
        target = _span("target", f" ({source})")
        return f'<a class="image" href="{escape(source)}">{label}</a>{target}'

    def th_open(self, tokens: Tokens, idx: int, options: OptionsDict, env: EnvType) -> str:
        """Alignment as a class, since the page's security policy forbids inline styles."""
        if style := tokens[idx].attrs.pop("style", None):
            tokens[idx].attrs["class"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, idx, options, env)

    td_open = th_open


_PARSER = Dialect()
_RENDERER = _Renderer()
_BLOCK_PARSER = Dialect().disable(["inline", "linkify"])


def to_html(text: str) -> str:
    pieces = []
    for source, tokens in _blocks(text):
        html = _RENDERER.render(tokens, _PARSER.options, {})
        pieces.append(html if _shows_all(html, source) else preformatted(source.rstrip("\n")))
    return "".join(pieces)


def preformatted(text: str) -> str:
    # A browser drops a line break that comes straight after the tag.
    padding = "\n" if text.startswith(("\r", "\n")) else ""
    return f"<pre>{padding}{escape(text)}</pre>" if text else ""


def to_words(text: str) -> str:
    """The text on one line, without the marks that the page hides."""
    pieces = []
    for block in _PARSER.parse(text):
        if block.type == "list_item_open":
            pieces.append(block.info + block.markup)
        inline = (
            " " if "break" in each.type else each.content or _kept_mark(each)
            for each in block.children or ()
        )
        pieces.append("".join(inline) or block.content or _kept_mark(block))
    return " ".join(" ".join(pieces).split())


def code_at(text: str, line: int) -> str | None:
    """The content of the code block that begins on a line, counted from 0."""
    blocks = (token for token in _BLOCK_PARSER.parse(text) if token.type in _CODE_BLOCKS)
    return next((token.content for token in blocks if _first_line(token) == line), None)


def _first_line(token: Token) -> int:
    assert token.map is not None
    return token.map[0]


def _blocks(text: str) -> Iterator[tuple[str, Tokens]]:
    """Each outermost block's source, up to where the next begins, and its tokens."""
    lines, tokens = _LINE_END.split(text), _PARSER.parse(text)
    starts = [
        (_first_line(token), index)
        for index, token in enumerate(tokens)
        if token.level == 0 and token.nesting >= 0
    ]
    for (line, index), (next_line, next_index) in pairwise([*starts, (len(lines), len(tokens))]):
        yield "\n".join(lines[line:next_line]), tokens[index:next_index]


def _shows_all(html: str, source: str) -> bool:
    shown = iter(unescape(_TAG.sub("", html)))
    return all(character in shown for character in _NO_LETTER_OR_DIGIT.sub("", source))
