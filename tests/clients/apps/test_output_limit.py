from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from hubbub import Gap, Message, Page
from hubbub.apps.output_limit import page_result
from hubbub.core.shown import Shown
from hubbub.jsontext import to_json

long_text = st.builds(str.__mul__, st.text('a"\n🌿\x1b', max_size=4), st.integers(0, 200))
extras = st.fixed_dictionaries(
    {},
    optional={
        "summary": long_text,
        "data": st.binary(max_size=900),
        "to": st.lists(st.just("n" * 20), max_size=60),
        "imported": long_text,
    },
)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), long_text, extras), min_size=1, max_size=8),
    st.integers(400, 4000),
)
def test_the_line_fits_and_cursors_pass_exactly_what_it_shows(rows, limit):
    messages, ends = [], {"a": 0, "b": 0}
    for channel, text, extra in rows:
        ends[channel] += 1
        messages.append(Message(ends[channel], channel, "ada", text, 0, extra))
    session = SimpleNamespace(shown=Shown(ends))
    result = page_result(session, Page(messages, dict(ends), 0, []), limit, waited=True)

    shown = result["messages"]
    assert len(to_json(result).encode()) + 1 <= limit
    assert result["remaining"] == len(messages) - len(shown)
    counts = {name: sum(each["channel"] == name for each in shown) for name in ends}
    assert result["cursors"] == session.shown == counts
    if "truncation_hint" in shown[0]:
        assert len(shown) == 1 and messages[0].text.startswith(shown[0]["text"])
    else:
        assert shown and shown == [message.to_dict() for message in messages[: len(shown)]]


def test_a_gap_after_the_cut_waits_for_the_next_page():
    messages = [Message(id, "c", "ada", "x" * 200, 0) for id in (2, 3, 6)]
    gaps = [Gap("c", 1, 1, "damage"), Gap("c", 4, 5, "damage")]
    result = page_result(SimpleNamespace(shown=Shown()), Page(messages, {"c": 6}, 0, gaps), 500)
    assert (result["cursor"], [gap["first"] for gap in result["gaps"]]) == (2, [1])


def test_a_limit_too_small_for_anything_still_gets_past_one_message():
    messages = [Message(id, "c", "ada", "hi", 0) for id in (1, 2)]
    result = page_result(SimpleNamespace(shown=Shown()), Page(messages, {"c": 2}, 0, []), 1)
    assert (result["messages"], result["cursor"]) == ([messages[0].to_dict()], 1)
