"""`finish`: a job's reply and its acknowledgement as one step. See `queues.finishes`."""

from dataclasses import replace
from typing import Any

from hubbub.errors import HubbubError, Refused, bad_request
from hubbub.wire import MAX_MESSAGE_BYTES
from hubbub.wire.fields import Extra, check_batch
from hubbub.wire.names import alias_key
from hubbub_broker.channels.channel import Channel
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import PAUSE, VERBS, Park, Request, verb
from hubbub_broker.queues.entries import CANCELLED, HELD
from hubbub_broker.queues.finishes import find_reply
from hubbub_broker.queues.group import Group
from hubbub_broker.verbs import arguments, queues
from hubbub_broker.verbs.next_job import take_job
from hubbub_broker.verbs.queues import (
    Claim,
    check_claimable,
    claim_ahead,
    group_of,
    prepare_to_wait,
)
from hubbub_broker.verbs.send import append


@verb("finish")
def finish(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    group: str,
    token: str,
    alias: str,
    text: str = "",
    extra: Extra | None = None,
    lease: float | None = None,
    timeout: float = 0,
) -> dict[str, Any] | Park:
    """With `lease`, also claim the next job, if one is at hand or comes within `timeout`."""
    alias_key(alias)
    lease_ms = None if lease is None else arguments.lease_ms(lease)
    try:
        source = broker.store.get(channel)
        if not source.has_read_queues and not source.load_queues():
            return PAUSE
        queue, now = group_of(source, group, token), now_ms()
        id, attempt, state = queue.check(token, now)
    except Refused as refusal:
        return _earlier_result(broker, (channel, group, token), refusal)
    result: dict[str, Any] = {"id": id}
    held = queue.by_state[HELD].get(id)
    if state == HELD:
        extras: list[Extra | None] = [_reply_fields(extra, id)]
        if extra or request.size > MAX_MESSAGE_BYTES:  # a short text alone cannot be refused
            check_batch(request.size, [text], extras, None)
        result["reply"] = reply = append(
            broker, source, alias, queue.name, -attempt, [text], extras
        )
        if source.staged and (failure := broker.write_staged()):
            raise failure
        broker.answer_askers()
        queue.finish(id, attempt, now)
        source.queues.finishes.save_after_sync(reply)
        queue.skip(reply)  # only now, since the id of a write that fails may go to a job
        broker.store.outcomes.endings.append((channel, group, token, id, reply))
        if held and held.order_key and not queue.idle_until(source.head):
            broker.wake_channel(channel)
        broker.pass_on(request)
    elif state == CANCELLED:
        result["cancelled"] = True
    else:
        try:
            result["reply"] = _first_reply(request, source, queue, id, attempt)
        except Refused as refusal:
            return _earlier_result(broker, (channel, group, token), refusal)
        if result["reply"] is None:
            return PAUSE
    if lease_ms is None or not source.is_loaded:
        return result
    if not (timeout and held and state == HELD):
        return result | claim_ahead(broker, request, (source, queue), token, held, lease_ms)
    # From here on the request is that worker's claim, and waits in line with the others.
    terms = held.worker, lease_ms, (token.encode(), 0)
    request.verb = _CLAIM_NEXT
    request.progress = kept = Claim((channel,), queue.name, terms, timeout, result)
    request.arguments = {"channel": channel, "group": group, "alias": held.worker}
    if not request.number and queues.still_waits(broker, request):
        return kept.park
    return _claim_next(broker, request)


def _claim_next(broker: Broker, request: Request, **_: Any) -> dict[str, Any] | Park:
    """Claim for a `finish` that has succeeded. No failure here may hide that.

    If the group has gone, or cannot be claimed from, the worker learns why from its next claim.
    """
    kept: Claim = request.progress
    finished: dict[str, Any] = kept.park.otherwise
    try:
        check_claimable(source := broker.store.get(kept.names[0]))
        if not source.has_read_queues or source.meta.is_restoring:
            return finished
        sole, now = [(source, group_of(source, kept.group, ""))], now_ms()
        job = take_job(broker, request, sole, kept.terms, now, False)
        if job is None:
            return PAUSE
        if job or not prepare_to_wait(broker, request, sole, now):
            return finished | job
    except (HubbubError, OSError):
        return finished
    return kept.park


_CLAIM_NEXT = replace(VERBS["claim"], handler=_claim_next)


def _earlier_result(broker: Broker, job: tuple[str, str, str], refusal: Refused) -> dict[str, int]:
    """The result of a `finish` whose group or reply is gone. If there was none, the refusal."""
    ending = broker.store.outcomes.find_ending(*job)
    if ending is None or ending[4] is None:
        raise refusal
    return {"id": ending[3], "reply": ending[4]}


def _reply_fields(extra: Extra | None, id: int) -> Extra:
    if not extra:
        return {"in_reply_to": id}
    if extra.get("in_reply_to") not in (None, id) or extra.get("kind") not in (None, "message"):
        raise bad_request(f"the message that finishes job {id} must be a plain reply to it")
    return extra | {"in_reply_to": id}


def _first_reply(
    request: Request, channel: Channel, queue: Group, id: int, attempt: int
) -> int | None:
    """Find the reply of a `finish` that is being repeated, or return None after one page.

    It is usually among the newest messages, so the search goes backwards.
    """
    before = request.progress or channel.log.last_id + 1
    reply, request.progress = find_reply(channel.log, before, queue.name, id, attempt)
    if reply is None and request.progress <= id + 1:
        cause = "this attempt has finished it already, with no reply that the channel still has"
        raise Refused("lease_lost", f"cannot reply to job {id}: {cause}", id=id)
    return reply
