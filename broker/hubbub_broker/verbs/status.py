"""`status`, which says where one alias stands; `agents`, which lists them all; and `check_in`."""

from itertools import islice
from typing import Any

from hubbub.errors import too_large
from hubbub.wire.names import alias_key
from hubbub.wire.questions import is_put_to
from hubbub_broker.channels.channel import Channel
from hubbub_broker.channels.glance import Glance
from hubbub_broker.clock import now_ms
from hubbub_broker.concerns import Work, jobs, questions
from hubbub_broker.core import rights
from hubbub_broker.core.agents import GONE_AFTER_MS, Agent
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Request, verb
from hubbub_broker.invitation import READ, WORK
from hubbub_broker.queues.entries import Entry
from hubbub_broker.state.locks import Lock
from hubbub_broker.verbs.news import Fields, Look, Pausing, page_of

MAX_LISTED = 100  # of each kind, for one alias in one channel
_MOST_HOLDINGS = 2000  # of each kind, for all aliases in one channel
_LONGEST_PLACE = 1000


@verb("check_in", batched=True)
def check_in(
    broker: Broker,
    request: Request,
    *,
    alias: str,
    folder: str | None = None,
    branch: str | None = None,
    left: bool = False,
    human: bool = False,
) -> None:
    for name, text in (("folder", folder), ("branch", branch)):
        if text and len(text) > _LONGEST_PLACE:
            raise too_large(f"the {name}", len(text), _LONGEST_PLACE, "characters")
    if human:
        broker.agents.note_human(alias)
    else:
        broker.agents.check_in(alias, now_ms(), (folder, branch) if folder else None, left)


@verb("status")
def status(
    broker: Broker, request: Request, *, alias: str, human: bool = False, start: str = ""
) -> Pausing:
    """By channel, an alias's news and what is open on it. With `human` it is a person."""
    key = alias_key(alias)
    look = Look(broker, request, {})

    def may_matter(name: str, glance: Glance) -> bool:
        if key in (glance.cursors or ()) or _may_hold(glance) or (human and glance.may_ask_human):
            return True
        return look.may_have_news(name, glance)

    def in_channel(channel: Channel) -> Work[Fields]:
        found = yield from look.at(channel)
        may_read = rights.may(request, READ, channel.name)
        locks = (yield from _locks(channel, alias)) if may_read else []
        lists = {"locks": [_lock_row(each) for each in locks]}
        # A job's token is the proof that finishes it, so only a worker is given it.
        if channel.meta.has_groups and rights.may(request, WORK, channel.name):
            while not channel.load_queues():
                yield
            held = jobs.held(channel, channel.now_ms())
            mine = (each for each in held if alias_key(each[2].worker or "") == key)
            lists["held"] = [
                _job_row(group.name, id, entry.until) | {"token": group.token(id, entry.attempt)}
                for group, id, entry in islice(mine, MAX_LISTED)
            ]
        has_part = human or channel.knows(key) or key in channel.ledger.addressees
        if may_read and has_part and not channel.meta.archived:
            unanswered = yield from questions.open_in(channel)
            channel.may_ask_human = any(each.extra.get("to_human") for each in unanswered)
            live = [each for each in unanswered if not jobs.failure_of(channel, each)]
            lists["questions"] = [
                {"id": each.id, "from": each.asker, "ts": each.ts, "excerpt": each.excerpt}
                | ({"approval": True} if each.extra.get("approval") else {})
                for each in live
                if is_put_to(each.extra, alias_key(each.asker), key, human=human)
            ]
            own = [each for each in live if each.is_from(key)][:MAX_LISTED]
            lists["asked"] = [_asked_row(broker, channel, each) for each in own]
        return found | {kind: rows[:MAX_LISTED] for kind, rows in lists.items() if rows}

    return look.with_removed(
        (yield from page_of(broker, request, start, may_matter, in_channel)), start
    )


def _asked_row(broker: Broker, channel: Channel, question: questions.Question) -> Fields:
    """`read_by` has those who may answer, and have read the question or hold it as a job."""
    cursors, id, readers = channel.cursors, question.id, {}
    to = question.extra.get("to", [])
    for key in map(alias_key, to) if to else islice(cursors.journal.values, MAX_LISTED):
        place = cursors.read_upto(key)
        if place is not None and (place >= id or id in broker.agents.shown(key, channel.name)):
            readers[key] = cursors.spelling(key)
    for group in channel.queues.groups.values() if channel.meta.has_groups else ():
        if (entry := group.entries.get(id)) and entry.worker:
            readers[alias_key(entry.worker)] = entry.worker
    read_by = sorted(alias for key, alias in readers.items() if not question.is_from(key))
    row = {"id": id, "to": to, "ts": question.ts, "excerpt": question.excerpt}
    return row | {"read_by": read_by}


def _may_hold(glance: Glance) -> bool:
    return max(glance.locked_until, glance.held_until or 0) > now_ms()


def _locks(channel: Channel, alias: str | None) -> Work[list[Lock]]:
    """The live locks of a channel, or those of one alias."""
    if not channel.has_state:
        return []
    while channel.state.is_loading and channel.state.table.load_some():
        yield
    locks, now = channel.state.locks, channel.now_ms()
    found = locks.live(now) if alias is None else locks.held_by(alias, now)
    return [lock for _, lock in sorted(islice(found, _MOST_HOLDINGS))]


def _lock_row(lock: Lock) -> Fields:
    return {"name": lock.name, "lease_ends": lock.lease_ends}


def _job_row(group: str, id: int, lease_ends: int) -> Fields:
    return {"group": group, "id": id, "lease_ends": lease_ends}


@verb("agents")
def agents(broker: Broker, request: Request, *, start: str = "") -> Pausing:
    """By channel, the jobs and the locks that are held. The last page also has the `agents`."""

    def in_channel(channel: Channel) -> Work[Fields]:
        if not rights.may(request, READ, channel.name):
            return {}
        locks = yield from _locks(channel, None)
        lists = {"locks": [_lock_row(each) | {"alias": each.alias} for each in locks]}
        if channel.meta.has_groups:
            while not channel.load_queues():
                yield
            lists["jobs"] = [
                _job_row(group.name, id, entry.until)
                | {"alias": entry.worker, "is_renewed": _is_renewed(broker, entry)}
                for group, id, entry in islice(jobs.held(channel, channel.now_ms()), _MOST_HOLDINGS)
            ]
        return {kind: rows for kind, rows in lists.items() if rows}

    page = yield from page_of(
        broker, request, start, lambda _, glance: _may_hold(glance), in_channel
    )
    if page["next"] is not None:
        return page
    rows = _roll(broker)
    if invitation := rights.limits_of(request):  # where others are belongs to no channel
        rows = [row for row in rows if invitation.speaks_as(row["alias"])]
    return page | {"agents": rows}


def _is_renewed(broker: Broker, job: Entry) -> bool:
    """Whether a job's lease was taken or extended so lately that its worker must be there."""
    agent = broker.agents.by_key.get(alias_key(job.worker or ""))
    left_at = agent.seen_at if agent and agent.has_left else 0
    return job.until - job.lease_ms > max(now_ms() - GONE_AFTER_MS, left_at)


def _roll(broker: Broker) -> list[dict[str, Any]]:
    now, known = now_ms(), broker.agents
    aliases = [x.alias for x in broker.presence.listeners.values() if not (x.lurk or x.human)]
    aliases += (
        request.arguments.get("alias")
        for request in broker.parking.requests
        if request.verb.name == "claim"
    )
    listening = {alias_key(alias): Agent(alias) for alias in aliases if alias}
    rows = []
    for key, agent in (listening | known.by_key).items():
        if agent.is_human:
            continue
        hook = known.hook(key, now)
        if key in listening:
            state = "listening"
        elif hook and hook.is_asleep:
            state = "asleep"
        else:
            state = "working" if hook or agent.is_about(now) else "gone"
        last_seen = now if key in listening else agent.seen_at or None
        row = {"alias": agent.alias, "state": state, "last_seen": last_seen}
        rows.append(row | {"folder": agent.folder, "branch": agent.branch})
    return rows
