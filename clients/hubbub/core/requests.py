"""How a request becomes a frame, and how a reply's error becomes an exception. No I/O."""

from typing import Any

from hubbub.errors import HubbubError, OutcomeUnknown, Refused, bad_request, too_large
from hubbub.wire import MAX_BATCH_BYTES, MAX_MESSAGE_BYTES, MAX_VALUES, PROTOCOL
from hubbub.wire.fields import check_sizes
from hubbub.wire.values import check_values

# The length of the random ids that a client makes up: send keys, reader ids and listeners' tokens.
RANDOM_ID_BYTES = 10


def encode_request(pack: Any, ref: int, verb: str, arguments: dict[str, Any]) -> bytes:
    try:
        frame: bytes = pack((PROTOCOL, ref, verb, arguments))
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise bad_request(f"text must be valid Unicode, and {character!r} is not") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise bad_request(f"cannot encode this {verb}: {error}") from None
    # The broker checks these limits too, but it drops an oversized publish without an answer.
    if len(frame) > MAX_VALUES:
        if len(frame) > MAX_BATCH_BYTES:
            raise too_large(f"this {verb}", len(frame), MAX_BATCH_BYTES)
        check_values(f"this {verb}", frame, MAX_VALUES)
    return frame


def decode_error(error: dict[str, Any]) -> HubbubError:
    code, message = error.pop("code"), error.pop("message")
    return (OutcomeUnknown if code == "outcome_unknown" else Refused)(code, message, **error)


def explain_size(refusal: Refused, arguments: dict[str, Any]) -> None:
    """If a request is too large because one message is, name the limit on messages instead."""
    if refusal.code == "too_large" and refusal.details["size"] > MAX_MESSAGE_BYTES:
        check_sizes(arguments["texts"], arguments.get("extras"))
