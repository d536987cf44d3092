"""The page shows exactly what was said."""

from hypothesis import given, settings
from playwright.sync_api import expect

from tests.clients.apps.watch.page.support import also_in_firefox, row, tool
from tests.clients.apps.watch.texts import VERBATIM, lost, markdown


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
    expect(row(page, hebrew - 2).locator(".override")).to_be_visible()
    directions = "(each) => each.map((paragraph) => getComputedStyle(paragraph).direction)"
    assert row(page, hebrew - 1).locator(".text p").evaluate_all(directions) == ["rtl", "ltr"]
    assert row(page, hebrew).locator(".text p").evaluate_all(directions) == ["ltr", "rtl"]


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
