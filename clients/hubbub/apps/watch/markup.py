"""Markdown to HTML. This is the only HTML that the page takes from the server."""

from collections.abc import Sequence
from functools import cache

import pygments
from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name

# A lexer is regular expressions, and one that backtracks would hold up the whole process. So only
# much-used lexers run, and only on blocks of an ordinary size.
_LANGUAGES = {
    *("Bash", "Bash Session", "CSS", "Diff", "Docker", "Go", "HTML", "JavaScript", "JSON"),
    *("Python", "Ruby", "Rust", "SQL", "TOML", "TypeScript", "YAML"),
}
_MOST_HIGHLIGHTED_CHARACTERS = 8000
_FORMATTER = HtmlFormatter(nowrap=True)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


class _Renderer(RendererHTML):
    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """Render an image as a link, since loading it would tell its host who reads what."""
        source = str(tokens[idx].attrs["src"])
        label = escapeHtml(tokens[idx].content or source)
        return f'<a class="image" href="{escapeHtml(source)}">{label}</a>'

    def th_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        """Alignment as a class, since the page's security policy forbids inline styles."""
        if style := tokens[idx].attrs.pop("style", None):
            tokens[idx].attrs["class"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, idx, options, env)

    td_open = th_open


@cache
def _lexers() -> dict[str, Lexer]:
    known = (names for title, names, *_ in get_all_lexers(plugins=False) if title in _LANGUAGES)
    return {name: get_lexer_by_name(name, stripnl=False) for names in known for name in names}


def _highlight(code: str, language: str, _attributes: str) -> str:
    """An empty result leaves the block plain."""
    lexer = _lexers().get(language.lower())
    if lexer is None or len(code) > _MOST_HIGHLIGHTED_CHARACTERS:
        return ""
    return pygments.highlight(code, lexer, _FORMATTER)


_PARSER = _Parser(
    "js-default",
    {"html": False, "breaks": True, "linkify": True, "highlight": _highlight},
    renderer_cls=_Renderer,
)
# Agents list their sources as `[1]: https://…`, and Markdown would hide such a line.
_PARSER.disable("reference")
assert _PARSER.linkify is not None
# Otherwise setup.py and README.md, whose endings are also countries, would be links.
_PARSER.linkify.set({"fuzzy_link": False, "fuzzy_email": False})


def to_html(text: str) -> str:
    return str(_PARSER.render(text))


def to_words(text: str) -> str:
    """The text on one line, without its Markdown marks."""
    pieces = []
    for block in _PARSER.parse(text):
        inline = (" " if "break" in each.type else each.content for each in block.children or ())
        pieces.append("".join(inline) or block.content)
    return " ".join(" ".join(pieces).split())
