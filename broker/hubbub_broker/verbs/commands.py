"""The commands of a shared channel that no client names. Every machine runs each of them."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from time import monotonic
from typing import Any

from hubbub.errors import Refused
from hubbub.wire.fields import Extra
from hubbub.wire.jobs import is_job
from hubbub.wire.records import decode_batches
from hubbub.wire.streams import MAX_OPEN_STREAMS
from hubbub_broker.channels.send_keys import KeyedSend
from hubbub_broker.clock import now_ms
from hubbub_broker.queues import expiring
from hubbub_broker.queues.entries import HELD, RETURNED
from hubbub_broker.queues.job_cache import JobCache
from hubbub_broker.sharing.elsewhere import Announcement
from hubbub_broker.sharing.envelope import checked_batch
from hubbub_broker.streams.stream import Ending, Stream
from hubbub_broker.verbs import children, mirroring, relaying, standing, trees
from hubbub_broker.verbs.answer import check_still_open
from hubbub_broker.verbs.endings import tell_askers
from hubbub_broker.verbs.relaying import Run
from hubbub_broker.verbs.send import append, check_read

_MOST_ENDINGS = 10_000


def append_batch(run: Run, *fields: Any) -> KeyedSend:
    """Store a batch, unless its key has been used. Three conditions follow the batch's fields.

    With `since`, nobody else may have written after that id. With `follows`, the batch before this
    one in its run of publishes must have been stored. With `open_upto`, the batch answers a
    question that was open up to that id, and must still be.
    """
    broker, copier, channel, now = run.broker, run.copier, run.copier.channel, now_ms()
    batch, (since, follows, open_upto) = checked_batch([*fields[:-3]], 0), fields[-3:]
    earlier = copier.last_send(batch, now)
    if earlier and batch.seq <= earlier.seq:
        return earlier
    if follows and (earlier is None or earlier.seq != batch.seq - 1):
        raise Refused("busy", "the publish before this one was not stored")
    if since is not None:
        check_read(broker, channel, batch.sender, since, False)
    if open_upto:
        check_still_open(broker, channel, batch.extras, open_upto)
    if has_parents := children.has_parents(batch.extras):
        while not broker.lineage.load():
            pass
        children.check_own_parents(broker, channel, batch.extras)
    first_id = append(broker, channel, *batch, staged=True)
    if has_parents:
        children.adopt(broker, channel, first_id, batch.extras)
    if "standing" in copier.facts.values:
        jobs = sum(map(is_job, batch.extras)) if batch.extras else len(batch.texts)
        standing.hand_out(run, jobs)
    return copier.note_send(batch, first_id, now)


def tick(run: Run) -> None:
    """Let the channel's time pass, so that leases lapse and delayed jobs become due."""
    broker, channel, now = run.broker, run.copier.channel, now_ms()
    for group in channel.queues.groups.values():
        lapsed = [id for id, entry in group.by_state[HELD].items() if entry.until <= now]
        if expired_upto := channel.meta.expired_upto:
            lapsed += [id for id in group.by_state[RETURNED] if id <= expired_upto]
        is_due = group.next_timer() <= now
        while not group.catch_up(now, expired_upto):
            pass
        for id in lapsed:
            tell_askers(broker, channel.name, id)
        if is_due:
            broker.wake_channel(channel.name)


def expire(run: Run, upto: int) -> None:
    """Have every message up to an id expire. Each machine then deletes its segments."""
    copier, channel = run.copier, run.copier.channel
    if not channel.meta.expired_upto < upto <= channel.head:
        return
    while not expiring.count_missed(channel.queues, channel.log, channel.log.segments, upto):
        pass
    copier.facts.update({"expired_upto": upto})
    channel.meta.update(expired_upto=upto, expired_last=upto)
    copier.job_cache = JobCache()
    tick(run)
    run.share.is_snapshot_due |= run.is_own  # so that NATS lets go of the messages too


def leave(run: Run, line: str, place: int) -> None:
    """Take a waiter who has gone out of its line."""
    run.copier.lines.drop(line, place)


def announce(run: Run, total: int, anonymous: int, *lists: list[str]) -> None:
    """Tell the other machines who is here."""
    if not run.is_own:
        announcement = Announcement(int(total), int(anonymous), *map(tuple, lists))
        if run.share.elsewhere.note(run.origin, announcement, now_ms()):
            run.share.announce_at = 0  # that broker may be new, and know nothing of this one


def pieces(run: Run, *grown: list[Any]) -> None:
    """Add to the mirrors of another machine's streams."""
    broker, channel = run.broker, run.copier.channel
    streams = broker.streams
    for id, sender, extra, offset, text in () if run.is_own else grown:
        if run.copier.endings.get(id) or any(each.id == id for each in streams.inherited):
            continue
        if (stream := streams.open.get(id)) is None:
            stream = Stream(id, channel.name, channel.meta.created_at, sender, extra, None)
            if len(streams.open) >= MAX_OPEN_STREAMS or stream.key in streams.by_key:
                continue
            stream.is_mirror = True
            streams.adopt(stream)
        if stream.is_mirror and stream.channel == channel.name:
            stream.expires_at = monotonic() + mirroring.MIRROR_SECONDS
            if offset > stream.length and not run.share.lag:
                relaying.tell(broker, channel.name, "resend", id, stream.length)
            with suppress(Refused):  # this broker has no room, so its followers get the rest last
                streams.extend(stream, offset, text)


def resend(run: Run, id: str, offset: int) -> None:
    """Have a stream's own broker send again what a mirror lacks."""
    stream = run.broker.streams.open.get(id)
    if stream and not stream.is_mirror:
        stream.relayed = min(stream.relayed, offset)
        mirroring.note_growth(run.broker, stream)


def end(run: Run, id: str, reason: str | None, command: bytes | int | None) -> Any:
    """End a stream with the message that a command stores, or with the one that has an id.

    With a `reason`, the stream is aborted, even if its text cannot be stored.
    """
    endings, outcome = run.copier.endings, None
    if earlier := endings.get(id):
        _close(run, id, Ending(*earlier))
        raise Refused("aborted", f"stream {id} has ended already")
    message = None if isinstance(command, bytes) else command
    if isinstance(command, bytes):
        with suppress(Refused) if reason else nullcontext():
            outcome = run.perform(run, command)
            message = outcome.first_id if type(outcome) is KeyedSend else outcome.get("reply")
    if message or reason:
        if failure := run.broker.write_staged():
            raise failure
        ending = Ending(message, reason or _fields_of(run, message)[1].get("aborted"))
        endings.update({id: ending})
        endings.keep_newest(_MOST_ENDINGS)
        _close(run, id, ending)
    return outcome


def _fields_of(run: Run, id: int | None) -> tuple[str, Extra]:
    packed = run.copier.channel.batch_with(id) if id else None
    batch = decode_batches(packed)[0] if packed else None
    return (batch.texts[0], (batch.extras and batch.extras[0]) or {}) if batch else ("", {})


def _close(run: Run, id: str, ending: Ending) -> None:
    stream = run.broker.streams.open.get(id)
    if stream and stream.channel == run.copier.channel.name:
        run.broker.streams.end(stream, ending, _fields_of(run, ending.id)[0][stream.length :])


COMMANDS: dict[str, Callable[..., Any]] = {
    "append": append_batch,
    "stand": standing.stand,
    "cancel_under": trees.cancel_under,
    "tick": tick,
    "expire": expire,
    "leave": leave,
    "announce": announce,
    "pieces": pieces,
    "resend": resend,
    "end": end,
}
