"""Messages in the shape that the page draws. Every field but `html` is plain text."""

import json
from html import escape
from typing import Any

from hubbub.apps.watch.markup import to_html, to_words
from hubbub.jsontext import to_json
from hubbub.message import Message
from hubbub.verbs.context.entries import step_facts, step_label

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


def _byline(message: Message) -> View:
    return {"id": message.id, "from": message.sender, "ts": message.ts}


def quote(message: Message) -> View:
    """How a message begins, to show above a reply to it."""
    words = to_words((message.text or message.summary or "")[: 2 * _EXCERPT_CHARACTERS])
    return _byline(message) | {"excerpt": shorten(words, _EXCERPT_CHARACTERS)}


def search_result(message: Message, wanted: str) -> View:
    """The part of a message around what was searched for, from the start of a word if possible."""
    text = message.text
    found = text.lower().find(wanted.lower())
    start = 0
    if found > _LEAD_CHARACTERS:
        start = text.find(" ", found - _LEAD_CHARACTERS, found) + 1 or found - _LEAD_CHARACTERS
    line = " ".join(text[start : start + 2 * _EXCERPT_CHARACTERS].split())
    lead = "…" if start else ""
    return _byline(message) | {"excerpt": lead + shorten(line, _EXCERPT_CHARACTERS)}


def view(message: Message, *, whole: bool = False) -> View:
    extra = message.extra or {}
    texts = {"text": message.text}
    fields = _byline(message) | {"kind": message.kind}
    if facts := step_facts(message):
        # A pipeline's record keeps bookkeeping in its summary and data, so show a label instead.
        if "step" in facts:
            texts["step"] = step_label(facts)
        if "status" in facts:
            fields["succeeded"] = facts["status"] == "succeeded"
        if "stderr" in facts:
            texts["stderr"] = str(facts["stderr"])
    else:
        if message.summary is not None:
            texts["summary"] = message.summary
        if "data" in extra:
            texts["data"] = _data_text(message.data)
    fields |= {name: extra[name] for name in _PASSED_ON if name in extra}
    if not whole and max(map(len, texts.values())) > _PAGE_CHARACTERS:
        texts = {name: shorten(text, _PAGE_CHARACTERS) for name, text in texts.items()}
        fields["clipped"] = True
    text = texts.pop("text")
    html = to_html(text) if len(text) <= _MARKDOWN_CHARACTERS else f"<pre>{escape(text)}</pre>"
    return fields | texts | {"html": html}


def _data_text(data: Any) -> str:
    """Format `data` on the server, because JavaScript would round large integers."""
    compact = to_json(data)
    if len(compact) > _MARKDOWN_CHARACTERS:
        return compact
    return json.dumps(json.loads(compact), indent=2, ensure_ascii=False)
