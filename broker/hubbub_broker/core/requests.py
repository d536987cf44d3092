"""Turns a frame into a checked call of a verb, and an exception into the error for its reply.

A verb is a function whose keyword-only parameters are its arguments on the wire. Their annotations
are the types allowed, so a handler never sees a value of another type. Whole numbers lie between 0
and MAX_ID, other numbers are not negative, and `channel` is a valid name in lower case.
"""

from __future__ import annotations

import contextlib
import inspect
import logging
import math
import os
import types
import typing
from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from msgpack import OutOfData, Unpacker, unpackb

from hubbub.errors import HubbubError, OutcomeUnknown, Refused, bad_request, too_large
from hubbub.version import VERSION
from hubbub.wire import MAX_BATCH_BYTES, MAX_ID, PROTOCOL
from hubbub.wire.names import fold_name
from hubbub.wire.values import TRUSTED_BYTES, unpack_long
from hubbub_broker.core.peers import Peer
from hubbub_broker.files.disk import Unconfirmed, is_full

logger = logging.getLogger(__name__)

Handler = TypeVar("Handler", bound=Callable[..., Any])


@dataclass(slots=True)
class Park:
    """What a handler returns in order to wait. It is called again when `wait_key` is woken."""

    wait_key: Hashable
    timeout: float
    # The result or the error if the timeout ends first, or a function that gives it then.
    otherwise: Any
    # The events that wake the key. `core.events` has those of a new message.
    on: Sequence[Hashable] = ()
    # Given the broker and the request, this says cheaply that the handler would only park again.
    still_waits: Callable[[Any, Request], bool] | None = None


# What a handler with long work returns, to be called again after others have had a turn. It keeps
# its place in `request.progress`.
PAUSE = Park(None, math.inf, None)
WORK_SECONDS = 0.004  # how long such a handler works at a time
# As `Park.otherwise`, this has the handler called once more when the timeout ends.
RUN_AGAIN = object()


@dataclass(frozen=True, slots=True)
class Verb:
    """A handler, with what its signature says about its arguments on the wire."""

    name: str
    handler: Callable[..., Any]
    types: dict[str, frozenset[type]]
    required: frozenset[str]
    defaults: dict[str, Any]
    batched: bool
    local_only: bool


VERBS: dict[str, Verb] = {}
# A *form* is all of a request but its values. A client uses a few forms over and over, so each is
# checked once, and kept with its verb and the names of its numbers.
_GOOD_FORMS: dict[tuple[object, ...], tuple[Verb, list[str]]] = {}
_MOST_FORMS = 4096


def verb(
    name: str, *, batched: bool = False, local_only: bool = False
) -> Callable[[Handler], Handler]:
    """Register a handler, which is called as `handler(broker, request, **arguments)`.

    A `batched` verb may share one write with the requests around it, and so must not read the
    log. Any other verb sees everything before it written. Remote peers may not use a verb that is
    `local_only`. A handler that is a generator yields its parks, and goes on from there when it is
    woken. It must look its channels up again after each.
    """

    def register(handler: Handler) -> Handler:
        parameters = inspect.signature(handler, eval_str=True).parameters.values()
        arguments = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
        VERBS[name] = Verb(
            name,
            handler,
            {each.name: _wire_types(each.annotation) for each in arguments},
            frozenset(each.name for each in arguments if each.default is each.empty),
            {each.name: each.default for each in arguments if each.default is not each.empty},
            batched,
            local_only,
        )
        return handler

    return register


def _wire_types(annotation: Any) -> frozenset[type]:
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    options = typing.get_args(annotation) if is_union else [annotation]
    allowed = {typing.get_origin(option) or option for option in options}
    if float in allowed:
        allowed.add(int)
    return frozenset(allowed)


class Request:
    """One frame from a peer, from its arrival until its reply.

    It has defaults in place of an `__init__`, since one is made for every frame.
    """

    peer: Peer
    ref: Any = None
    verb: Verb
    arguments: dict[str, Any]
    size: int
    is_durable = False  # whether its caller wants the reply only after the fsync
    progress: Any = None  # what a parked handler keeps from one call to the next
    steps: Generator[Park, None, Any] | None = None  # a handler that is a generator, once begun
    # A handler may set this. It is called with the error if the request ends in one, and with
    # None if the caller will never get the reply.
    undo: Callable[[HubbubError | None], None] | None = None
    is_in_doubt: bool | None = None  # whether a part of it may have been carried out; see `once`
    # These are set while it is parked.
    number = 0
    park: Park
    deadline = math.inf  # which it also is during a pause
    cost: int  # in bytes of memory
    events: Sequence[Hashable]

    def decode(self, frame: bytes) -> Verb:
        """Fill in the request, or refuse it. `ref` is set first, so that a refusal can carry it."""
        self.size = size = len(frame)
        try:
            fields = unpack_long(frame) if size > TRUSTED_BYTES else unpackb(frame)
        except (ValueError, TypeError) as error:
            self.ref = _ref_at_start(frame)
            cause = str(error) or type(error).__name__
            raise bad_request(f"the request is not valid msgpack: {cause:.200}") from None
        try:
            protocol, ref, name, arguments = fields
            kinds = map(type, arguments.values())
            verb, numbers = _GOOD_FORMS[(name, protocol is PROTOCOL, type(ref), *arguments, *kinds)]
        except (AttributeError, KeyError, TypeError, ValueError):
            verb, numbers = self._check_form(fields)
            ref, arguments = self.ref, self.arguments
        self.ref, self.verb, self.arguments = ref, verb, arguments
        for name in numbers:
            if not 0 <= arguments[name] <= MAX_ID:
                _check_number(name, arguments[name])
        if "channel" in arguments:
            arguments["channel"] = fold_name(arguments["channel"])
        if size > MAX_BATCH_BYTES:
            raise too_large("the request", size, MAX_BATCH_BYTES)
        return verb

    def _check_form(self, fields: Any) -> tuple[Verb, list[str]]:
        """Check a request's names and types. Return its verb, and the names of its numbers."""
        if type(fields) is not list or len(fields) != 4:
            self._refuse_form(fields)
        protocol, ref, name, arguments = fields
        if type(protocol) is not int or type(ref) is not int or type(name) is not str:
            self._refuse_form(fields)
        if arguments is None:
            arguments = {}
        # `stop` is the same in every version, or an old broker could not be replaced.
        if type(arguments) is not dict or (protocol != PROTOCOL and name != "stop"):
            self._refuse_form(fields)
        self.ref, self.arguments = ref, arguments
        # Any verb takes `durable`, and no handler sees it. So no form that has it is remembered.
        if type(durable := arguments.pop("durable", None)) not in (bool, type(None)):
            raise bad_request(f"durable must be bool, not {type(durable).__name__}")
        self.is_durable = bool(durable)
        try:
            self.verb = verb = VERBS[name]
        except KeyError:
            raise _unsupported(f"the verb {name!r:.80}") from None
        for name, value in arguments.items():
            if type(value) not in verb.types.get(name, ()):
                if value is not None or name not in verb.types or name in verb.required:
                    raise self._wrong_type(name, type(value))
                # Nil stands for an optional argument's default. JavaScript sends it for undefined.
                arguments[name] = verb.defaults[name]
        if arguments.get("channel", "") is None:  # all who find this argument take it for a name
            del arguments["channel"]
        if missing := verb.required - arguments.keys():
            raise bad_request(f"{verb.name} needs {', '.join(sorted(missing))}")
        if len(_GOOD_FORMS) >= _MOST_FORMS:
            _GOOD_FORMS.clear()
        numbers = [name for name, value in arguments.items() if type(value) in (int, float)]
        if protocol == PROTOCOL:
            form = (verb.name, True, int, *arguments, *map(type, arguments.values()))
            _GOOD_FORMS[form] = verb, numbers
        return verb, numbers

    def _refuse_form(self, fields: Any) -> NoReturn:
        if type(fields) is list and [*map(type, fields[:2])] == [int, int]:
            protocol, self.ref = fields[:2]
            if protocol != PROTOCOL and fields[2:3] != ["stop"]:
                raise Refused(
                    "protocol",
                    f"the broker (Hubbub {VERSION}) speaks protocol {PROTOCOL}, not "
                    f"{protocol}; run `hubbub restart` with the newer installation",
                    protocol=PROTOCOL,
                )
        raise bad_request("a request is the array [protocol, ref, verb, arguments]")

    def _wrong_type(self, name: str, kind: type) -> Refused:
        if name not in self.verb.types:
            return _unsupported(f"the argument {name!r:.80} of {self.verb.name}")
        wanted = sorted(each.__name__ for each in self.verb.types[name] if each is not type(None))
        return bad_request(f"{name} must be {' or '.join(wanted)}, not {kind.__name__}")


def _check_number(name: str, value: float) -> None:
    if type(value) is int:
        raise bad_request(f"{name} must be from 0 to {MAX_ID}, not {value}")
    if not value >= 0:
        raise bad_request(f"{name} must be a number from 0 up, not {value}")


def _ref_at_start(frame: bytes) -> int | None:
    """The ref of a request whose arguments cannot be decoded, so that its caller is told."""
    unpacker = Unpacker()
    unpacker.feed(frame[:32])
    with contextlib.suppress(ValueError, TypeError, OutOfData):
        unpacker.read_array_header()
        unpacker.skip()
        ref = unpacker.unpack()
        return ref if type(ref) is int else None
    return None


def _unsupported(what: str) -> Refused:
    return Refused(
        "unsupported",
        f"the broker (Hubbub {VERSION}) does not know {what}; "
        "if it is older than this client, run `hubbub restart`",
    )


def storage_error(error: OSError) -> Refused:
    if is_full(error):
        return Refused("disk_full", f"the disk that holds {os.getcwd()} is full; free some space")
    return Refused("storage", f"the broker cannot use its disk: {error}")


def explain(error: Exception) -> HubbubError:
    """What to tell a client of an exception. No request may take the broker down."""
    if isinstance(error, HubbubError):
        return error
    if isinstance(error, Unconfirmed):
        message = f"the broker's disk failed in the middle of a change: {error.strerror}"
        return OutcomeUnknown("outcome_unknown", message)
    if isinstance(error, OSError):
        return storage_error(error)
    logger.error("a request failed unexpectedly", exc_info=error)
    return HubbubError("internal", f"the broker failed ({error!r:.200}); see broker.log")


def encode_error(error: HubbubError) -> dict[str, Any]:
    return {"code": error.code, "message": error.message, **error.details}


def attempt(action: Callable[[Any], None], argument: Any) -> None:
    """Do work that no client is waiting for, and log a failure in place of raising it."""
    try:
        action(argument)
    except Exception as error:
        logger.warning("%s", explain(error))
