"""Editing a file of settings changes only what it must."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hubbub.apps.setup.files import File

SERVER = {"command": '/a b/"hubbub"', "args": ["mcp"]}
JSON_LAYOUTS = [
    "{}",
    '{"a":1}',
    '{ "servers": { "other": {} }, "rules": ["x"] }\n',
    '{\n\t"servers": {},\n\t"rules": [],\n\t"url": "http://a/*b*/, ]"\n}\n',
    '//\n{\n  "rules": [\n    "x" // about x, ]\n  ], /* between */\n  "a": 1 // last\n}\n// end',
    '{\n    "rules": ["x",],\n    "servers": {\n        "other": {},\n    },\n}\n',
    "{\n  // only a comment\n}\n",
    '{\r\n  "servers": {\r\n    "other": {} // é\r\n  }\r\n}\r\n',
    '\ufeff{\n  "big": 1.10e400, "name": "\\u00e9 é"\n}',
    '{"rules": 1, "rules": []}',
]
TOML_LAYOUTS = [
    "a=1",
    "a = 1 # why\n\n\n",
    "# only a comment\n",
    '[servers.other]\ncommand = "x"\n\n# about p\n[p]\nz = 1\n',
    "[servers.one]\na = 1\n[p]\n[servers.two]\na = 2\n\n[[q]]\nb = 1\n# end\n",
    'servers = {other = {command = "x"}}\n[p]\n',
    'servers.other.command = "x"\nmodel = "m"\n[p]\n',
    "[servers]\nother = {a = 1}\n",
    '\ufeff[p]\r\ntext = """\r\n# not a comment\r\n"""\r\n',
]


def file_with(path, text):
    path.write_bytes(text.encode())
    return File(path)


def change(path, wanted):
    file = File(path)
    file.change_settings(wanted)
    file.save()
    assert File(path).settings() == wanted
    return path.read_bytes().decode()


def is_within(old, new):
    """Whether `new` has every character of `old`, in order."""
    rest = iter(new)
    return all(character in rest for character in old)


@pytest.mark.parametrize(
    ("name", "text"),
    [("s.json", text) for text in JSON_LAYOUTS] + [("s.toml", text) for text in TOML_LAYOUTS],
)
def test_adding_keeps_every_character_and_removing_restores_them(tmp_path, name, text):
    path = tmp_path / name
    old = file_with(path, text).settings()
    new = old | {"servers": old.get("servers", {}) | {"hubbub": SERVER}}
    if name == "s.json":
        new["rules"] = [*old.get("rules", []), "y", {"z": [1]}]
    edited = change(path, new)
    assert is_within(text, edited)
    assert "\r\n" not in text or edited.count("\n") == edited.count("\r\n")
    assert change(path, old) == text


@pytest.mark.parametrize("indent", [2, 4, "\t"])
def test_what_is_added_is_indented_like_the_rest(tmp_path, indent):
    old = {"servers": {"other": {}}, "rules": []}
    new = {"servers": {"other": {}, "hubbub": SERVER}, "rules": ["x"], "more": {"a": [1]}}
    file_with(tmp_path / "s.json", json.dumps(old, indent=indent))
    assert change(tmp_path / "s.json", new) == json.dumps(new, indent=indent)


def test_a_comment_below_a_removed_table_stays(tmp_path):
    text = 'a = 1\n\n[servers.hubbub]\ncommand = "x"\n\n# about p\n[p]\nz = 1\n'
    file_with(tmp_path / "s.toml", text)
    assert (
        change(tmp_path / "s.toml", {"a": 1, "p": {"z": 1}}) == "a = 1\n\n# about p\n[p]\nz = 1\n"
    )


def test_a_new_key_does_not_part_the_next_table_from_its_comment(tmp_path):
    text = "[s]\na = 1\n\n# about p\n[p]\n"
    file_with(tmp_path / "s.toml", text)
    edited = change(tmp_path / "s.toml", {"s": {"a": 1, "b": 2}, "p": {}})
    assert edited == text.replace("1\n", "1\nb = 2\n")
    assert change(tmp_path / "s.toml", {"s": {"a": 1}, "p": {}}) == text


VALUES = st.recursive(
    st.sampled_from([1, None, "a,]", '"//']),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)
OBJECTS = st.dictionaries(st.sampled_from("abc"), VALUES)
GAPS = st.sampled_from(["", " ", "\n  ", " // note, }\n", "/* note */"])


@settings(max_examples=150)
@given(OBJECTS, OBJECTS, st.data())
def test_any_layout_can_be_given_any_settings(tmp_path, old, new, data):
    tokens = re.findall(r'"(?:\\.|[^"\\])*"|\w+|\S', json.dumps(old))
    text = "".join(token + data.draw(GAPS) for token in tokens)
    file = file_with(tmp_path / "s.json", text)
    assert file.settings() == old
    file.change_settings(new)
    assert file.settings() == new
