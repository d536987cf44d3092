"""Messages in the shape that the page draws. Every field but `html` is plain text."""

import json
from html import escape
from typing import Any

from hubbub.jsontext import to_json
from hubbub.message import Message
from hubbub.watch.markup import to_html

View = dict[str, Any]

# A page carries this much of each message; the rest is fetched when someone asks for it.
_PAGE_CHARACTERS = 12_000
# Parsing more than this as Markdown can take many seconds.
_MARKDOWN_CHARACTERS = 200_000
_EXCERPT_CHARACTERS = 200
_LEAD_CHARACTERS = 40
_PASSED_ON = ("in_reply_to", "to", "mentions", "done", "ask", "human")


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "…"


def excerpt(message: Message, around: str = "") -> View:
    """One line of a message, for a quote or a search result."""
    text = message.text or message.summary or ""
    start = max(0, text.lower().find(around.lower()) - _LEAD_CHARACTERS)
    line = " ".join(text[start : start + 4 * _EXCERPT_CHARACTERS].split())
    line = ("…" if start else "") + shorten(line, _EXCERPT_CHARACTERS)
    return {"id": message.id, "from": message.sender, "ts": message.ts, "excerpt": line}


def view(message: Message, *, whole: bool = False) -> View:
    extra = message.extra or {}
    texts = {"text": message.text}
    if message.summary is not None:
        texts["summary"] = message.summary
    if "data" in extra:
        texts["data"] = _data_text(message.data)
    fields = excerpt(message) | {"kind": message.kind}
    fields |= {name: extra[name] for name in _PASSED_ON if name in extra}
    if not whole and max(map(len, texts.values())) > _PAGE_CHARACTERS:
        texts = {name: shorten(text, _PAGE_CHARACTERS) for name, text in texts.items()}
        fields["clipped"] = True
    text = texts.pop("text")
    html = to_html(text) if len(text) <= _MARKDOWN_CHARACTERS else f"<pre>{escape(text)}</pre>"
    return fields | texts | {"html": html}


def _data_text(data: Any) -> str:
    """Written out here, because JavaScript would round large integers."""
    compact = to_json(data)
    if len(compact) > _MARKDOWN_CHARACTERS:
        return compact
    return json.dumps(json.loads(compact), indent=2, ensure_ascii=False)
