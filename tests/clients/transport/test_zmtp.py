import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubbub.transport import Disconnected
from hubbub.wire.zmtp import GREETING, Parser, encode_frame, ready_command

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
    assert (parser.ready, list(parser.frames)) == (True, frames)


def test_each_frame_is_given_with_its_last_byte_and_no_sooner():
    parser = Parser()
    parser.feed(OPENING[:-1])
    assert not parser.ready
    parser.feed(OPENING[-1:])
    assert parser.ready
    for body in (b"", b"x" * 255, b"x" * 256):
        for byte in encode_frame(body):
            assert not parser.frames
            parser.feed(bytes([byte]))
        assert parser.frames.pop() == body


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
        (GREETING + b"\x04\x09\x05ERROR\x02no", "refused the connection: b'no'"),
        (OPENING + b"\x01\x01a\x00\x01b", "multipart"),
        (OPENING + b"\x80\x00", "flags 0x80"),
    ],
)
def test_a_peer_that_is_no_broker_is_dropped(stream, cause):
    with pytest.raises(Disconnected, match=cause):
        Parser().feed(stream)
