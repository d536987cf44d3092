"""Decides whether a message is a job of its own, or a note about the job that its sender runs.

A worker that made a job of each note or question on its queue's channel would feed itself for ever.
"""

import os
from contextvars import ContextVar
from typing import Any

from hubbub.errors import bad_request
from hubbub.message import Message
from hubbub.results import Receipt
from hubbub.wire.fields import QUEUE_FIELDS, Extra
from hubbub.wire.jobs import JOB_FIELDS, JobId, check_job_field, is_job
from hubbub.wire.names import channel_name


def _job_of_this_process() -> JobId | None:
    """`hubbub work` names the job in its command's environment."""
    channel, id = os.environ.get("HUBBUB_JOB_CHANNEL"), os.environ.get("HUBBUB_JOB_ID", "")
    return (channel, int(id)) if channel and id.isdecimal() else None


_MEANT_AS_JOB = frozenset((*JOB_FIELDS, "delay_ms"))
_INHERITED = _job_of_this_process()
# The job whose handler or command this code is a part of.
running: ContextVar[JobId | None] = ContextVar("running", default=_INHERITED)
# The message and the token of the job that this thread or task claimed last.
claimed: ContextVar[tuple[Message, str] | None] = ContextVar("claimed", default=None)


def with_job_fields(
    extra: Extra | None,
    channel: str,
    order_key: str | None,
    parent: object,
    about: int | None = None,
    within: JobId | None = None,
) -> Extra | None:
    """Add the fields that are given. What is sent `within` a job, to its channel, is about it.

    An order key, a parent or a delay shows that a job is meant.
    """
    channel = channel_name(channel)
    fields = dict(extra) if extra else {}
    if order_key is not None:
        fields["order_key"] = order_key
    if parent is not None and (named := _parent(parent, channel)):
        fields["parent"] = named
    if about is not None:
        fields["about"] = about
    if within and within[0] == channel and is_job(fields) and _MEANT_AS_JOB.isdisjoint(fields):
        fields["about"] = within[1]
    for name in QUEUE_FIELDS:
        if name in fields:
            check_job_field(fields, name)
    return fields or extra


def _parent(parent: object, channel: str) -> dict[str, Any] | None:
    parent = getattr(parent, "message", parent)
    if parent is None:
        return None
    if isinstance(parent, Message | Receipt):
        return {"channel": parent.channel, "id": parent.id}
    if isinstance(parent, tuple | list) and len(parent) == 2:
        return {"channel": parent[0], "id": parent[1]}
    if isinstance(parent, int):
        return {"channel": channel, "id": parent}
    raise bad_request(
        "parent must be a Job, a Message, a Receipt, a pair (channel, id), or an id in the same "
        f"channel, not {type(parent).__name__}"
    )
