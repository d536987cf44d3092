import json
from http import HTTPStatus

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hubbub import Gap, Refused
from hubbub.core.decoding import decode_messages
from hubbub.core.log import explain_gap
from hubbub.jsontext import to_json
from hubbub.wire import MAX_DATA_DEPTH
from hubbub.wire.fields import check_data
from hubbub.wire.records import seal_batch

scalars = st.none() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary()
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


def batch(first_id, sender, texts, extras=None):
    return seal_batch(first_id, len(texts), 0, msgpack.packb([sender, None, 0, texts, extras]))


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 3), st.sampled_from(["Ada", "bob"]))),
    st.integers(0, 12),
)
def test_every_id_is_given_skipped_or_reported_missing(layout, since):
    log, sender_of, head = b"", {}, 0
    for hole, count, sender in layout:
        ids = range(head + hole + 1, head + hole + 1 + count)
        log += batch(ids[0], sender, list(map(str, ids)), [{"data": id} for id in ids])
        sender_of |= dict.fromkeys(ids, sender)
        head = ids[-1]
    messages, missing, last_id = decode_messages("c", log, since, skip_sender="ada")
    after = range(since + 1, head + 1)
    assert [(each.id, each.text, each.data) for each in messages] == [
        (id, str(id), id) for id in after if sender_of.get(id) == "bob"
    ]
    assert [id for first, last in missing for id in range(first, last + 1)] == [
        id for id in after if id not in sender_of
    ]
    assert last_id == max(since, head)


def test_a_gap_is_split_by_cause():
    losses = [[4, 5, "power_loss"], [1, 6, "retention"]]
    assert explain_gap("c", 2, 8, losses) == [
        Gap("c", 2, 3, "retention"),
        Gap("c", 4, 5, "power_loss"),
        Gap("c", 6, 6, "retention"),
        Gap("c", 7, 8, "damage"),
    ]


@settings(max_examples=30)
@given(values)
def test_data_that_passes_the_check_can_be_read_and_printed(value):
    check_data(value)
    message = decode_messages("c", batch(1, "ada", [""], [{"data": value}]), 0)[0][0]
    assert msgpack.packb(message.data) == msgpack.packb(value)
    line = to_json(message.to_dict())
    assert line.splitlines() == [line] and "data" in json.loads(line)


@pytest.mark.parametrize("value", [True, HTTPStatus.OK, bytearray(b"a")])
def test_a_scalar_of_any_class_is_no_level_of_nesting(value):
    for _ in range(MAX_DATA_DEPTH):
        value = [value]
    check_data(value)
    with pytest.raises(Refused, match="nesting"):
        check_data([value])


def test_json_is_safe_for_terminals_and_strict_parsers():
    value = ["é\x1b\x7f\x9b\u2028", b"\xff", {"n": float("nan")}, "\x7f"]
    assert to_json(value) == r'["é\u001b\u007f\u009b\u2028","/w==",{"n":null},"\u007f"]'
    assert to_json("\x7f") == r'"\u007f"'
