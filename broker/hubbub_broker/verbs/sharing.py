"""`share`, and the verbs by which the link process moves a shared channel's messages."""

from collections.abc import Generator
from time import monotonic
from typing import Any

from hubbub.errors import HubbubError, OutcomeUnknown, Refused, bad_request
from hubbub.home import CHANNELS_FOLDER
from hubbub.wire import MAX_ID, MAX_SHARED_BYTES
from hubbub.wire.patterns import channel_pattern, stem_of
from hubbub_broker.channels import replica
from hubbub_broker.channels.channel import Channel
from hubbub_broker.clock import now_ms
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import PAUSE, WORK_SECONDS, Park, Request, verb
from hubbub_broker.core.routing import RELAYED, route
from hubbub_broker.files.compaction import records_of
from hubbub_broker.sharing import trail
from hubbub_broker.sharing.copier import Copier
from hubbub_broker.sharing.envelope import Envelope, decode
from hubbub_broker.sharing.shares import SETTINGS_CHANGED, Share
from hubbub_broker.verbs.applying import Applier
from hubbub_broker.verbs.channels import is_loading
from hubbub_broker.verbs.once import once
from hubbub_broker.verbs.relaying import shared
from hubbub_broker.verbs.state import values_of

_REQUIRED_SETTINGS = ("url", "stream", "identity")


@verb("share", local_only=True)
@once()
def share(
    broker: Broker,
    request: Request,
    *,
    link: dict[str, Any] | None,
    channel: str | None = None,
    pattern: str | None = None,
    check_only: bool = False,
) -> dict[str, Any] | Park:
    """Back a channel with a stream, change how that is reached or, with no `link`, stop."""
    if (channel is None) == (pattern is None):
        raise bad_request("share takes either a channel or a pattern")
    if link and not all(type(link.get(name)) is str for name in _REQUIRED_SETTINGS):
        raise bad_request(f"link needs the strings {', '.join(_REQUIRED_SETTINGS)}")
    if channel is None:
        return _share_pattern(broker, channel_pattern(pattern or ""), link, check_only)
    if (found := broker.store.find(channel)) and is_loading(found, request):
        return PAUSE
    if check_only:
        if found and not found.meta.shared:
            _check_shareable(found, {})
    elif link:
        _check_shareable(target := broker.store.get_or_create(channel), link)
        _set_link(broker, target, link)
    else:
        _stop(broker, broker.store.get(channel))
    return {"channel": channel}


def _share_pattern(
    broker: Broker, pattern: str, link: dict[str, Any] | None, check_only: bool
) -> dict[str, Any]:
    """The members that are shared already keep their streams, also when the pattern is stopped."""
    if not link:
        if pattern not in broker.shares.patterns:
            raise Refused("not_shared", f"{pattern!r} is not shared")
        if not check_only:
            broker.shares.set_pattern(pattern, None)
        return {"pattern": pattern}
    members = [broker.store.get(name) for name in broker.store.names_from(stem_of(pattern))]
    for member in members:
        _check_shareable(member, member.meta.shared or {})
    if not check_only:
        broker.shares.set_pattern(pattern, link)
        for member in members:
            new, present = broker.shares.link_by_pattern(member.name) or {}, member.meta.shared
            if (new := new | {"identity": present["identity"] if present else ""}) != present:
                _set_link(broker, member, new)
    return {"pattern": pattern}


def _check_shareable(channel: Channel, link: dict[str, Any]) -> None:
    channel.check_writable()
    present = channel.meta.shared
    if not present and (values_of(channel.state).count or channel.state.is_in_use(now_ms())):
        raise Refused(
            "in_use",
            f"{channel.name!r} has locks, limits or state, which the other machines would lack",
        )
    is_used = channel.head or (channel.replica and channel.replica.position.sequence)
    if is_used and (present is None or present["identity"] != link["identity"]):
        origin = "another stream" if present else "this machine"
        raise Refused(
            "has_history",
            f"{channel.name!r} has had {channel.head} message(s) from {origin}, and its ids must "
            "be the stream's; share a name that has never been used here",
        )


def _set_link(broker: Broker, channel: Channel, link: dict[str, Any] | None) -> None:
    if link:
        waiting = broker.shares.get(channel.name).outbox
        for problem in None, "the link is starting":  # so that requests give it the full time
            waiting.report(problem, monotonic())
    channel.meta.update(shared=link)
    broker.disk.sync_now([channel.meta.path, channel.folder, CHANNELS_FOLDER])
    broker.store.unload(channel)  # it is loaded differently from now on
    if link is None:
        broker.shares.remove(channel.name)
    broker.shares.note_change()
    for request in broker.parking.requests:
        if request.verb is not RELAYED.get(request.verb.name) and request.steps is None:
            route(broker.shares, broker.store, request)
    broker.wake_all_of(channel.name)


def _stop(broker: Broker, channel: Channel) -> None:
    """Make a channel local, with the jobs, locks and values that its copy has."""
    _, copier = shared(broker, channel.name)
    for name, letter in ("jobs", replica.JOBS), ("state", replica.STATE):
        records = records_of(copier.replica.parts[letter].values)
        broker.disk.replace(f"{channel.folder}/{name}", b"".join(records))
    broker.versions.take(copier.facts.get("version", 0))
    channel.ids.mark()
    channel.meta.update(clock_offset=None)
    _set_link(broker, channel, None)
    broker.disk.remove(replica.path_in(channel.folder))


@verb("shares", local_only=True)
def shares(
    broker: Broker, request: Request, *, revision: int = 0, timeout: float = 0.0
) -> dict[str, Any] | Park:
    """The settings of all that is shared, once they differ from the revision that is known."""
    if revision == broker.shares.revision:
        return Park(SETTINGS_CHANGED, timeout, None)
    found = (broker.store.find(name) for name in broker.shares.by_name)
    links = {each.name: each.meta.shared for each in found if each and each.meta.shared}
    return {"revision": broker.shares.revision, "links": links | broker.shares.patterns}


@verb("outbox", local_only=True)
def outbox(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    after: int = 0,
    max_bytes: int = MAX_SHARED_BYTES,
    failure: list[Any] | None = None,
    timeout: float = 0.0,
) -> tuple[int, int, int, bytes] | Park | None:
    """Hand the link an envelope of the commands numbered above `after`.

    The result has its first and last number, and the size of its longest command. `failure` is the
    first number of the envelope before, and the error that kept it from the stream.
    """
    state, copier = shared(broker, channel)
    waiting = state.outbox
    if failure and request.progress is None:
        first, code, message, details = request.progress = failure
        kind = OutcomeUnknown if code == "outcome_unknown" else Refused
        waiting.fail(first, after, kind(str(code), str(message), **details))
    now = now_ms()
    if waiting.problem or not (taken := waiting.hand_over(after, max_bytes, now)):
        return Park(("outbox", channel), timeout, None)
    offset, position = copier.channel.meta.clock_offset, copier.replica.position
    estimate = 0 if offset is None else now + offset
    commands = [(each.number, each.command) for each in taken]
    envelope = Envelope(
        waiting.origin,
        estimate,
        state.must_correct,
        position.sequence,
        trail.carried(position),
        commands,
    )
    longest = max(len(each.command) for each in taken)
    return taken[0].number, taken[-1].number, longest, envelope.encode()


@verb("copy", local_only=True)
def copy(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    sequence: int = 0,
    messages: list[Any] | None = None,
    lag: int | None = None,
    problem: str | None = None,
    rewind: bool = False,
    held_up: bool = False,
) -> Generator[Park, None, dict[str, Any]]:
    """Apply the stream's messages from `sequence` on, if it is next. Return what is next.

    The link sends `rewind` before each new consumer, and `held_up` during a slow transfer. The
    result asks it for a `snapshot` of this copy, or to `restore` the copy from one.
    """
    state, copier = shared(broker, channel)
    if held_up:
        state.outbox.note_progress(monotonic())
        return {"next": copier.next}
    if rewind:
        copier.rewind()
    messages = messages or []
    if not all(_is_message(each) for each in messages):
        raise bad_request("each of messages is [Unix milliseconds, payload bytes]")
    end = sequence + len(messages)
    while not (must_restore := copier.needs_restoring) and sequence <= copier.next < end:
        was_checking = copier.is_checking
        _apply_some(broker, state, copier, messages[copier.next - sequence :])
        if copier.next < end:
            yield PAUSE
        elif not was_checking and copier.channel.is_loaded:
            break  # saving has shown that the copy is still whole
        state, copier = shared(broker, channel)
    if problem is None and (must_restore or copier.is_checking):
        if lag == 0 and end == copier.next and copier.is_checking:
            raise copier.loss()
        # Nothing is published, and the link is not shown as up, until the copy is known to agree.
        problem = state.outbox.problem or "the copy is being compared with the stream"
    if state.outbox.problem and not problem:
        broker.wake(("outbox", channel))
    state.outbox.report(problem, monotonic())
    state.lag = lag
    state.has_caught_up |= lag == 0 and problem is None
    result: dict[str, Any] = {"next": copier.next}
    if must_restore:
        result["restore"] = True
    elif state.is_snapshot_due:
        result["snapshot"], state.is_snapshot_due = True, False
    broker.pass_on(request)
    return result


def _is_message(message: Any) -> bool:
    is_pair = type(message) is list and [*map(type, message)] == [int, bytes]
    return is_pair and 0 <= message[0] <= MAX_ID


def _apply_some(broker: Broker, state: Share, copier: Copier, messages: list[Any]) -> None:
    """Work for one slice. After any failure, memory may be ahead of the disk."""
    applier, slice_ends = Applier(broker, state, copier), monotonic() + WORK_SECONDS
    if not copier.is_new(*messages[0]):
        return
    try:
        broker.disk.check_sound()
        for ts, payload in messages:
            message = decode(payload)
            if type(message) is Envelope and copier.is_log_ahead:
                # A command must find the log as it was then. It will write the rest again.
                applier.save()
                if copier.channel.meta.expired_last > copier.replica.position.last_id:
                    copier.note_damage()
                else:
                    copier.log.cut_after(copier.replica.position.last_id)
                broker.store.unload(copier.channel)
                return
            was_ahead = copier.is_log_ahead
            applier.apply(ts, payload, message)
            if was_ahead > copier.is_log_ahead or monotonic() > slice_ends:
                break
        applier.save()
    except (HubbubError, OSError):
        broker.writer.staged.pop(copier.channel.name, None)
        broker.store.unload(copier.channel)
        raise
