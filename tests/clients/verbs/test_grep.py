import asyncio
import re
import tracemalloc

import psutil
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import hubbub.aio
from hubbub.verbs.grep import make_filter
from tests.support import until


@pytest.fixture
def hub(connect):
    ada, basho = connect("ada"), connect("Bashō")
    ada.send("notes", "Three MIGRATIONS")
    basho.send("notes", "one migration, ÉTÉ")
    ada.send("notes", "a.c --> $5", summary="migration")
    basho.send("notes", "abc\x1b[2J")
    return ada


def ids(messages):
    return [message.id for message in messages]


def test_matches_text_alone_in_any_case_by_pattern_literal_or_sender(hub):
    assert ids(hub.grep("notes", "migrations?")) == [1, 2]
    assert ids(hub.grep("notes", "été")) == [2]
    assert ids(hub.grep("notes", "a.c")) == [3, 4]
    assert ids(hub.grep("notes", "A.C", literal=True)) == [3]
    assert ids(hub.grep("notes", "", sender="BASHŌ")) == [2, 4]
    hub.archive("notes")
    assert ids(hub.grep("notes", "three")) == [1]
    assert ids(hub.pull("notes").messages) == [2, 4]  # no cursor has moved


@given(st.text("aKsS.* ſK", max_size=3), st.text("aAkKs.* ſKİ"), st.booleans())
def test_plain_patterns_match_just_as_regular_expressions_do(pattern, text, literal):
    assume(literal or "*" not in pattern)
    expected = re.search(re.escape(pattern) if literal else pattern, text, re.IGNORECASE)
    select = make_filter(pattern, literal=literal, sender=None)
    assert bool(select([hubbub.Message(1, "notes", "ada", text, 0)])) == bool(expected)


def test_the_command_prints_one_json_line_or_safe_text(hub, cli):
    found = cli("grep", "notes", "migr", env={"HUBBUB_FROM": "ada"})["messages"]
    assert found == [hub.read("notes", 1).to_dict(), hub.read("notes", 2).to_dict()]
    assert cli("grep", "notes", "migr", "--from", "ada")["messages"] == found[:1]
    assert cli("grep", "notes", "migr", "--last", "1")["messages"] == found[1:]
    assert cli("grep", "notes", "--> $5", "--literal")["messages"][0]["id"] == 3
    assert cli("grep", "notes", "absent") == {"ok": True, "messages": []}
    assert "abc\\x1b[2J" in cli.run("grep", "notes", "abc", "--pretty").stdout


def test_a_bad_pattern_and_a_missing_channel_are_explained(hub, cli):
    failure = cli.fails("grep", "notes", "a(")
    assert failure["error"] == "bad_request" and "--literal" in failure["message"]
    missing = cli("grep", "note", "x")
    assert missing["messages"] == [] and "did you mean 'notes'" in missing["warning"]
    assert [each["name"] for each in hub.list()] == ["notes"]


def test_a_long_channel_is_searched_in_flat_memory_from_either_end(connect, cli):
    hub = connect("ada")
    for start in range(1, 20_001, 100):
        hub.send_many("long", [f"{id:>1000}" for id in range(start, start + 100)])
    thousands = list(range(1000, 20_001, 1000))
    tracemalloc.start()
    found = hub.grep("long", "000", literal=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    expected = [id for id in range(1, 20_001) if "000" in str(id)]
    assert ids(found) == expected and peak < 5 << 20
    assert [each["id"] for each in cli("grep", "long", "000$")["messages"]] == thousands
    assert ids(hub.grep("long", "000$", last=3)) == thousands[-3:]
    assert ids(hub.grep("long", "000$", last=2, before=18_000)) == [16_000, 17_000]
    assert ids(hub.grep("long", "000$", last=9, before=2001)) == [1000, 2000]


def test_an_endless_pattern_delays_no_other_client(hub, cli):
    hub.send("notes", "a" * 200 + "!")
    stuck = psutil.Process(cli.start("grep", "notes", "(a+)+$").pid)
    until(lambda: stuck.cpu_times().user > 0.5)
    assert hub.send("notes", "still served").id == 6
    assert stuck.status() != psutil.STATUS_ZOMBIE


def test_asyncio_greps_exports_and_imports(hub, tmp_path):
    async def main():
        async with hubbub.aio.connect() as client:
            await client.export("notes", tmp_path / "notes.jsonl")
            await client.import_log(tmp_path / "notes.jsonl", into="copy")
            return await client.grep("copy", "migration")

    assert ids(asyncio.run(main())) == [1, 2]
