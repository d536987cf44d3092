"""The handler that stands in for each verb whose requests a shared channel's stream must order.

To add a verb, name it in `ORDERED`. Its own handler then runs on every machine, so it must decide
by nothing but its arguments, `now_ms`, the channel's messages and what its replica holds.

No machine parks for another. A request whose handler parks waits at its own broker, and is sent
through the stream again when it is woken.
"""

import math
from collections.abc import Generator
from dataclasses import replace
from time import monotonic
from typing import Any

from hubbub.errors import HubbubError, OutcomeUnknown, Refused
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.parking import LONGEST_WAIT_SECONDS
from hubbub_broker.core.requests import PAUSE, VERBS, Park, Request
from hubbub_broker.core.routing import RELAYED, is_shared
from hubbub_broker.queues.entries import RETURNED
from hubbub_broker.queues.job_cache import read_jobs
from hubbub_broker.sharing.envelope import encode_command
from hubbub_broker.sharing.stand_ins import LINE_ROUND_SECONDS
from hubbub_broker.verbs import relaying, standing, trees
from hubbub_broker.verbs.arguments import request_id
from hubbub_broker.verbs.mentions import resolve_mentions
from hubbub_broker.verbs.queues import NOTHING_WAITING, Claim, checked_names, claim, group_name
from hubbub_broker.verbs.relaying import Waiting

Steps = Generator[Park, None, Any]

# Reads are ordered too, so that each shows every change that was acknowledged on any machine.
_READS = ("groups", "group", "job", "locks", "get", "keys", "items", "limits")
ORDERED = (
    *_READS,
    *("claim", "unclaim", "ack", "nack", "extend", "finish", "cancel", "retry"),
    *("lock", "renew", "unlock", "withdraw", "put", "add", "delete"),
    *("limit", "renew_permit", "return_permit", "settle", "pause"),
    "open",
)
# A claim on several channels has no alarm for the local ones' leases, and so looks this often.
_LOOK_SECONDS = 1.0
# A claim with less time than this must hear from the stream itself that no job is waiting.
_LEAST_WAIT_SECONDS = 1.0


def register() -> None:
    for name in ORDERED:
        RELAYED[name] = replace(VERBS[name], handler=_order, batched=False)


def _order(broker: Broker, request: Request, **arguments: Any) -> Steps:
    if request.verb.name == "claim":
        standing.note_round(broker, request)
    if arguments.get("also"):
        return (yield from _claim_from_several(broker, request, arguments))
    if arguments.get("tree") and _needs_stream(broker, request, arguments):
        root = arguments["channel"], arguments["id"]
        cancel_root = send_request(broker, request, "cancel", arguments)
        return (yield from trees.cancel(broker, request, root, cancel_root))
    woken_by = None
    longest = LINE_ROUND_SECONDS if "place" in arguments else LONGEST_WAIT_SECONDS
    deadline = monotonic() + min(arguments.get("timeout", 0), longest)
    while _needs_stream(broker, request, arguments):
        outcome = None
        try:
            if request.verb.name == "claim":
                outcome = _wait_for_a_job(broker, arguments)
            if outcome is None:
                outcome = yield from send_request(broker, request, request.verb.name, arguments)
        finally:
            if woken_by is not None and type(outcome) is not Waiting:
                broker.wake(woken_by)  # the next request in line may have its turn too
        if type(outcome) is not Waiting:
            return outcome
        park, arguments, request.progress = outcome
        if (seconds := deadline - monotonic()) <= 0:
            return park.otherwise
        if "place" in arguments:
            _leave_line_if_gone(broker, request, park)
        request.deadline = deadline
        park.timeout = seconds
        yield park
        if type(request.progress) is dict:  # the job that it has got by standing
            return request.progress
        woken_by = park.wait_key
    request.verb, request.steps, request.progress = VERBS[request.verb.name], None, None
    yield PAUSE  # after which the verb's own handler is called


def _needs_stream(broker: Broker, request: Request, arguments: dict[str, Any]) -> bool:
    if not is_shared(broker.shares, broker.store, arguments["channel"]):
        return False
    if not broker.store.get_or_create(arguments["channel"]).replica:
        return False
    return request.verb.name != "open" or any(
        value is not None and value is not False
        for name, value in arguments.items()
        if name not in ("channel", "alias", "key", "seq")
    )


def _wait_for_a_job(broker: Broker, arguments: dict[str, Any]) -> Waiting | None:
    """Spare the stream a claim that would only wait. The copy wakes it if a job comes after all."""
    name, share = arguments["channel"], broker.shares.get(arguments["channel"])
    changes_group = arguments.get("max_attempts") or arguments.get("backoff") is not None
    if arguments.get("ack") or (changes_group and not arguments.get("if_unset")):
        return None
    if arguments.get("timeout", 0) < _LEAST_WAIT_SECONDS or share.outbox.problem or share.lag != 0:
        return None
    channel, kept = broker.store.get(name), _claim_in(arguments, (name,))
    group, id = channel.queues.groups.get(kept.group), kept.terms[2]
    if group is None or group.by_state[RETURNED] or group.held_for(id) or id in group.withdrawn:
        return None
    if (seconds := (group.next_timer() - channel.now_ms()) / 1000) <= 0:
        return None
    position, (start, end) = group.totals.position, share.jobless
    if (since := end if start <= position <= end else position) < channel.head:
        page = read_jobs(channel.log, since, channel.kept_after(since))
        if page.rows or page.upto < channel.head:
            return None
        share.jobless = position, channel.head
    if seconds < math.inf:
        broker.wake_after(kept.park.wait_key, seconds)
    return Waiting(kept.park, arguments, kept)


def _claim_in(arguments: dict[str, Any], names: tuple[str, ...]) -> Claim:
    """How `claim` parks, and the `progress` by which others find out whose claim it is."""
    id = request_id(arguments.get("key"), arguments.get("seq", 0))
    group, terms = group_name(arguments["group"]), (arguments.get("alias"), 0, id)
    return Claim(names, group, terms, arguments.get("timeout", 0))


def _leave_line_if_gone(broker: Broker, request: Request, park: Park) -> None:
    assert isinstance(park.wait_key, tuple)
    channel, (_, line, place) = request.arguments["channel"], park.wait_key
    request.undo = lambda _: relaying.tell(broker, channel, "leave", line, place)


def send_request(broker: Broker, request: Request, verb: str, arguments: dict[str, Any]) -> Steps:
    """Have every machine carry out a verb for this request's caller. Return the outcome here."""
    name, invitation = arguments["channel"], request.peer.invitation
    if verb in ("ack", "finish"):
        # Whether a job is at hand depends on what each machine has in memory.
        arguments = arguments | {"lease": None}
        standing.list_waiting(broker, name, arguments["group"])
    if verb == "finish":
        extras: list[Any] = [dict(arguments.get("extra") or {})]
        resolve_mentions(broker.agents, broker.store.get(name), [arguments.get("text", "")], extras)
        arguments["extra"] = extras[0]
    command = encode_command(verb, arguments, invitation and invitation.record())
    try:
        return (
            yield from relaying.carry_out(
                broker, request, name, relaying.with_ending(request, command)
            )
        )
    except OutcomeUnknown:
        if verb in _READS:
            raise broker.shares.get(name).outbox.link_down() from None
        raise


def _claim_from_several(broker: Broker, request: Request, arguments: dict[str, Any]) -> Steps:
    """Try each channel in its turn. They have no order in common, so no one command can."""
    names = (arguments["channel"], *checked_names(arguments["also"]))
    kept = _claim_in(arguments, names)
    park = kept.park
    deadline = monotonic() + min(park.timeout, LONGEST_WAIT_SECONDS)
    each = arguments | {"also": None, "timeout": 0}
    notes: dict[str, Any] = {}
    while True:
        heads = [_head(broker, name) for name in names]
        for name in names:
            result = yield from _claim_from(broker, request, each | {"channel": name})
            each["ack"] = None
            if "token" in result:
                broker.wake(park.wait_key)
                return notes | result | {"channel": name}
            notes |= result
        if not any(map(broker.store.exists, names)):
            raise Refused("closed", f"channel {names[0]!r} was closed")
        if (seconds := deadline - monotonic()) <= 0 or not notes.get("caught_up"):
            return NOTHING_WAITING | notes
        each |= {"create": False, "if_unset": True}
        if heads == [_head(broker, name) for name in names]:
            request.progress, request.deadline = kept, deadline
            broker.wake_after(park.wait_key, _LOOK_SECONDS)
            yield replace(park, timeout=seconds, otherwise=NOTHING_WAITING | notes)


def _head(broker: Broker, name: str) -> int:
    channel = broker.store.find(name)
    return channel.head if channel else 0


def _claim_from(broker: Broker, request: Request, arguments: dict[str, Any]) -> Steps:
    if _needs_stream(broker, request, arguments):
        return (yield from send_request(broker, request, "claim", arguments))
    request.progress, request.deadline = None, math.inf  # it is a new claim to this channel
    try:
        while (result := claim(broker, request, **arguments)) is PAUSE:
            yield PAUSE
    except HubbubError as error:
        if error.code != "closed":
            raise
        return NOTHING_WAITING
    return result
