from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubbub import Message
from hubbub.apps.watch.markup import to_html, to_words
from hubbub.apps.watch.views import view

PIECES = [
    *("<script>", "<img src=x onerror=f()>", "[a](", "![b](", ")", "<", ">", '"', " ", "\n", "`"),
    *("javascript:f()", "data:text/html,x", "http://example.test/", "//example.test", "&#106;"),
    *("\n```", "html\n", 'x" onclick="f()\n', "|a|\n|-:|\n", "*", "[c]: ", "[c]"),
]
HARMLESS_TAGS = {
    *("p", "br", "em", "strong", "code", "pre", "span", "a", "ul", "li", "blockquote", "hr"),
    *("table", "thead", "tbody", "tr", "th", "td"),
}


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag in HARMLESS_TAGS
        for name, value in attributes:
            assert name in ("class", "href", "title")
            assert name != "href" or value.startswith("http://") or not value


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_text_becomes_a_script_an_image_or_a_link_other_than_to_the_web(text):
    Inspector().feed(to_html(text))


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("one\ntwo", "one<br>\ntwo"),
        ("<b>", "&lt;b&gt;"),
        ("see http://example.test/a.", '<a href="http://example.test/a">'),
        ("[1]: http://example.test/a", '[1]: <a href="http://example.test/a">'),
        ("edit setup.py", "<p>edit setup.py</p>"),
        ("[x](javascript:f())", "<p>[x](javascript:f())</p>"),
        ("![<b>](http://example.test/a)", 'href="http://example.test/a">&lt;b&gt;</a>'),
        ("|a|\n|-:|\n|1|", '<td class="right">1</td>'),
        ("```py\nimport os\n```", '<span class="kn">import</span>'),
        ("```unheard-of\n<b>\n```", "&lt;b&gt;\n</code>"),
    ],
)
def test_markdown(text, html):
    assert html in to_html(text)


def test_a_quote_has_no_markdown_marks():
    assert to_words("# Plan\n**one**\n`two`\n```py\nthree()\n```") == "Plan one two three()"


def test_data_keeps_every_digit_and_very_long_text_stays_text():
    message = Message(1, "advice", "builder", "<b>" * 100_000, 0, {"data": [2**63 + 1, b"hi"]})
    whole = view(message, whole=True)
    assert whole["data"].split() == ["[", "9223372036854775809,", '"aGk="', "]"]
    assert whole["html"] == f"<pre>{'&lt;b&gt;' * 100_000}</pre>"
