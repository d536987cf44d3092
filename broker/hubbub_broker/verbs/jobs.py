"""The verbs by which someone who is not a worker looks at a queue, or changes it."""

from collections.abc import Generator
from time import monotonic
from typing import Any

from hubbub.errors import Refused, bad_request, too_large
from hubbub.wire.jobs import MAX_JOBS_LISTED, JobId, is_job
from hubbub.wire.records import decode_batches
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.deferred import Deferred
from hubbub_broker.channels.job_counts import count_jobs, survey_of
from hubbub_broker.clock import now_ms
from hubbub_broker.core import rights
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import PAUSE, Park, Request, verb
from hubbub_broker.invitation import WRITE
from hubbub_broker.queues.entries import CANCELLED, DEAD, DELAYED, DONE, HELD
from hubbub_broker.queues.group import Group
from hubbub_broker.queues.survey import WAITING, Survey
from hubbub_broker.verbs.endings import withdraw
from hubbub_broker.verbs.next_job import SLICE_SECONDS
from hubbub_broker.verbs.once import once
from hubbub_broker.verbs.queues import check_claimable, group_name
from hubbub_broker.verbs.read import read

# A job's state as a whole is the first of these that it has in some group.
_STATES = (HELD, WAITING, DELAYED, DONE, "unknown", DEAD, CANCELLED)

# Long work, which yields after each slice.
Steps = Generator[None, None, dict[str, Any]]


@verb("groups")
def groups(broker: Broker, request: Request, *, channel: str) -> dict[str, Any] | Park:
    source = broker.store.get(channel)
    if (counts := count_jobs(source)) is None:
        return PAUSE
    if not counts and source.queues.cancelled:
        return {"counts": counts, "cancelled": len(source.queues.cancelled)}
    return {"counts": counts}


@verb("group")
def group(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    group: str,
    limit: int = 0,
    ids: list[int] | None = None,
) -> dict[str, Any] | Park:
    """List up to `limit` jobs of each state, and say where each job in `ids` stands."""
    if request.progress is None:
        source, ids = broker.store.get(channel), _checked_ids(ids or [])
        if (steps := listing(source, group, min(limit, MAX_JOBS_LISTED), ids)) is None:
            return PAUSE
        request.progress = steps
    return _go_on(request.progress)


def listing(channel: Channel, group: str, limit: int, ids: list[int]) -> Steps | None:
    """The steps that make the result of `group`, or None if it takes another call to begin."""
    if not channel.load_queues():
        return None
    queue = _group_or_blank(channel, group)
    if (survey := survey_of(channel, [queue])) is None:
        return None
    return _list(channel, queue, survey, limit, ids)


def _list(channel: Channel, queue: Group, survey: Survey, limit: int, ids: list[int]) -> Steps:
    result = {
        "max_attempts": queue.totals.max_attempts,
        "backoff": queue.backoff_ms / 1000,
        "groups": sorted(channel.queues.groups),
        "counts": survey.counts(queue),
        "jobs": [survey.job(queue, id) for id in ids],
    }
    return result | (yield from survey.lists(queue, limit))


def _go_on(steps: Steps) -> dict[str, Any] | Park:
    """Do a slice of work. The handler of a verb that shared channels order is no generator."""
    try:
        next(steps)
    except StopIteration as end:
        result: dict[str, Any] = end.value
        return result
    return PAUSE


@verb("job")
def job(broker: Broker, request: Request, *, channel: str, id: int) -> dict[str, Any] | Park:
    """Say where one job stands in each group, and how each attempt at it went."""
    source = broker.store.get(channel)
    if not source.load_queues():
        return PAUSE
    _check_is_job(broker, request, source, id)
    groups = source.queues.groups
    queues = [groups[name] for name in sorted(groups)] or [_group_or_blank(source, "any")]
    if (survey := survey_of(source, queues)) is None:
        return PAUSE
    found = {queue.name: survey.history(queue, id) for queue in queues}
    state = min((each["state"] for each in found.values()), key=_STATES.index)
    result: dict[str, Any] = {
        "channel": channel,
        "id": id,
        "state": state,
        "groups": found if groups else {},
    }
    attempts = [each for group in found.values() for each in group["attempts"]]
    attempts.sort(key=lambda each: each.get("began", 0))
    result["attempts"] = attempts
    errors = [each["error"] for each in attempts if "error" in each]
    return result | {"error": errors[-1]} if errors else result


def _check_is_job(broker: Broker, request: Request, channel: Channel, id: int) -> None:
    # A group may still hold a job whose message retention has removed.
    if not any(id in queue.entries for queue in channel.queues.groups.values()):
        [batch] = decode_batches(read(broker, request, channel=channel.name, id=id))
        if not is_job(batch.extras[id - batch.first_id] if batch.extras else None):
            raise bad_request(
                f"message {id} is not a job: replies, notes, dones and topics are not"
            )


def _group_or_blank(channel: Channel, group: str) -> Group:
    """A group that has never claimed is shown as it would begin, and nothing is stored."""
    name = group_name(group)
    if queue := channel.queues.groups.get(name):
        return queue
    queue = Group(name, {}, lambda changes: None, b"")
    queue.begin(channel.meta.expired_upto, channel.meta.group_settings.get(name))
    return queue


@verb("cancel")
@once()
def cancel(
    broker: Broker, request: Request, *, channel: str, id: int, tree: bool = False
) -> dict[str, Any] | Park:
    """With `tree`, also withdraw the job's descendants, and those that it gets later."""
    if request.progress is None:
        broker.store.find(channel)  # which defers the request, in its order, while that loads
        request.progress = _cancel(broker, request, (channel, id), tree)
    return _go_on(request.progress)


def _cancel(broker: Broker, request: Request, root: JobId, tree: bool) -> Steps:
    (name, id), lineage = root, broker.lineage
    may_cancel = True
    if tree and rights.limits_of(request):
        may_cancel = yield from _may_cancel_descendants(broker, request, root)
    while not (_load(broker, name) and (not tree or lineage.load())):
        yield
    source: Channel | None
    try:
        check_claimable(source := broker.store.get(name))
        _check_is_job(broker, request, source, id)
    except Refused as refusal:
        # Descendants may outlast their root's message or channel, and a root need be no job.
        is_root = tree and lineage.has_children(root)
        if not is_root or refusal.code not in ("not_found", "bad_request"):
            raise
        source = None
    if not may_cancel:
        raise may_not_cancel_tree()
    if tree:  # Claims then hand out none of it, whatever becomes of the rest.
        lineage.cancel(root)
    while source and not _withdraw(broker, name, id):
        yield
    groups = source.queues.groups if source else {}
    finished = sorted(name for name, queue in groups.items() if queue.has_finished(id))
    cancelled = source is not None and (not finished or len(finished) < len(groups))
    result = {"id": id, "cancelled": cancelled, "finished_by": finished}
    if tree:
        result["descendants"] = yield from withdraw_descendants(broker, root)
    return result


def may_not_cancel_tree() -> Refused:
    return Refused(
        "forbidden",
        "the job has descendants in a channel that this key may not write; nothing was cancelled",
    )


def _may_cancel_descendants(
    broker: Broker, request: Request, root: JobId
) -> Generator[None, None, bool]:
    while not broker.lineage.load():
        yield
    slices, allowed = _Slices(), set()
    for name, _ in broker.lineage.descendants(root):
        if name not in allowed and not rights.may(request, WRITE, name):
            return False
        allowed.add(name)
        if slices.is_over():
            yield
    return True


def withdraw_descendants(broker: Broker, root: JobId) -> Generator[None, None, int]:
    """Return how many there are. Those that are held go first, so that holders are told soon."""
    slices, count, others = _Slices(), 0, []
    for job in broker.lineage.descendants(root):
        count += 1
        if not _is_held(broker, job):
            others.append(job)
        else:
            while not _withdraw(broker, *job):
                yield
        if slices.is_over():
            yield
    while others:
        if not _withdraw(broker, *others[-1]):
            yield
            continue
        others.pop()
        if slices.is_over():
            yield
    while not broker.lineage.load():
        yield
    return count


class _Slices:
    """Tells long work when to let others have a turn."""

    _ends: float | None = None

    def is_over(self) -> bool:
        if self._ends is None:
            self._ends = monotonic() + SLICE_SECONDS
        elif monotonic() > self._ends:
            self._ends = None
        return self._ends is None


def _is_held(broker: Broker, job: JobId) -> bool:
    channel = broker.store.loaded.get(job[0])
    groups = channel.queues.groups.values() if channel and channel.has_read_queues else ()
    return any(job[1] in queue.by_state[HELD] for queue in groups)


def _load(broker: Broker, name: str) -> bool:
    """Load a slice of a channel and its queues. Return whether nothing is left to load."""
    try:
        channel = broker.store.find(name)
    except Deferred:
        return False
    return channel is None or channel.load_queues()


def _withdraw(broker: Broker, name: str, id: int) -> bool:
    """Return False if it takes another call. A job that has left its channel needs nothing."""
    if not _load(broker, name):
        return False
    if (channel := broker.store.find(name)) is None:
        return True
    is_reached = any(id in queue.entries for queue in channel.queues.groups.values())
    if not is_reached and channel.batch_with(id, whole=False) is None:
        return True
    return withdraw(broker, channel, id)


@verb("retry")
@once(destroys=True)
def retry(
    broker: Broker, request: Request, *, channel: str, group: str, ids: list[int] | None = None
) -> dict[str, Any] | Park:
    """Give dead jobs a new set of attempts: all of `ids` or none, or else every one that can be."""
    source = broker.store.get(channel)
    check_claimable(source)
    if not source.load_queues():
        return PAUSE
    queue = source.queues.groups.get(name := group_name(group))
    if queue is None:
        raise Refused("not_found", f"group {name!r} has never claimed from {channel!r}")
    if not queue.catch_up(now_ms(), source.meta.expired_upto):
        return PAUSE
    dead = queue.by_state[DEAD]
    for id in sorted(_checked_ids(ids or [])):
        if not _can_retry(source, queue, id):
            cause = "its message is gone" if id in dead else f"it is not a dead job of {name!r}"
            raise Refused("not_found", f"cannot retry {id}: {cause}; nothing was retried", id=id)
    # A list of ids fits one step. Otherwise the jobs that were dead at first take several.
    request.progress = request.progress or (sorted(dead if ids is None else set(ids))[::-1], [])
    left, retried = request.progress
    revived = [id for id in reversed(left[-MAX_JOBS_LISTED:]) if _can_retry(source, queue, id)]
    queue.revive(revived)
    broker.wake_channel(channel)
    del left[-MAX_JOBS_LISTED:]
    retried += revived
    request.is_in_doubt = True
    return PAUSE if left else {"retried": retried}


def _can_retry(channel: Channel, queue: Group, id: int) -> bool:
    entry = queue.by_state[DEAD].get(id)
    if entry is None or entry.reason in ("damage", "expired") or id <= channel.meta.expired_upto:
        return False
    return id > channel.meta.expired_last or channel.batch_with(id, whole=False) is not None


def _checked_ids(ids: list[int]) -> list[int]:
    if len(ids) > MAX_JOBS_LISTED:
        raise too_large("the list of ids", len(ids), MAX_JOBS_LISTED, "ids")
    if not all(type(id) is int and id > 0 for id in ids):
        raise bad_request("ids must be whole numbers from 1 up")
    return ids
