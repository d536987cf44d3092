"""`ask`, which stores a question and is answered with its reply; `resume`, `gather` and `asked`.

A request first reads what the log holds for it, in slices. It is then parked, and `Watches` shows
it the new messages that concern it. A wait that outlasts its request goes on in another *round*,
from the `since` that the last one gave.
"""

from time import monotonic
from typing import Any

from hubbub.errors import HubbubError, Refused, bad_request, too_large
from hubbub.wire import MAX_GATHERED_IDS
from hubbub.wire.fields import Extra, check_extra
from hubbub.wire.names import alias_key
from hubbub_broker.channels.channel import Channel
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import PAUSE, Park, Request, verb
from hubbub_broker.core.seats import take_seat
from hubbub_broker.questions.matching import (
    Conversation,
    Exchange,
    Gathering,
    OpenQuestions,
    Record,
    Watch,
    records_in,
)
from hubbub_broker.questions.subject_index import MAX_INDEXED, SubjectIndex
from hubbub_broker.verbs.endings import find_failures
from hubbub_broker.verbs.joining import check_token, find_same
from hubbub_broker.verbs.read import read
from hubbub_broker.verbs.send import send

Result = dict[str, Any]

# Until its first round ends, an asker does not know that its question is stored, nor the id.
FIRST_ROUND_SECONDS = 0.1
_SLICE_BYTES = 64 << 10
_SLICE_SECONDS = 0.002
# A long search of the log takes several rounds, lest its caller take the broker for frozen.
_SLICES_PER_ROUND = 100
_RECENT_BYTES = 256 << 10
_MOST_RECENT_CHANNELS = 32
# An asker that is no more ids behind than this reads them itself.
_FEW_IDS = 16
_MOST_INDEXES = 8


@verb("ask", batched=True)
def ask(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    alias: str,
    text: str = "",
    extra: Extra | None = None,
    key: str | bytes | None = None,
    seq: int = 0,
    heed: bool = False,
    timeout: float = 0,
    stay: bool = False,
) -> Result | Park:
    """Only a retry reads the log, and for that `send` has written what was staged."""
    if type(request.progress) is Round:
        return request.progress.go_on()
    extra = {**extra, "ask": True} if extra else {"ask": True}
    receipt = send(
        broker,
        request,
        channel=channel,
        alias=alias,
        texts=[text],
        extras=[extra],
        key=key,
        seq=seq,
    )
    if isinstance(receipt, Park):  # the channel is shared, and the question has yet to come back
        return receipt
    broker.pass_on(request)
    id, source = receipt["id"], broker.store.find(channel)
    if source is None or id <= source.closed_upto:
        # A repeat learns that its question was stored, and its next round that it was closed.
        return receipt | {"since": id, "created_at": 0, "more": False}
    kind = Conversation if heed else Exchange
    watch = kind(id, alias_key(alias), extra, id)
    if source.has_read_queues:
        is_new = id == source.head and (request.progress is None or source.replica)
        watch.suspects = () if is_new and source.queues.is_going_well(id) else (id,)
    elif source.meta.has_groups:
        watch.suspects = (id,)
    if timeout > FIRST_ROUND_SECONDS:
        timeout, stay = FIRST_ROUND_SECONDS, True
    return Round(broker, watch, receipt, timeout, stay).begin(request, source, alias)


@verb("resume")
def resume(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    alias: str,
    id: int,
    since: int = 0,
    created_at: int | None = None,
    to: list[str] | None = None,
    to_human: bool = False,
    heed: bool = False,
    failures: bool = False,
    timeout: float = 0,
    token: str | None = None,
) -> Result | Park:
    """Wait for the reply to a stored question. A later round does not need it to be there still."""
    if type(request.progress) is Round:
        return request.progress.go_on()
    result: Result = {"id": id}
    if created_at is None:
        source = broker.store.get(channel)
        question = _own_question(read(broker, request, channel=channel, id=id), id, request)
        result["to"] = question.get("to", [])
        if question.get("to_human"):
            result["to_human"] = True
    else:
        source = _same_channel(broker, channel, created_at)
        check_extra(question := {"to": to or [], "to_human": to_human})
    watch = (Conversation if heed else Exchange)(id, alias_key(alias), question, max(since, id))
    watch.heeds_failures, watch.suspects = failures, (id,) if failures else ()
    if isinstance(watch, Conversation):
        watch.read_upto = source.cursors.read_upto(alias_key(alias)) or 0
        watch.shown = broker.agents.shown(alias_key(alias), channel)
    return Round(broker, watch, result, timeout).begin(request, source, alias)


def _own_question(batch: bytes, id: int, request: Request) -> Extra:
    """The fields of the question with this id. Refused unless it is the caller's own."""
    channel, alias = request.arguments["channel"], request.arguments["alias"]
    found_id, _, sender, _, extra = next(records_in(batch, id - 1), (0, 0, "", "", {}))
    if found_id != id or not extra.get("ask"):
        raise bad_request(f"message {id} on {channel!r} is not a question; resume an ask's id")
    if alias_key(sender) != alias_key(alias):
        raise bad_request(
            f"question {id} on {channel!r} was asked by {sender!r}, not {alias!r}; "
            "resume the id of your own ask"
        )
    return extra


@verb("gather")
def gather(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    since: int,
    wanted: list[list[int]] | None = None,
    last_id: int = 0,
    failures: list[int] | None = None,
    alias: str | None = None,
    created_at: int | None = None,
    timeout: float = 0,
    token: str | None = None,
) -> Result | Park:
    """Wait for `wanted`, a list of `[id, count]`, or without that for any reply after `since`."""
    if type(request.progress) is Round:
        return request.progress.go_on()
    counts = None if wanted is None else _counts_in(wanted)
    key = None if alias is None else alias_key(alias)
    watch = Gathering(counts, key, since, broker.watches.gathered)
    if failures:
        watch.heed_failures(list(_counts_in([[id, 1] for id in failures])))
    is_later = created_at is not None
    source = _same_channel(broker, channel, created_at) if is_later else broker.store.find(channel)
    if source is None or last_id > source.head:
        raise Refused("not_found", f"there is no message {last_id or 1} on {channel!r}")
    return Round(broker, watch, {}, timeout).begin(request, source, alias)


def _counts_in(wanted: list[list[int]]) -> dict[int, int]:
    if len(wanted) > MAX_GATHERED_IDS:
        raise too_large("wanted", len(wanted), MAX_GATHERED_IDS, "ids")
    if not wanted or not all(
        type(pair) is list and [*map(type, pair)] == [int, int] and min(pair) > 0 for pair in wanted
    ):
        raise bad_request("wanted lists one or more pairs [id, count], of numbers from 1 up")
    return {pair[0]: pair[1] for pair in wanted}


@verb("asked")
def asked(broker: Broker, request: Request, *, channel: str, alias: str) -> Result | Park | None:
    """The newest open question to an alias near the end of a channel.

    Many asks may time out together, so each goes on from where the last one stopped reading.
    """
    key, source, recent = alias_key(alias), broker.store.find(channel), broker.watches.recent
    if source is None:
        return None
    if request.progress is None:
        log = source.log
        # What has been read is dropped once the log has moved on, which bounds its memory.
        if source not in recent or abs(log.size - recent[source][0]) > _RECENT_BYTES:
            if len(recent) >= _MOST_RECENT_CHANNELS:
                recent.clear()
            _, first_id = log.read_before(log.last_id + 1, _RECENT_BYTES)
            recent[source] = log.size, OpenQuestions(first_id - 1)
        _, request.progress = recent[source]
    questions: OpenQuestions = request.progress
    if not _catch_up(questions, source):
        return PAUSE
    id, sender = next(reversed(questions.put_to(key).items()), (0, ""))
    return {"id": id, "sender": sender} if id > source.meta.expired_last else None


class Round:
    """What an `ask`, `resume` or `gather` keeps from its arrival until its answer."""

    _is_watching = _has_left = False
    _slices = 0
    _index: SubjectIndex | None = None

    def __init__(
        self, broker: Broker, watch: Watch, result: Result, timeout: float, stay: bool = False
    ) -> None:
        self._broker, self._watch, self._result = broker, watch, result
        self._seconds = min(timeout, broker.longest_round)
        self._returns = stay or self._seconds < timeout

    def begin(self, request: Request, source: Channel, alias: str | None) -> Result | Park:
        arguments, key = request.arguments, None
        self._name, self._created_at = source.name, source.meta.created_at
        self._token: str | None = arguments.get("token")
        if self._token is not None:
            check_token(self._broker, request, self._token)
        if alias is not None:
            key = alias_key(alias)
            try:
                # With a cursor, `unread` knows that the alias has a part in the channel.
                if key not in source.cursors.journal.values:
                    source.cursors.save(alias, 0, 0, None)
            except OSError:
                pass  # a question that is stored must not seem refused
        is_back = arguments.get("created_at") is not None
        self._seat = take_seat(self._broker.presence, source.name, alias, key, is_back=is_back)
        request.progress, request.undo = self, self._leave
        return self._look(source)

    def go_on(self) -> Result | Park:
        if self._watch.is_complete:
            return self._answer()
        if self._token is not None and self._token not in self._broker.presence.tokens:
            raise Refused("not_subscribed", "the token's subscriber has gone")
        return self._look(_same_channel(self._broker, self._name, self._created_at))

    def _look(self, source: Channel) -> Result | Park:
        watch = self._watch
        is_behind = not self._is_watching and watch.since < source.log.last_id
        if is_behind and not self._catch_up(source):
            self._slices += 1
            # A question to the asker counts only at the log's end, since its answer may follow.
            if self._slices < _SLICES_PER_ROUND or watch.is_ready:
                return PAUSE
            return self._answer(more=True)
        if (
            watch.suspects
            and not watch.is_complete
            and not find_failures(self._broker, source, watch)
        ):
            return PAUSE
        if watch.is_complete or watch.is_ready or not self._seconds:
            return self._answer()
        if not self._is_watching:
            self._broker.watches.add(self._name, watch)
            self._is_watching = True
        events = () if self._token is None else (self._token,)
        return Park(watch, self._seconds, self._answer, events)

    def _catch_up(self, source: Channel) -> bool:
        """Read a slice of what came before the round. Return whether that was all."""
        watch = self._watch
        if not self._slices and isinstance(watch, Exchange):
            self._index = _index_from(self._broker, source, watch.since)
        if self._slices > _SLICES_PER_ROUND // 2:
            self._index = None  # the asker itself must get on in each round
        if self._index is not None and not _catch_up(self._index, source):
            return False
        is_done = _catch_up(watch, source, self._index)
        if is_done:
            self._index = None  # a parked request must not keep it in memory
        return is_done

    def _answer(self, *, more: bool = False) -> Result:
        watch, result = self._watch, self._result
        if isinstance(watch, Exchange) and watch.reply:
            result["reply"] = watch.reply
            self._leave()
            return result
        returns = self._returns and not watch.is_complete
        if isinstance(watch, Exchange) and watch.failure:
            result["failed"], returns = watch.failure, False
        if not watch.is_complete:
            source = _same_channel(self._broker, self._name, self._created_at)
            if self._is_watching and self._name in self._broker.watches.unshown:
                more = True
            elif self._is_watching:
                watch.since = max(watch.since, source.log.last_id)
            if isinstance(watch, Conversation) and (id := watch.question_id):
                result["question"], returns = _record(source, id), False
            if isinstance(watch, Conversation) and (id := watch.remark_id):
                result["message"], returns = _record(source, id), False
        if isinstance(watch, Gathering):
            result["replies"], more = watch.replies, more or watch.is_full
            returns = returns or watch.is_ready
            if watch.failures:
                result["failed"] = watch.failures
        result["since"], result["created_at"], result["more"] = watch.since, self._created_at, more
        self._leave(returns=returns or more)
        return result

    def _leave(self, _: HubbubError | None = None, *, returns: bool = False) -> None:
        if self._has_left:
            return
        self._has_left = True
        if type(self._watch) is Gathering:
            self._watch.release()
        if self._is_watching:
            self._broker.watches.remove(self._name, self._watch)
        self._seat.leave(self._broker.presence, monotonic(), returns=returns)


def _index_from(broker: Broker, source: Channel, since: int) -> SubjectIndex | None:
    """The index for an asker to catch up by. It costs a few times what its own reading would."""
    indexes, behind = broker.watches.indexes, source.log.last_id - since
    if not _FEW_IDS < behind <= MAX_INDEXED // 3:
        return None
    index = indexes.get(source)
    if index is None or not index.serves(since, behind):
        # Going back twice as far as it must keeps askers who come newest first from each doing so.
        start = max(since - behind, 0) if index and since < index.start else since
        if index is None and len(indexes) >= _MOST_INDEXES:
            del indexes[next(iter(indexes))]
        index = indexes[source] = SubjectIndex(start)
    return index


def _catch_up(watch: Watch, source: Channel, index: SubjectIndex | None = None) -> bool:
    """Show a watch one slice of the log. Return whether it has no more to read."""
    log, slice_ends = source.log, monotonic() + _SLICE_SECONDS
    while watch.since < log.last_id and not watch.is_complete:
        upto = None
        if index and watch.since < index.since and not watch.is_ready:
            watch.since = index.quiet_upto(watch.subjects, watch.since)
            upto = watch.since + 1
        if watch.since < log.last_id:
            watch.skim(*log.read_page(watch.since, _SLICE_BYTES, upto))
        if monotonic() > slice_ends:
            break
    return watch.since >= log.last_id or watch.is_complete


def _record(source: Channel, id: int) -> Record | None:
    batch = source.batch_with(id, whole=False)
    return next(records_in(batch, id - 1)) if batch else None


def _same_channel(broker: Broker, name: str, created_at: int | None) -> Channel:
    if source := find_same(broker, name, created_at):
        return source
    raise _closed(name)


def _closed(name: str) -> Refused:
    return Refused("closed", f"channel {name!r} was closed")
