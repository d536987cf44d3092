from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hubbub import Message
from hubbub.apps.watch.markup import code_at, to_html, to_words
from hubbub.apps.watch.views import view
from tests.clients.apps.watch.texts import VERBATIM, lost, markdown

PIECES = [
    *("<script>", "<img src=x onerror=f()>", "[a](", "![b](", ")", "<", ">", '"', " ", "\n", "`"),
    *("javascript:f()", "data:text/html,x", "http://example.test/", "//example.test", "&#106;"),
    *("\n```", "html\n", 'x" onclick="f()\n', "|a|\n|-:|\n", "*", "[c]: ", "[c]"),
]
HARMLESS_TAGS = {
    *("p", "br", "em", "strong", "code", "pre", "span", "a", "ul", "li", "blockquote", "hr"),
    *("div", "table", "thead", "tbody", "tr", "th", "td"),
}


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag in HARMLESS_TAGS
        for name, value in attributes:
            assert name in ("class", "href", "title", "data-line")
            assert name != "href" or value.startswith("http://")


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
        ("**Note:** a (**b**), ~~c~~.", "<strong>Note:</strong> a (<strong>b</strong>), <s>c</s>."),
        ("这是**重点**内容", "<strong>重点</strong>"),
        ("is *not* so", "<em>not</em>"),
        ("> said\n> > before", "<blockquote>\n<p>before"),
        ("**kept**\n\n|a|\n|-|\n|1|2|", "<strong>kept</strong></p>\n<pre>|a|"),
        ("|a|b|\n|-|-|\n|1\\||2|\n|3|", "<td>1|</td>"),
        ("a\n\n---\n## b", "<hr>\n<h2>b</h2>"),
        ("if a:\n  b\nc", '<br>\n<span class="indent">  </span>b<br>\nc'),
        ("See:\n@@ -1 +1 @@\n-  a\n\n+ a\nOK?", "<pre>@@ -1 +1 @@\n-  a\n\n+ a</pre>\n<p>OK?"),
        ("```py\nimport os\n```", '<span class="kn">import</span>'),
        ("```unheard-of\n<b>\n```", "&lt;b&gt;\n</code>"),
    ],
)
def test_markdown(text, html):
    assert html in to_html(text)


def test_a_quote_has_no_markdown_marks():
    assert to_words("## Plan\n**one**\n`two`\n```py\nthree()\n```") == "Plan one two three()"


def test_data_keeps_every_digit_and_very_long_text_stays_text():
    message = Message(1, "advice", "builder", "<b>" * 100_000, 0, {"data": [2**63 + 1, b"hi"]})
    whole = view(message, whole=True)
    assert whole["data"].split() == ["[", "9223372036854775809,", '"aGk="', "]"]
    assert whole["html"] == f"<pre>{'&lt;b&gt;' * 100_000}</pre>"


def test_large_data_is_indented_too():
    message = Message(1, "advice", "builder", "", 0, {"data": {"rows": ["value"] * 40_000}})
    for whole in (False, True):
        assert view(message, whole=whole)["data"].startswith('{\n  "rows": [\n    "value",\n')


def shown(text):
    pieces, parser = [], HTMLParser()
    parser.handle_data = pieces.append
    parser.feed(to_html(text))
    return "".join(pieces)


@pytest.mark.parametrize("text", VERBATIM)
def test_paths_globs_sums_signs_and_numbers_are_shown_as_sent(text):
    assert shown(text).split() == text.split()
    assert to_words(text).split() == text.split()


@settings(max_examples=300)
@given(markdown)
def test_no_letter_or_digit_is_lost(text):
    assert lost(text, shown(text)) == ""


def test_a_code_block_is_found_by_its_line():
    text = "intro\r\n\n- item\n  ```\n  one\n  ```\n\n```sh\ntwo\n```"
    assert 'data-line="3"' in to_html(text) and 'data-line="7"' in to_html(text)
    assert [code_at(text, line) for line in (3, 7, 0)] == ["one\n", "two\n", None]
