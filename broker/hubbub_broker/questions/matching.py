"""Decides which messages answer a question, and which questions are still open. No I/O.

All of it follows from the log, so nothing is stored for a question, and any later request can take
up the wait.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from msgpack import packb

from hubbub.wire.fields import Extra
from hubbub.wire.names import alias_key
from hubbub.wire.questions import ends_question
from hubbub.wire.records import Body, unpack

# A message as the wire has it: id, ts, sender, text and extra.
Record = tuple[int, int, str, str, Extra]
# What a watch asks to be shown: the replies to an id, the messages to an alias key, or any reply.
Subject = int | str | None
ANY_REPLY = None
# No message has this subject. It shows that some watch of a channel has an alias key for one.
SOME_ALIAS = ""

# The broker packs every batch itself, so one that lacks these bytes has no such field.
REPLY_MARK: bytes = packb("in_reply_to")
ADDRESSED_MARK: bytes = packb("to")
QUESTION_MARK: bytes = packb("ask") + packb(True)

# A `gather` is answered once it holds this much, and its caller asks again for the rest.
_PAGE_BYTES = 1 << 20
_PAGE_REPLIES = 2000
# It is also answered at its next reply once all of them together hold this much.
_MOST_GATHERED_BYTES = 16 << 20
_BYTES_PER_REPLY = 500


class Finishing(tuple[int, int, str, str, Extra]):
    """A reply that finished its job. It counts even if the worker has the asker's alias."""

    __slots__ = ()


def records_in(batches: bytes, since: int) -> Iterator[Record]:
    """The records of some batches after an id. Each batch is decoded only when it is reached."""
    for _, body, _ in unpack(batches):
        yield from records_of(body, since)


def records_of(body: Body, since: int) -> Iterator[Record]:
    """The messages of a batch after an id that have an extra, as every question and reply does.

    An aborted stream is left out, since it answers nothing.
    """
    id, _, ts, sender, _, seq, texts, extras = body
    if seq < 0 and id > since:
        yield Finishing((id, ts, sender, texts[0], extras[0]))
    elif extras:
        for index, extra in enumerate(extras):
            if extra and id + index > since and "aborted" not in extra:
                yield id + index, ts, sender, texts[index], extra


def subjects_of(extra: Extra) -> list[Subject]:
    subjects: list[Subject] = [extra["in_reply_to"], ANY_REPLY] if "in_reply_to" in extra else []
    if "to" in extra and (extra.get("ask") or not subjects):
        subjects += map(alias_key, extra["to"])
    return subjects


class Watch:
    """Is shown a channel's messages, each once and in order, and keeps what it is looking for."""

    since: int  # it has no need to see this id or any before it
    subjects: Iterable[Subject] = ()
    is_complete = False  # no later message can change its result
    is_ready = False  # it has a result, provided that it has seen the whole log
    heeds_failures = False  # whether it also ends for a job that is dead or cancelled
    suspects: Collection[int] = ()  # the ids to look at for that

    def see(self, record: Record) -> None:
        raise NotImplementedError

    def see_failure(self, failure: dict[str, Any]) -> None:
        raise NotImplementedError

    def may_concern(self, batches: bytes) -> bool:
        """Whether some batches are worth decoding."""
        return REPLY_MARK in batches or QUESTION_MARK in batches

    def skim(self, batches: bytes, upto: int) -> None:
        """See a page of the log, which reaches to the id `upto`."""
        if self.may_concern(batches):
            for record in records_in(batches, self.since):
                self.see(record)
                self.since = record[0]
                if self.is_complete:
                    return
        self.since = upto


class OpenQuestions(Watch):
    """Finds the questions that have agents as addressees, none of whom has answered."""

    def __init__(self, since: int) -> None:
        self.since = since
        self._addressees: dict[int, set[str]] = {}
        self._askers: dict[str, dict[int, str]] = {}  # by addressee, and then by id

    def put_to(self, key: str) -> dict[int, str]:
        """Who has asked the alias with this key, by the question's id, oldest first."""
        return self._askers.get(key, {})

    def see(self, record: Record) -> None:
        id, _, sender, _, extra = record
        sender_key, parent = alias_key(sender), extra.get("in_reply_to", 0)
        if sender_key in self._addressees.get(parent, ()):
            for key in self._addressees.pop(parent):
                self._askers.get(key, {}).pop(parent, None)
        if extra.get("ask") and "to" in extra and not extra.get("to_human"):
            self._addressees[id] = keys = set(map(alias_key, extra["to"]))
            for key in keys - {sender_key}:
                self._askers.setdefault(key, {})[id] = sender


class Exchange(Watch):
    """Finds the first reply that ends a question."""

    reply: Record | None = None
    failure: dict[str, Any] | None = None
    heeds_failures = True

    def __init__(self, id: int, asker_key: str, question: Extra, since: int) -> None:
        self.id = id
        self.since = since
        self.subjects = (id,)
        self._asker_key = asker_key
        self._question = question

    def may_concern(self, batches: bytes) -> bool:
        return REPLY_MARK + packb(self.id) in batches

    def see(self, record: Record) -> None:
        if record[4].get("in_reply_to") == self.id and (
            type(record) is Finishing
            or ends_question(self._question, self._asker_key, record[4], alias_key(record[2]))
        ):
            self.reply, self.is_complete = record, True

    def see_failure(self, failure: dict[str, Any]) -> None:
        self.failure, self.is_ready = failure, True


class Conversation(Exchange):
    """An exchange that also ends when a question to the asker is open.

    Only questions that come after the asker's own count. In a ring of agents that wait for each
    other, the one who asked first always has such a question, so the ring cannot stall.

    It ends too at a *remark*: a message from an addressee to the asker that replies to nothing, and
    so may be meant as the answer.
    """

    remark_id: int | None = None
    # The asker has seen the ids up to the first of these, and those in the second.
    read_upto = 0
    shown: Collection[object] = ()

    def __init__(self, id: int, asker_key: str, question: Extra, since: int) -> None:
        super().__init__(id, asker_key, question, since)
        self._open = OpenQuestions(since)
        self.subjects = (SOME_ALIAS, asker_key, id)

    def may_concern(self, batches: bytes) -> bool:
        return self._open.may_concern(batches) or ADDRESSED_MARK in batches

    @property
    def question_id(self) -> int | None:
        return next(iter(self._open.put_to(self._asker_key)), None)

    def see(self, record: Record) -> None:
        super().see(record)
        subjects = subjects_of(record[4])
        if self.is_ready or self._asker_key in subjects:
            self._open.see(record)
            if self.remark_id is None and self._is_remark(record):
                self.remark_id = record[0]
            self.is_ready = bool(self.question_id or self.remark_id or self.failure)

    def _is_remark(self, record: Record) -> bool:
        id, _, sender, _, extra = record
        if id <= self.read_upto or id in self.shown or extra.get("ask") or "in_reply_to" in extra:
            return False
        question, key = self._question, alias_key(sender)
        if key == self._asker_key or self._asker_key not in map(alias_key, extra.get("to", ())):
            return False
        if to := question.get("to"):
            return key in map(alias_key, to)
        return bool(question.get("to_human") and extra.get("human"))


class Gathered:
    """The memory that the replies of all gatherings take."""

    bytes = 0


class Gathering(Watch):
    """Collects replies from others: so many to each id or, with no ids, whatever replies come."""

    is_full = False

    def __init__(
        self, wanted: dict[int, int] | None, own_key: str | None, since: int, gathered: Gathered
    ) -> None:
        self.since = since
        self.subjects = (ANY_REPLY,) if wanted is None else tuple(wanted)
        self.replies: list[Record] = []
        self.failures: list[dict[str, Any]] = []
        self._wanted = wanted
        self._own_key = own_key
        self._bytes = 0
        self._gathered = gathered

    def heed_failures(self, ids: list[int]) -> None:
        self.heeds_failures, self.suspects = True, ids
        self.subjects = {*self.subjects, *ids}

    def see_failure(self, failure: dict[str, Any]) -> None:
        if self._wanted is None:
            self.failures.append(failure)
            self.is_ready = True
        elif self._wanted.pop(failure["id"], None):
            self.failures.append(failure)
            self.is_complete = not self._wanted

    def release(self) -> None:
        """Call this once, when the request ends."""
        self._gathered.bytes -= self._bytes + len(self.replies) * _BYTES_PER_REPLY

    def see(self, record: Record) -> None:
        _, _, sender, text, extra = record
        parent, wanted = extra.get("in_reply_to"), self._wanted
        if parent is None or (alias_key(sender) == self._own_key and type(record) is not Finishing):
            return
        if wanted is None:
            self.is_ready = True
        elif parent not in wanted:
            return
        elif wanted[parent] > 1:
            wanted[parent] -= 1
        else:
            del wanted[parent]
        self.replies.append(record)
        self._bytes += (size := len(packb((text, extra))))
        self._gathered.bytes += size + _BYTES_PER_REPLY
        if wanted == {}:
            self.is_complete = True
        elif (
            self._bytes >= _PAGE_BYTES
            or len(self.replies) >= _PAGE_REPLIES
            or self._gathered.bytes > _MOST_GATHERED_BYTES
        ):
            self.is_complete = self.is_full = True
