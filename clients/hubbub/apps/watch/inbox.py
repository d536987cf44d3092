"""What needs a person: open questions, mentions, and channels that a turn limit has stopped.

The broker keeps nothing for a question, so an inbox reads each log once and then only what is
added. It reads for a bounded time at each turn, so that a long log or a flood delays nothing else.
"""

from collections import deque
from time import monotonic

from hubbub.apps.watch.views import View, quote
from hubbub.core import log
from hubbub.core.retry import READ
from hubbub.core.session import Session
from hubbub.errors import Refused
from hubbub.message import Message
from hubbub.steps import Steps
from hubbub.verbs.channels import Info
from hubbub.wire.names import alias_key

_MOST_MENTIONS = 100
_MOST_QUESTIONS = 1000
# A stretch of log with none of these msgpack strings has nothing for an inbox, and is not decoded.
_FIELD_NAMES = (b"\xa2to", b"\xa3ask", b"\xa8mentions", b"\xabin_reply_to")


class _Digest:
    """What one channel's log holds for one person, up to the id `upto`. No I/O."""

    def __init__(self, me: str | None, created_at: int) -> None:
        self._me = me
        self.created_at = created_at
        self.upto = 0
        self.missing = 0  # how many ids had no message when last read
        self.has_reached_end = False  # until then, an answer may lie further on
        self.forgotten_upto = 0  # the state of other people's questions is known only after this
        # By id, the alias keys of each open question's asker and addressees.
        self.open: dict[int, tuple[str, set[str]]] = {}
        self.questions: dict[int, View] = {}  # the open ones that are for the person
        self.mentions: deque[View] = deque(maxlen=_MOST_MENTIONS)

    def see(self, message: Message) -> None:
        sender = alias_key(message.sender)
        if (id := message.in_reply_to) in self.open:
            asker, addressees = self.open[id]
            if sender in addressees or (not addressees and sender != asker):
                self._close(id)
        addressees = set(map(alias_key, message.to))
        named = addressees.union(map(alias_key, message.mentions))
        is_for_me = self._me in named and sender != self._me
        if message.ask:
            self.open[message.id] = (sender, addressees)
        if is_for_me and message.ask and (self._me in addressees or not addressees):
            self.questions[message.id] = quote(message) | {"kind": "question"}
        elif is_for_me:
            self.mentions.append(quote(message) | {"kind": "mention"})
        if len(self.open) > _MOST_QUESTIONS:
            others = (id for id in self.open if id not in self.questions)
            oldest = next(others, next(iter(self.open)))
            self.forgotten_upto = max(self.forgotten_upto, oldest)
            self._close(oldest)

    def drop_before(self, first_id: int) -> None:
        for id in [id for id in self.open if id < first_id]:
            self._close(id)
        while self.mentions and self.mentions[0]["id"] < first_id:
            self.mentions.popleft()

    def _close(self, id: int) -> None:
        del self.open[id]
        self.questions.pop(id, None)


class Inbox:
    """One name's digests of all channels. The server keeps it, for every browser with that name."""

    def __init__(self, alias: str | None) -> None:
        self._me = alias and alias_key(alias)
        self._digests: dict[str, _Digest] = {}

    def read_all(self, session: Session, listing: list[Info], deadline: float) -> Steps[None]:
        """Read on in every channel, until the deadline at the latest."""
        names = {info["name"] for info in listing}
        self._digests = {name: each for name, each in self._digests.items() if name in names}
        if self._me is None:
            return
        writable = [info for info in listing if "last_id" in info and not info["archived"]]
        # The shortest backlog first, so that one busy channel cannot starve the others.
        writable.sort(key=lambda info: info["last_id"] - self._digest(info).upto)
        for info in writable:
            yield from self.read(session, info, deadline)

    def read(self, session: Session, info: Info, deadline: float) -> Steps[None]:
        name, digest = info["name"], self._digest(info)
        try:
            if (missing := _missing(info)) > digest.missing and (digest.open or digest.mentions):
                first = yield from log.fetch(session, name, 0, limit=1)
                digest.drop_before(first.messages[0].id if first.messages else first.upto + 1)
            digest.missing = max(digest.missing, missing)
            while (since := digest.upto) < info["last_id"] and monotonic() < deadline:
                page = yield from log.request(session, name, since, READ, None)
                if page["upto"] <= since:
                    return  # the channel has been closed
                if digest.upto == since:  # or else another tab's task has read this meanwhile
                    _take_in(digest, name, page)
        except Refused:
            return  # one channel that cannot be read must not hide the others
        digest.has_reached_end |= digest.upto >= info["last_id"]

    def needs(self, info: Info) -> list[View]:
        """What a channel has for the person. The browser knows which mentions have been read."""
        if info["archived"]:
            return []
        digest = self._digests.get(info["name"])
        needs = []
        if digest and digest.has_reached_end:
            needs = [*digest.questions.values(), *digest.mentions]
        if "max_turns" in info and info["turns"] >= info["max_turns"]:
            stop = {"id": info["last_id"], "ts": info["last_activity"], "kind": "stopped"}
            needs.append(stop | {"excerpt": "Stopped until you write."})
        return needs

    def questions(self, info: Info) -> View | None:
        """The `open` questions. Any other one between `after` and `upto` has been answered."""
        digest = self._digest(info)
        if not digest.has_reached_end:
            return None
        return {
            "after": digest.forgotten_upto,
            "upto": digest.upto,
            "open": list(digest.open),
            "mine": list(digest.questions.values()),
        }

    def _digest(self, info: Info) -> _Digest:
        """The channel's digest, which starts over if the channel is new or has been restored."""
        digest = self._digests.get(info["name"])
        # An `info` that is older than the digest also has fewer ids missing.
        is_restored = digest and _missing(info) < digest.missing and info["last_id"] >= digest.upto
        if not digest or digest.created_at != info["created_at"] or is_restored:
            digest = self._digests[info["name"]] = _Digest(self._me, info["created_at"])
        return digest


def _missing(info: Info) -> int:
    return int(info["last_id"] - info["message_count"])


def _take_in(digest: _Digest, channel: str, page: Info) -> None:
    upto = page["upto"]
    if any(name in page["batches"] for name in _FIELD_NAMES):
        span = log.decode(channel, page, None)
        upto = span.upto
        for message in span.messages:
            if message.extra:
                digest.see(message)
    digest.upto = upto
