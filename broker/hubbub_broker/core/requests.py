"""Turns a frame into a checked call of a verb.

A verb is a function whose keyword-only parameters are its arguments on the wire. Their annotations
are the types allowed, so a handler never sees a value of another type. Whole numbers lie between 0
and MAX_ID, other numbers are not negative, and `channel` is a valid name in lower case.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import msgpack

from hubbub.errors import HubbubError, Refused, bad_request, too_large
from hubbub.version import VERSION
from hubbub.wire import MAX_BATCH_BYTES, MAX_ID, PROTOCOL
from hubbub.wire.names import channel_name
from hubbub_broker.unpacking import TRUSTED_BYTES, unpack_long

Handler = TypeVar("Handler", bound=Callable[..., Any])


# The identity of a remote peer whose key is no longer admitted. No alias is empty.
REVOKED = ""


class Origin(Protocol):
    def reply(self, peer: bytes, ref: Any, error: dict[str, Any] | None, result: Any) -> bool:
        """Send a reply. Return False if the peer is gone or not reading."""


class Park(NamedTuple):
    """A handler's answer "not yet": run me again when `topic` is woken."""

    topic: Hashable
    timeout: float
    otherwise: Any  # the result, or the error, if the timeout ends first


@dataclass(frozen=True)
class Verb:
    handler: Callable[..., Any]
    types: dict[str, frozenset[type]]
    required: frozenset[str]
    batched: bool
    local_only: bool


VERBS: dict[str, Verb] = {}


def verb(
    name: str, *, batched: bool = False, local_only: bool = False
) -> Callable[[Handler], Handler]:
    """Register a handler, which is called as `handler(broker, request, **arguments)`.

    A `batched` verb shares its commit with the requests queued behind it, and so must not read the
    log. Any other verb sees everything before it committed. A remote key is refused a `local_only`.
    """

    def register(handler: Handler) -> Handler:
        parameters = inspect.signature(handler, eval_str=True).parameters.values()
        arguments = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
        VERBS[name] = Verb(
            handler,
            {each.name: _wire_types(each.annotation) for each in arguments},
            frozenset(each.name for each in arguments if each.default is each.empty),
            batched,
            local_only,
        )
        return handler

    return register


def _wire_types(annotation: Any) -> frozenset[type]:
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    options = typing.get_args(annotation) if is_union else [annotation]
    allowed = {typing.get_origin(option) or option for option in options}
    return frozenset(allowed | {int} if float in allowed else allowed)


class Request:
    """`origin` is None for a publish, which gets no reply. `identity` is a remote key's alias."""

    __slots__ = (
        "arguments",
        "identity",
        "name",
        "origin",
        "peer",
        "progress",
        "ref",
        "size",
        "undo",
        "verb",
    )
    name: str
    verb: Verb
    arguments: dict[str, Any]

    def __init__(self, origin: Origin | None, peer: bytes, identity: str | None) -> None:
        self.origin = origin
        self.peer = peer
        self.identity = identity
        self.ref: Any = None
        self.progress: Any = None  # what a parked handler keeps from one run to the next
        # A handler may set this. It is called if the commit fails, with the error, or if the reply
        # cannot be delivered, with None.
        self.undo: Callable[[HubbubError | None], None] | None = None

    def decode(self, frame: bytes) -> None:
        """Fill in the request, or refuse it. `ref` is set first, so that a refusal can carry it."""
        self.size = len(frame)
        try:
            fields = unpack_long(frame) if self.size > TRUSTED_BYTES else msgpack.unpackb(frame)
        except (ValueError, TypeError) as error:
            cause = str(error) or type(error).__name__
            raise bad_request(f"the request is not valid msgpack: {cause:.200}") from None
        if (
            type(fields) is not list
            or len(fields) < 2
            or not type(fields[0]) is type(fields[1]) is int
        ):
            raise bad_request("a request is the array [protocol, ref, verb, arguments]")
        self.ref = fields[1]
        # `stop` is the same in every version, or the advice below could not be followed.
        if fields[0] != PROTOCOL and fields[2:3] != ["stop"]:
            raise Refused(
                "protocol",
                f"the broker (Hubbub {VERSION}) speaks protocol {PROTOCOL}, not "
                f"{fields[0]}; run `hubbub restart` with the newer installation",
                protocol=PROTOCOL,
            )
        if len(fields) != 4 or type(fields[2]) is not str or type(fields[3]) is not dict:
            raise bad_request("a request is the array [protocol, ref, verb, arguments]")
        if self.size > MAX_BATCH_BYTES:
            raise too_large("the request", self.size, MAX_BATCH_BYTES)
        _, _, self.name, self.arguments = fields
        try:
            self.verb = VERBS[self.name]
        except KeyError:
            raise _unsupported(f"the verb {self.name!r:.80}") from None
        self._check_arguments()

    def _check_arguments(self) -> None:
        arguments, allowed = self.arguments, self.verb.types
        for name, value in arguments.items():
            kind = type(value)
            if kind not in allowed.get(name, ()):
                raise self._wrong_type(name, kind)
            if kind is int:
                if not 0 <= value <= MAX_ID:
                    raise bad_request(f"{name} must be from 0 to {MAX_ID}, not {value}")
            elif kind is float and not value >= 0:
                raise bad_request(f"{name} must be a number from 0 up, not {value}")
        if not arguments.keys() >= self.verb.required:
            missing = ", ".join(sorted(self.verb.required - arguments.keys()))
            raise bad_request(f"{self.name} needs {missing}")
        if "channel" in arguments:
            arguments["channel"] = channel_name(arguments["channel"])

    def _wrong_type(self, name: str, kind: type) -> Refused:
        if name not in self.verb.types:
            return _unsupported(f"the argument {name!r:.80} of {self.name}")
        wanted = sorted(each.__name__ for each in self.verb.types[name] if each is not type(None))
        return bad_request(f"{name} must be {' or '.join(wanted)}, not {kind.__name__}")


def _unsupported(what: str) -> Refused:
    return Refused(
        "unsupported",
        f"the broker (Hubbub {VERSION}) does not know {what}; "
        "if it is older than this client, run `hubbub restart`",
    )
