"""Ways to misuse a broker. None of these clients ever reads.

Each is a generator of (socket role, bytes to write), whose length grows with `rounds`.
"""

import itertools

from hubbub.wire import channel_prefix
from hubbub.wire.zmtp import encode_frame
from tests.soak import bad_requests
from tests.soak.peers import MORE, SOCKET_TYPES, request

MIB = 1 << 20
# Channels that the harness fills, or archives, beforehand.
LARGE, MEDIUM, ARCHIVED = "large", "medium", "archived"
_LARGE_TEXT = "x" * MIB


def _framed(verb, **arguments):
    return "publish" if verb == "publish" else "verbs", encode_frame(request(verb, **arguments))


def large_replies(name, rounds, dice):
    return itertools.repeat(_framed("pull", channel=LARGE), rounds * 10)


def small_replies(name, rounds, dice):
    return itertools.repeat(_framed("read", channel=MEDIUM, id=1), rounds * 300)


def stalled_subscriber(name, rounds, dice):
    yield "subscribe", encode_frame(b"\x01" + channel_prefix(name))
    largest_that_fans_out = _framed("send", channel=name, alias=name, texts=["x" * 95_000])
    for _ in range(rounds * 4):
        yield largest_that_fans_out
        yield _framed("info")  # so that each send has a write, and a frame, of its own


def large_sends(name, rounds, dice):
    return itertools.repeat(_framed("send", channel=name, alias=name, texts=[_LARGE_TEXT]), rounds)


def large_publishes(name, rounds, dice):
    message = _framed("publish", channel=name, alias=name, texts=[_LARGE_TEXT])
    return itertools.repeat(message, rounds)


def small_publishes(name, rounds, dice):
    role, data = _framed("publish", channel=name, alias=name, texts=["x"])
    return itertools.repeat((role, data * 300), rounds)


def refused_publishes(name, rounds, dice):
    for _ in range(rounds * 7):
        run = {"key": dice.randbytes(10), "seq": 1}
        yield _framed("publish", channel=ARCHIVED, alias=name, texts=[_LARGE_TEXT], **run)


def oversize(name, rounds, dice):
    for role in SOCKET_TYPES:
        yield role, b"\x02" + (1 << 40).to_bytes(8)  # the start of a frame of a terabyte
    yield _framed("send", channel=name, alias=name, texts=["x" * (8 * MIB + 1)])


def expanding(name, rounds, dice):
    size = min(MIB, rounds << 15)
    empty_lists = b"\xdd" + size.to_bytes(4) + b"\x90" * size
    claimed_lists = ((b"\xdd" + size.to_bytes(4)) * 1000).ljust(size + 1, b"\0")
    for _ in range(1 + rounds // 10):
        yield "verbs", encode_frame(empty_lists)
        yield "verbs", encode_frame(claimed_lists)


def wrong_types(name, rounds, dice):
    frames = [*bad_requests.misshapen(), *(case[-1] for case in bad_requests.misfilled())]
    for frame in dice.choices(frames, k=rounds * 30):
        yield dice.choice(["verbs", "verbs", "publish"]), encode_frame(frame)


def junk(name, rounds, dice):
    for _ in range(rounds * 30):
        role = dice.choice([*SOCKET_TYPES])
        parts = [dice.choice([b"", b"\0a", b"\x01a", dice.randbytes(9)]) for _ in range(3)]
        multipart = b"".join(MORE + encode_frame(part)[1:] for part in parts)
        yield role, multipart + encode_frame(parts[0])
        if dice.random() < 0.3:
            yield role, dice.randbytes(dice.randrange(1, 200))  # not even a frame


def subscriptions(name, rounds, dice):
    for _ in range(rounds * 4):
        yield "subscribe", b"".join(encode_frame(b"\x01" + dice.randbytes(79)) for _ in range(100))


def endless_multipart(name, rounds, dice):
    for _ in range(rounds):
        role, size = dice.choice([*SOCKET_TYPES]), dice.choice([0, 200, MIB])
        part = b"\x03" + size.to_bytes(8) + bytes(size)  # a long frame, with more to follow
        yield role, part * (2 * MIB // len(part))


def unfinished_frames(name, rounds, dice):
    size = min(16, rounds) * MIB
    yield dice.choice([*SOCKET_TYPES]), encode_frame(bytes(size))[:-1]


def parked_requests(name, rounds, dice):
    for _ in range(rounds * 100):
        yield _framed("flush", channel=name, alias=name, key=dice.randbytes(10), seq=1, timeout=60)
        yield _framed("claim", channel=name, group=dice.randbytes(8).hex(), timeout=60)


def aliases_and_keys(name, rounds, dice):
    for _ in range(rounds * 100):
        alias, key = dice.randbytes(32).hex(), dice.randbytes(128).hex()
        yield _framed("send", channel=name, alias=alias, key=key, texts=["x"])
        yield _framed("commit", channel=MEDIUM, alias=alias, cursor=1)


def channels(name, rounds, dice):
    for number in range(rounds * 10):
        yield _framed("send", channel=f"{name}.{number}", alias=name, texts=["x"])


KINDS = {
    kind.__name__: kind
    for kind in (
        large_replies,
        small_replies,
        stalled_subscriber,
        large_sends,
        large_publishes,
        small_publishes,
        refused_publishes,
        oversize,
        expanding,
        wrong_types,
        junk,
        subscriptions,
        endless_multipart,
        unfinished_frames,
        parked_requests,
        aliases_and_keys,
        channels,
    )
}
