import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubbub.wire.zmtp import (
    GREETING,
    Command,
    Parser,
    ProtocolError,
    encode_envelope,
    encode_frame,
    ready_command,
    socket_type_in,
)

OPENING = GREETING + ready_command(b"ROUTER")
PING = b"\x04\x07\x04PING\0\0"

# Sizes on both sides of the step from a short frame to a long one.
bodies = st.binary(max_size=8) | st.binary(min_size=254, max_size=258)


@given(st.lists(bodies, max_size=6), st.lists(st.integers(1, 300), min_size=1), st.booleans())
def test_the_frames_are_the_same_however_the_bytes_are_split(frames, sizes, with_commands):
    stream = OPENING + (PING if with_commands else b"").join(map(encode_frame, frames))
    parser, position = Parser(), 0
    for size in itertools.cycle(sizes):
        parser.feed(stream[position : position + size])
        position += size
        if position >= len(stream):
            break
    ready, *items = parser.items
    assert socket_type_in(ready) == b"ROUTER"
    assert [item for item in items if item != Command(b"PING", b"\0\0")] == frames


def test_each_frame_is_given_with_its_last_byte_and_no_sooner():
    parser = Parser()
    parser.feed(OPENING[:-1])
    assert not parser.items
    parser.feed(OPENING[-1:])
    assert parser.items.pop().name == b"READY"
    for body in (b"", b"x" * 255, b"x" * 256):
        for byte in encode_frame(body):
            assert not parser.items
            parser.feed(bytes([byte]))
        assert parser.items.pop() == body


def test_a_message_of_several_frames_is_given_whole():
    parser = Parser()
    parser.feed(OPENING + encode_envelope([b"id", b""]) + encode_frame(b"a") + encode_frame(b"b"))
    assert list(parser.items)[1:] == [[b"id", b"", b"a"], b"b"]


def test_frames_are_laid_out_as_the_rfc_says():
    assert encode_frame(b"x" * 255)[:3] == b"\x00\xffx"
    assert encode_frame(b"x" * 256)[:10] == b"\x02\0\0\0\0\0\0\x01\0x"
    assert ready_command(b"SUB") == b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03SUB"


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        (b"HTTP/1.1 400 Bad Request".ljust(64), "does not speak ZMTP"),
        (GREETING.replace(b"NULL\0", b"CURVE"), "NULL mechanism"),
        (GREETING.replace(b"\x7f\x03", b"\x7f\x01"), "ZMTP 3"),
        (OPENING + b"\x01\x01a" * 17, "multipart"),
        (OPENING + b"\x03" + (256).to_bytes(8), "multipart"),
        (OPENING + b"\x02" + (1001).to_bytes(8), "1,001 bytes; the limit is 1,000"),
        (OPENING + b"\x06" + (4097).to_bytes(8), "the limit is 4,096"),
        (OPENING + b"\x80\x00", "flags 0x80"),
    ],
)
def test_a_breach_is_refused_before_its_body_comes(stream, cause):
    with pytest.raises(ProtocolError, match=cause):
        Parser(1000).feed(stream)
