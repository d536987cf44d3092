"""What must hold of each parser, whatever bytes it is given. Each comes with seed inputs."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import msgpack

from hubbub.errors import HubbubError
from hubbub.transport import Disconnected
from hubbub.wire import zmtp
from hubbub.wire.fields import check_extra
from hubbub.wire.records import FILE_HEADER, bodies, is_intact, seal_batch
from hubbub.wire.scan import scan
from hubbub_broker.core.failures import encode_error
from hubbub_broker.core.requests import Request
from hubbub_broker.unpacking import check_cost
from tests.soak.bad_requests import plausible_arguments
from tests.soak.peers import request


def _parse(pieces):
    parser = zmtp.Parser()
    try:
        for piece in pieces:
            parser.feed(piece)
    except Disconnected:
        return [*parser.frames, "refused"]
    return [*parser.frames, parser.ready]


def zmtp_frames(data):
    """The first byte says how the rest is split, which must make no difference."""
    step, stream = data[0] + 1 if data else 1, data[1:]
    pieces = [stream[start : start + step] for start in range(0, len(stream), step)]
    assert _parse(pieces) == _parse([stream])


_BATCHES = [
    seal_batch(id, 1, id, msgpack.packb(["ada", None, 0, ["text " * id], None]))
    for id in range(1, 5)
]
_SEGMENT = FILE_HEADER + b"".join(_BATCHES)


def _scan(data):
    found = scan(data, "the input")
    lost = sum(end - start for start, end in found.damage) + found.torn_bytes
    header = len(FILE_HEADER) if data.startswith(FILE_HEADER) else 0
    assert header + len(found.records) + lost == len(data), "every byte is accounted for"
    assert is_intact(found.records)
    return found


def segment_scan(data):
    """Scan the input as a file. Then write it over a sound segment, where its first byte says."""
    _scan(data)
    start, damage = data[0] if data else 0, data[1:]
    found = _scan(_SEGMENT[:start] + damage + _SEGMENT[start + len(damage) :])
    bodies(found.records)
    for batch in _BATCHES:
        if _SEGMENT.index(batch) + len(batch) <= start:
            assert batch in found.records, "damage never costs what lies before it"


def request_decoding(data):
    with contextlib.suppress(ValueError):
        check_cost(data)
    decoded = Request(None, b"", None)
    try:
        decoded.decode(data)
        for extra in decoded.arguments.get("extras") or ():
            if type(extra) is dict:
                check_extra(extra)
    except HubbubError as refusal:
        msgpack.packb([decoded.ref, encode_error(refusal), None])
    else:
        assert decoded.verb.required <= decoded.arguments.keys()
        assert all(type(x) in decoded.verb.types[name] for name, x in decoded.arguments.items())


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]


_HANDSHAKE = zmtp.GREETING + zmtp.ready_command(b"ROUTER")
_EXTRA = {"to": ["bob"], "in_reply_to": 1, "kind": "topic", "data": {"a": [1.5, b"b", None]}}

TARGETS = {
    "zmtp_frames": Target(
        zmtp_frames, [b"\3" + _HANDSHAKE + zmtp.encode_frame(b"x" * size) for size in (0, 9, 300)]
    ),
    "segment_scan": Target(segment_scan, [_SEGMENT, _BATCHES[0], b"\x50\0", b"\x50" + _BATCHES[3]]),
    "request_decoding": Target(
        request_decoding,
        [
            request("send", channel="a", alias="ada", texts=["x"], extras=[_EXTRA]),
            *(request(verb, **arguments) for verb, arguments in plausible_arguments().items()),
        ],
    ),
}
