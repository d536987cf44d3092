"""Requests with every kind of value in every field of every verb that the broker has."""

import math

import msgpack

from hubbub.wire import PROTOCOL
from hubbub.wire.fields import FIELD_TYPES
from hubbub_broker import verbs
from hubbub_broker.core.requests import VERBS

CHANNEL = "junk"
TOKEN = "junk"


# Packing recurses, so this is replaced afterwards by a list about as deep as msgpack unpacks.
_DEEP = ["deep"]
_SCALARS = [None, True, 0, -1, 1, 2**64 - 1, 0.5, math.nan, math.inf, "", "\0", "x" * 300, b"\xff"]
_ODD = [msgpack.ExtType(1, b"x"), msgpack.Timestamp(1), [], {}, _DEEP]
VALUES = [*_SCALARS, *_ODD, [None], [[]], [[0] * 5], [{}], [_DEEP], {CHANNEL: _DEEP}, {b"k": 1}]

_BY_TYPE = {str: "junk", int: 1, bool: False, bytes: b"junk", list: [], dict: {}}
_BY_NAME = {
    "channel": CHANNEL,
    "token": TOKEN,
    "texts": ["junk"],
    "channels": {CHANNEL: 0},
    "cursor": 1,
    "pattern": "*",
    "names": ["junk"],
    "value": msgpack.packb("junk"),
    "timeout": 0,
}


def pack(value):
    return msgpack.packb(value).replace(msgpack.packb(_DEEP), b"\x91" * 1015 + b"\x90")


def plausible_arguments():
    """By verb, arguments of the right types, with which it answers at once. `stop` is left out."""
    verbs.register_all()
    return {
        name: {
            field: _BY_NAME[field]
            if field in _BY_NAME
            else next(value for kind, value in _BY_TYPE.items() if kind in types)
            for field, types in verb.types.items()
            if field in verb.required or field == "timeout"
        }
        for name, verb in VERBS.items()
        if name != "stop"
    }


def misfilled():
    """Yield (verb, field, value, frame), each with one field changed."""
    plausible = plausible_arguments()
    for name, arguments in plausible.items():
        for field in VERBS[name].types:
            for value in VALUES:
                if field != "timeout" or type(value) not in (int, float):  # it would really wait
                    yield name, field, value, pack([PROTOCOL, 1, name, arguments | {field: value}])
    for field in [*FIELD_TYPES, "data"]:
        for value in VALUES:
            arguments = plausible["send"] | {"extras": [{field: value}]}
            yield "send", "extras", arguments["extras"], pack([PROTOCOL, 1, "send", arguments])


def misshapen():
    """Yield frames whose envelope is wrong, or may be."""
    envelope = [PROTOCOL, 1, "info", {}]
    for value in VALUES:
        yield pack(value)
        for place in range(len(envelope) + 1):
            yield pack([*envelope[:place], value, *envelope[place + 1 :]])
    whole = pack(envelope)
    yield from (whole[:size] for size in range(len(whole)))
    yield from (whole + b"\0", b"\xc1", b"\xa1\xff", b"\x91" * 5000, b"\x81\x01\x02")
