"""Which messages are jobs, when they are due, and the limits of a work queue."""

import math
from typing import Any

from hubbub.errors import bad_request, too_large
from hubbub.wire.names import channel_name

DEFAULT_LEASE_SECONDS = 300.0
MAX_LEASE_SECONDS = 30 * 24 * 3600
MAX_DELAY_SECONDS = 365 * 24 * 3600
DEFAULT_BACKOFF_SECONDS = 1
# A backoff stops doubling here.
BACKOFF_CAP_SECONDS = 600
DEFAULT_MAX_ATTEMPTS = 5
MAX_JOBS_LISTED = 1000
MAX_CHANNELS_PER_CLAIM = 16
MAX_ORDER_KEY_LENGTH = 256
MAX_ERROR_LENGTH = 2000
# The fields of a message that only a job can have.
JOB_FIELDS = ("order_key", "parent")
_MAY_BE_NO_JOB = frozenset(("kind", "in_reply_to", "about", "aborted", "to_human", "done"))

JobId = tuple[str, int]  # a channel, and the id of a job there


def is_job(extra: dict[str, Any] | None) -> bool:
    """Replies and notes are not jobs, so workers may post them on the queue's own channel."""
    if not extra or _MAY_BE_NO_JOB.isdisjoint(extra):
        return True
    return (
        extra.get("kind", "message") == "message"
        and "in_reply_to" not in extra
        and "about" not in extra
        and "aborted" not in extra
        and not extra.get("to_human")  # no worker could answer it
        and not extra.get("done")
    )


def due_at(ts: int, extra: dict[str, Any] | None) -> int:
    """The Unix milliseconds before which a job is not handed out, or 0 if it has no delay."""
    delay = extra.get("delay_ms") if extra else None
    # An import may have stored a field of this name with any value.
    return ts + min(delay, MAX_DELAY_SECONDS * 1000) if type(delay) is int and delay > 0 else 0


def delay_ms(name: str, seconds: float) -> int:
    """Check a delay, and round it up so that no job is early."""
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise bad_request(f"{name} must be a number of seconds, not {type(seconds).__name__}")
    if not 0 <= seconds <= MAX_DELAY_SECONDS:
        raise bad_request(f"{name} must be from 0 to {MAX_DELAY_SECONDS:,} seconds, not {seconds}")
    return math.ceil(seconds * 1000)


def check_delayed(extra: dict[str, Any]) -> None:
    """Refuse a new message whose `delay_ms` could not be honoured."""
    delay_ms("delay", extra["delay_ms"] / 1000)
    if not is_job(extra):
        raise bad_request("only a job can be delayed, and a reply, a done or a topic is not a job")


def parent_of(extra: dict[str, Any] | None) -> JobId | None:
    """The job whose child this one is. An import may have stored any value under that name."""
    parent = extra.get("parent") if extra else None
    if type(parent) is dict and type(parent.get("channel")) is str and _is_id(parent.get("id")):
        return parent["channel"], parent["id"]
    return None


def check_job_field(extra: dict[str, Any], field: str) -> None:
    """Refuse a new message whose `about`, `order_key` or `parent` could not be honoured."""
    value = extra[field]
    if field == "about":
        if not _is_id(value):
            raise bad_request(f"about must be the id of a job, not {value!r:.80}")
    elif not is_job(extra):
        raise bad_request(f"only a job can have {field}, and a reply, a note or a done is no job")
    elif field == "parent":
        if not parent_of(extra) or len(value) != 2:
            raise bad_request(f"parent must give a channel and an id from 1 up, not {value!r:.80}")
        value["channel"] = channel_name(value["channel"])
    elif type(value) is not str or not value:
        raise bad_request(f"order_key must be a string that is not empty, not {value!r:.80}")
    elif len(value) > MAX_ORDER_KEY_LENGTH:
        raise too_large("order_key", len(value), MAX_ORDER_KEY_LENGTH, "characters")


def _is_id(value: object) -> bool:
    return type(value) is int and value > 0


def clipped_error(error: str) -> str:
    """Cut the middle out of a long error. A traceback has its cause last, and other texts first."""
    if len(error) <= MAX_ERROR_LENGTH:
        return error
    half = MAX_ERROR_LENGTH // 2
    return f"{error[: half - 1]}…{error[-half:]}"
