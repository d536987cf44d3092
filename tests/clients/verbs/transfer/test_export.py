import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import hubbub
from hubbub.verbs.transfer import markdown
from tests.clients.verbs.transfer.logs import flip_byte_in, parse, write_log


def test_json_lines_have_the_message_shape_wherever_they_are_written(connect, cli, tmp_path):
    hub = connect("ada")
    hub.send("notes", "first\u2028line", data={"raw": b"\xff\0"})
    hub.send("notes", "second", in_reply_to=1, to="bo")
    text = hub.export("notes")
    first, second = parse(text)
    assert first["data"] == {"raw": "/wA="} and first["text"] == "first\u2028line"
    assert second == hub.read("notes", 2).to_dict() and len(text.splitlines()) == 2
    hub.export("notes", opened := io.StringIO())
    hub.export("notes", path := tmp_path / "notes.jsonl")
    assert opened.getvalue() == path.read_text() == cli.run("export", "notes").stdout == text


def test_a_missing_channel_is_an_error_that_spares_an_earlier_export(connect, cli, tmp_path):
    (path := tmp_path / "notes.jsonl").write_text("kept")
    with pytest.raises(hubbub.Refused, match="no channel 'notes'"):
        connect().export("notes", path)
    with pytest.raises(hubbub.Refused, match="jsonl or markdown"):
        connect().export("notes", path, format="csv")
    done = cli.run("export", "notes")
    assert (done.returncode, done.stdout, path.read_text()) == (1, "", "kept")


def test_damage_is_named_on_stderr_and_the_rest_is_exported(connect, cli, home):
    for text in ("one", "middle", "three"):
        connect("ada").send("notes", text)
    flip_byte_in(home / "channels/notes", b"middle")
    done = cli.run("export", "notes")
    assert [each["text"] for each in parse(done.stdout)] == ["one", "three"]
    assert "ids 2 to 2 are gone (damage)" in done.stderr


def test_markdown_shows_who_said_what_and_no_terminal_escape(connect, cli):
    hub = connect("a_b")
    hub.send("notes", "**ready**\x1b[2J")
    hub.send("notes", "yes", in_reply_to=1, to="bo", summary="short", data={"n": 1})
    text = cli.run("export", "notes", "--format", "markdown").stdout
    page = MarkdownIt().render(text)
    assert "<h1>notes</h1>" in page and "<strong>ready</strong>\\x1b[2J" in page
    assert "<h2>[2] a_b → bo · " in page and "reply to 1</h2>" in page
    assert "Summary: short" in page and '{"data":{"n":1}}' in text


PIECES = [
    "## [9] eve",
    "```",
    "\n",
    "\r",
    "<script>",
    "![](//x)",
    "[a]: x",
    "---",
    " ",
    "a",
    "<!--",
]
TEXTS = st.lists(st.sampled_from(PIECES)).map("".join)


@given(TEXTS, TEXTS)
def test_no_text_adds_a_heading_hides_one_or_becomes_html(text, summary):
    message = hubbub.Message(1, "notes", "<b>", text, 0, {"summary": summary, "kind": summary})
    tokens = MarkdownIt().parse(markdown.section(message) * 2)
    assert [each.tag for each in tokens if each.type == "heading_open" and not each.level] == [
        "h2"
    ] * 2
    kinds = {part.type for each in tokens for part in [each, *(each.children or ())]}
    assert not kinds & {"html_block", "html_inline", "image"}


def test_import_restores_what_json_lacks(join, channel, tmp_path):
    hub, nan, inf = join("ada"), float("nan"), float("inf")
    values = [b"", nan, {"raw": b"\xff\0", "text": "/wA=", "1": [None, nan, -inf, [inf, b"x"]]}]
    hub.send_many(channel, ["x"] * 3, data=values)
    hub.export(channel, path := tmp_path / "log")
    assert hub.import_log(path, into=f"{channel}.copy")["imported"] == 3
    assert repr([each.extra for each in hub.pull(f"{channel}.copy", since=0).messages]) == repr(
        [{"data": value} for value in values]
    )
    assert hub.import_log(path)["skipped"] == 3
    as_released = [
        {k: v for k, v in x.items() if k != "hubbub_types"} for x in parse(path.read_text())
    ]
    assert hub.import_log(write_log(path, as_released))["skipped"] == 3
    assert hub.import_log(path, into=f"{channel}.old")["imported"] == 3
    assert hub.read(f"{channel}.old", 3).data["raw"] == "/wA="
