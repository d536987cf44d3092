from hypothesis import given, settings
from hypothesis import strategies as st

from hubbub.message import Gap, Message
from hubbub.verbs.context.entries import Style
from hubbub.verbs.context.fitting import fit

texts = st.builds(str.__mul__, st.text("aé語😀\n", max_size=5), st.integers(0, 200))


@settings(max_examples=150)
@given(st.lists(texts, max_size=8), st.integers(1, 2), st.integers(1, 4000), st.booleans())
def test_the_budget_holds_and_every_id_is_accounted_for(bodies, opening, budget, compact):
    messages = [Message(id, "c", "ada", text, 0) for id, text in enumerate(bodies, 1)]
    entries = [Style(compact).entry(message) for message in messages]
    text, omitted, clipped = fit("c", entries[:opening], entries[opening:], budget)

    assert len(text.encode()) <= budget
    assert "\ufffd" not in text
    for id, body in enumerate(bodies, 1):
        is_shown = f"## [{id}] ada\n" in text
        assert is_shown != any(first <= id <= last for first, last in omitted)
        assert (id in clipped) == (f"`hubbub read c {id}`" in text)
        if is_shown and id not in clipped:
            assert f"## [{id}] ada\n{body}" in text
        if budget >= 600 and id in (1, len(bodies)):
            assert is_shown
    if budget >= 50:
        assert ("left out" in text) == bool(omitted)


def test_lost_messages_are_told_from_those_left_out():
    entries = map(Style(False).entry, [Gap("c", 1, 7, "retention"), Message(8, "c", "a", "hi", 0)])
    assert fit("c", list(entries), [], 100) == (
        "## [1-7] gone (retention)\n\n## [8] a\nhi\n",
        [],
        [],
    )
