import dataclasses
import datetime

from tests.harness import fails, in_thread


@dataclasses.dataclass
class Plan:
    due: datetime.datetime
    steps: tuple


def encode(value):
    if dataclasses.is_dataclass(value):
        return dataclasses.asdict(value)
    if isinstance(value, datetime.datetime):
        return value.isoformat()
    raise TypeError(f"no way to encode a {type(value).__name__}")


PLAN = Plan(datetime.datetime(2030, 1, 2, tzinfo=datetime.UTC), (1, b"2"))
PLAIN = {"due": "2030-01-02T00:00:00+00:00", "steps": [1, b"2"]}


def test_encode_serves_every_way_to_store_a_value(front, shared_home, join, channel):
    ada, bob = front("ada", home=shared_home, encode=encode), join("bob")
    asking = in_thread(ada.ask, channel, data=PLAN, to="bob")
    question = bob.wait(channel).messages[0]
    bob.send(channel, "yes", in_reply_to=question.id)
    assert (asking().text, question.data) == ("yes", PLAIN)
    ada.send(channel, data=PLAN)
    ada.send(channel, data=PLAN, key="the general way")
    ada.send_many(channel, ["a", "b"], data=[PLAN, None])
    ada.publish(channel, data={"plans": [PLAN]})
    ada.flush()
    sent = [message.data for message in bob.pull(channel).messages]
    assert sent == [PLAIN, PLAIN, PLAIN, None, {"plans": [PLAIN]}]
    assert ada.put(channel, "plan", PLAN).value == bob.get(channel, "plan").value == PLAIN


def test_what_cannot_be_encoded_is_refused_with_the_cause(connect, shared_home, channel):
    for function, value, cause in (
        (None, PLAN, "type Plan; connect(encode="),
        (encode, {1, 2}, "no way to encode a set"),
        (lambda same: same, PLAN, "Plan"),
        (lambda plan: [plan], PLAN, "recursion"),
        (lambda plan: {1: 2}, PLAN, "keys in data must be strings"),
    ):
        ada = connect("ada", home=shared_home, encode=function)
        with fails("bad_request", cause):
            ada.send(channel, data=value)
        with fails("bad_request", cause):
            ada.put(channel, "key", value)
    assert (ada.history(channel), ada.keys(channel)) == ([], [])
    with fails("bad_request", "encode must be a function"):
        connect(encode="json")
