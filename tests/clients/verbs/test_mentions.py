import time

import pytest

from hubbub.verbs.mentions import find_mentions
from hubbub.wire import MAX_ADDRESSEES, MAX_MESSAGE_BYTES


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("@ada", ["ada"]),
        ("ask @ada, (@bob) or **@eve**?", ["ada", "bob", "eve"]),
        ("thanks @worker-2. See @a.b_c's note", ["worker-2", "a.b_c"]),
        ("@Ada and @ADA", ["Ada"]),
        ("@Zoe\u0308 @देवी @李明，你好", ["Zoe\u0308", "देवी", "李明"]),
        ("- list\n    - @ada", ["ada"]),
        ("```\n@property\n```\n@ada", ["ada"]),
        ("```py\r\n@property\r\n```\r\n@ada\r\n", ["ada"]),
        ("````\n```\n@inside\n````\n@ada", ["ada"]),
        ("`@property` but a stray ` and @ada", ["ada"]),
        ("ada@example.com first.last+tag@example.com", []),
        ("https://example.com/@ada @types/node @ada@example.social", []),
        ("@cache(size=1) @ @@ \\@ada", []),
        ("~~~\n@never_closed", []),
        ("> ```\n> @quoted\n> ```", []),
        ("text\n\n    @indented", []),
        ("@" + "a" * 65, []),
    ],
)
def test_what_is_a_mention(text, names):
    assert find_mentions(text) == names


def test_mentions_stop_at_the_limit_on_addressees():
    assert len(find_mentions(" ".join(f"@n{number}" for number in range(999)))) == MAX_ADDRESSEES


@pytest.mark.parametrize(
    ("opening", "unit"),
    [
        ("", "`"),
        ("", "@"),
        ("", " "),
        ("@a", "."),
        ("@a", "\u0315\u0300"),  # out of order, which normalising sorts in quadratic time
        ("    ", "1"),
        ("```", "a"),
        ("````\n", "```\n"),
        pytest.param("", "` `` ``` " + "a" * 500, id="unclosed spans"),
    ],
)
def test_hostile_text_takes_linear_time(opening, unit):
    """At this size, quadratic work would take hours."""
    text = opening + unit * (MAX_MESSAGE_BYTES // len(unit.encode())) + "` @"
    began = time.process_time()
    find_mentions(text)
    assert time.process_time() - began < 30
