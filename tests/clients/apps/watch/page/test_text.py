"""The page shows exactly what was said."""

from hypothesis import given, seed, settings
from playwright.sync_api import expect

from hubbub.config import save_alias
from hubbub.home import Home
from tests.clients.apps.watch.asking import ask_and_leave
from tests.clients.apps.watch.page.support import also_in_firefox, go_to, row, tool
from tests.clients.apps.watch.texts import COMMANDS, VERBATIM, lost, markdown, questions


def reads_from_the_left(place, *words):
    """Whether the words are drawn in this order."""
    lefts = place.evaluate(
        """(place, words) => words.map((word) => {
          const texts = document.createTreeWalker(place, NodeFilter.SHOW_TEXT);
          while (!texts.nextNode().data.includes(word));
          const [range, start] = [new Range(), texts.currentNode.data.indexOf(word)];
          range.setStart(texts.currentNode, start);
          range.setEnd(texts.currentNode, start + word.length);
          return range.getBoundingClientRect().left;
        })""",
        list(words),
    )
    return lefts == sorted(lefts)


@also_in_firefox
def test_nothing_that_was_sent_is_lost_from_view(hub, visit, channel):
    dropped = ["|a|b|\n|-|-|\n|1|2|third|", "```sh rm now\nls\n```", "> " * 120 + "deep\n\nafter"]
    texts = [*VERBATIM, *dropped, "ls \u202etxt.exe", "שלום\n\nHello", "Hello\n\nשלום, עולם!"]
    hebrew = len(texts)

    @settings(max_examples=33)
    @given(markdown)
    def collect(text):
        texts.append(text)

    collect()
    hub.send_many(channel, texts)
    page = visit(channel)
    expect(row(page, 1)).to_be_visible()
    row(page, 50).scroll_into_view_if_needed()  # the end of the first page
    expect(row(page, len(texts))).to_be_attached()
    shown = page.locator(".text").all_inner_texts()
    assert [each.split() for each in shown[: len(VERBATIM)]] == [each.split() for each in VERBATIM]
    assert [lost(*pair) for pair in zip(texts, shown, strict=True)] == [""] * len(texts)
    expect(row(page, hebrew - 2).locator(".invisible")).to_be_visible()
    directions = "(each) => each.map((paragraph) => getComputedStyle(paragraph).direction)"
    assert row(page, hebrew - 1).locator(".text p:not(.blank)").evaluate_all(directions) == [
        "rtl",
        "ltr",
    ]
    assert row(page, hebrew).locator(".text p:not(.blank)").evaluate_all(directions) == [
        "ltr",
        "rtl",
    ]


@also_in_firefox
def test_a_question_is_all_in_view_and_copies_as_its_source(hub, visit, channel):
    texts = list(COMMANDS)

    @seed(1)
    @settings(max_examples=40, database=None)
    @given(questions)
    def collect(text):
        texts.append(text)

    collect()
    for text in texts:
        ask_and_leave(hub, channel, text)
    page = visit(channel)
    page.evaluate(
        """addEventListener("copy", ({ clipboardData }) => {
          window.copied = clipboardData.getData("text/plain");
        })"""
    )
    for id, text in enumerate(texts, 1):
        go_to(page, f"{channel}/{id}")
        is_all_in_view = (
            row(page, id)
            .locator(".text")
            .evaluate(
                """(text) => {
              getSelection().selectAllChildren(text);
              return [text, text.firstChild].every((box) =>
                box.scrollWidth <= box.clientWidth && box.scrollHeight <= box.clientHeight + 1);
            }"""
            )
        )
        page.keyboard.press("Control+c")
        assert (page.evaluate("copied"), is_all_in_view) == (text, True)
        if id == 1:  # what is laid out, and not only what is copied, has every space
            assert row(page, id).locator(".text").inner_text() == text


def test_invisible_characters_are_named_wherever_a_message_is_shown(hub, home, visit, channel):
    def names_in(place):
        marks = place.locator(".invisible")
        expect(marks).to_have_count(3)
        return marks.evaluate_all("(all) => all.map((each) => each.dataset.name)")

    save_alias(Home(home), "lead")
    text = "אפס cp \u2067empty.db \u200f prod.db\u2069 אחד שתיים ⚠️"
    ask_and_leave(hub, channel, text, "lead")
    hub.send(channel, text, summary=text, in_reply_to=1)
    page = visit(channel)
    question, other = row(page, 1), row(page, 2)
    question.locator(".answer").click()
    page.get_by_label("Search this channel").click()
    page.keyboard.type("empty\n")
    places = [question, *map(other.locator, (".text", ".summary", ".quote"))]
    places += map(page.locator, ("#needs", "#replying", "#results li:first-child"))
    for place in places:
        assert names_in(place) == ["U+2067", "U+200F", "U+2069"]
    tool(page, 2, "View source").click()
    assert names_in(other.locator(".exact")) == ["U+2067", "U+200F", "U+2069"]
    assert reads_from_the_left(question.locator(".text"), "אפס", "empty", "prod", "אחד", "שתיים")


def test_a_flood_of_invisible_characters_is_spelled_out_in_one_mark(hub, visit, channel):
    ask_and_leave(hub, channel, text := "a\u200b" * 50_000)
    page = visit(channel)
    mark = row(page, 1).locator(".text .invisible")
    expect(mark).to_have_count(1)
    assert (mark.get_attribute("data-name"), mark.text_content()) == ("a<U+200B>" * 50_000, text)
    assert 0 < mark.bounding_box()["width"] < page.viewport_size["width"]


@also_in_firefox
def test_a_command_keeps_its_order_over_several_lines_and_blanks_are_named(hub, visit, channel):
    ask_and_leave(hub, channel, "האם להריץ\ncat \\\n אבג > דהו \ue000 \U0001d159 \uffff")
    text = row(visit(channel), 1).locator(".text")
    assert reads_from_the_left(text, "להריץ", "האם")  # the prose above keeps its own direction
    assert reads_from_the_left(text, "אבג", ">", "דהו")
    names = text.locator(".invisible").evaluate_all("(all) => all.map((x) => x.dataset.name)")
    assert names == ["U+E000", "U+1D159", "U+FFFF"]


def test_source_and_copies_are_whole_and_data_wraps(hub, context, visit, channel):
    def copied_by(button):
        button.click()
        expect(page.get_by_role("button", name="Copied")).to_have_count(1)
        return page.evaluate("navigator.clipboard.readText()")

    context.grant_permissions(["clipboard-read", "clipboard-write"])
    said = "# Plan\n**bold**  <b>"
    code = "".join(f"line {number} of the generated file\n" for number in range(700))
    hub.send(channel, said, data={"long": "x" * 300_000})
    hub.send(channel, f"```\nshort\n```\n```\n{code}```")
    page = visit(channel)
    tool(page, 1, "View source").click()
    assert row(page, 1).locator(".text").inner_text() == said
    tool(page, 1, "View source").click()
    expect(row(page, 1).locator("strong")).to_have_text("bold")
    assert copied_by(tool(page, 1, "Copy text")) == said
    row(page, 1).locator("summary").click()
    data = row(page, 1).locator(".data pre")
    assert data.inner_text().startswith('{\n  "long"')
    assert data.evaluate("(pre) => pre.scrollWidth <= pre.clientWidth")

    page.reload()
    expect(row(page, 2)).not_to_contain_text("line 699")
    assert copied_by(row(page, 2).locator(".copy").last) == code

    # This row has no header of its own, so its tools are as near to its code as they get.
    page.set_viewport_size({"width": 390, "height": 700})
    row(page, 2).hover()
    copy, tools = (row(page, 2).locator(each).first.bounding_box() for each in (".copy", ".tools"))
    assert copy["x"] + copy["width"] <= tools["x"]
