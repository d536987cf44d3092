import pytest

from bench.errors import TrialFailed
from bench.messages import check_delivery, check_merged, check_shared_out, numbered_texts

SENT = numbered_texts(4, 32)
A, B, C, D = SENT


@pytest.mark.parametrize("size", [12, 13, 256, 65_536])
def test_bodies_differ_and_have_the_size_asked_for(size):
    texts = numbered_texts(3, size)
    assert len(set(texts)) == 3
    assert {len(text.encode()) for text in texts} == {size}


@pytest.mark.parametrize(
    ("received", "complaint"),
    [
        pytest.param([A, C, D], "message 1 ", id="lost"),
        pytest.param([A, B, C], "sent 4 messages, but 3", id="last lost"),
        pytest.param([A, B, B, C], "message 2 ", id="repeated"),
        pytest.param([A, B, C, D, D], "sent 4 messages, but 5", id="last repeated"),
        pytest.param([A, C, B, D], "message 1 ", id="swapped"),
        pytest.param([A, B, C, D[:-1]], "31 of 32 bytes", id="cut short"),
    ],
)
def test_a_faulty_delivery_is_caught(received, complaint):
    with pytest.raises(TrialFailed, match=complaint):
        check_delivery(SENT, received)


def test_senders_may_interleave_but_each_must_stay_in_order():
    other = numbered_texts(2, 32, sender=1)
    check_merged([[A, B], other], [other[0], A, other[1], B])
    with pytest.raises(TrialFailed, match="message 0 "):
        check_merged([[A, B], other], [other[1], A, other[0], B])
    with pytest.raises(TrialFailed, match="nobody sent"):
        check_merged([[A, B]], [A, other[0], B])


@pytest.mark.parametrize(
    "shares",
    [
        pytest.param([[A, C], [B]], id="lost"),
        pytest.param([[A, B, C], [B, D]], id="done twice"),
        pytest.param([[C, A], [B, D]], id="out of order"),
    ],
)
def test_each_job_must_go_to_one_worker_in_order(shares):
    check_shared_out(SENT, [[A, C], [B, D], []])
    with pytest.raises(TrialFailed):
        check_shared_out(SENT, shares)
