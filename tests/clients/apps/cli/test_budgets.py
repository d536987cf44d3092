import json

import pytest

from hubbub.apps.output_limit import fit_listing
from tests.clients.apps.cli.helpers import texts

TEXT = 'é語🌿"\n' * 1500


@pytest.mark.parametrize(
    "fields", [{}, {"data": {"n": 1}}, {"data": {"log": "語" * 3000}, "summary": "s" * 5000}]
)
def test_the_pages_of_a_message_fit_and_add_up_to_it(command, join, channel, fields):
    join("ada").send(channel, TEXT, **fields)
    text, rest, offset = "", "", 0
    while offset is not None:
        _, output, _ = command("read", channel, 1, "--offset", offset, "--max-bytes", 4000)
        assert len(output.encode()) <= 4000
        page = json.loads(output)
        text, rest = text + page["message"]["text"], rest + page.get("rest", "")
        offset = page.get("next_offset")
    whole = page["message"] | {"text": text} | json.loads(rest or "{}")
    assert whole == join().read(channel, 1).to_dict()


def test_read_is_whole_unless_asked_and_warns_of_its_size(command, call, join, channel):
    join("ada").send(channel, "x" * 30_000)
    _, output, errors = command("read", channel, 1)
    assert len(json.loads(output)["message"]["text"]) == 30_000 and "--max-bytes" in errors
    _, output, errors = command("read", channel, 1, "--text", "--offset", 0)
    assert len(output) <= 24_000 and not errors
    assert output.endswith(f"-- more: --offset {output.count('x')}\n")
    assert "end, 30000, not" in call("read", channel, 1, "--offset", 30_001)["message"]
    assert "--offset 0" in call("pull", channel, "--as", "bob")["messages"][0]["truncation_hint"]


def test_grep_pages_by_cursor(command, call, join, channel):
    sent = [f"{'miss' if n % 3 else 'match'} {n} {'x' * 100}" for n in range(90)]
    join("ada").send_many(channel, sent)
    found, page = [], {"cursor": 0, "remaining": 1}
    while page["remaining"]:
        _, output, _ = command(
            "grep", channel, "match", "--since", page["cursor"], "--max-bytes", "1K"
        )
        assert len(output) <= 1024
        found += texts(page := json.loads(output))
    assert found == sent[::3]
    assert texts(call("grep", channel, "match", "--last", 5, "--since", 85)) == [sent[87]]


def test_a_listing_cuts_its_texts_and_then_its_items(command, call, join, channel):
    hub = join("ada")
    for n in range(8):
        hub.open(f"{channel}.{n}", topic="語" * 16_000)
    _, output, _ = command("topic", f"{channel}.0", "--max-bytes", 4000)
    assert 3900 < len(output.encode()) <= 4000 and json.loads(output)["topic"].endswith("語…")
    _, output, _ = command("list", "--max-bytes", 2000)
    listing = json.loads(output)
    assert len(output.encode()) <= 2000
    assert len(listing["channels"]) + listing["omitted"] == len(call("list")["channels"])
    for n in range(8):
        hub.close_channel(f"{channel}.{n}", purge=True)


def test_a_long_map_is_cut_like_a_list():
    listing = fit_listing({"total": 500, "channels": {f"c{n}": 1 for n in range(500)}}, 1000)
    assert listing["total"] == len(listing["channels"]) + listing["omitted"] > listing["omitted"]
