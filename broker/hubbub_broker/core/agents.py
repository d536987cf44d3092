"""What the broker knows of each alias apart from any one channel. No sockets and no clock.

A channel's own cursors say who reads it. Kept here are the enrolments that no channel can hold: in
a pattern, in a channel that does not exist yet, and in a queue. To lose any of this costs only a
missed or a repeated notice, so a full disk is no error.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hubbub.errors import HubbubError
from hubbub.home import AGENTS_FILE
from hubbub.wire.names import alias_key
from hubbub.wire.patterns import patterns_over
from hubbub_broker.channels import spent
from hubbub_broker.core.missed import SEPARATOR, Missed
from hubbub_broker.files.disk import Disk
from hubbub_broker.files.journal import Journal

# Past each of these, the oldest is forgotten.
MAX_AGENTS = 2000
MAX_ENROLMENTS = 200  # of one alias
MAX_SHOWN = 500  # of one alias
# An agent that has done nothing for this long, and that nothing can wake, has gone.
GONE_AFTER_MS = 600_000
MAX_EVENTS = 20  # of each kind for one alias in one channel
_SAVE_AGAIN_MS = 1000
READER = ""  # in place of a group, in the enrolment of a reader


class Agent(NamedTuple):
    """What is stored for one alias."""

    alias: str
    seen_at: int = 0
    folder: str | None = None
    branch: str | None = None
    has_left: bool = False  # whether its conversation has ended since it was seen
    enrolments: Sequence[Sequence[str]] = ()  # each a channel or a pattern, and a group
    # What it has been shown other than by its cursor: a channel, and an id or an event's mark.
    shown: Sequence[Sequence[Any]] = ()
    is_human: bool = False  # a person is known so as to be mentioned, and is listed as no agent

    def is_about(self, now: int) -> bool:
        return not self.has_left and now - self.seen_at < GONE_AFTER_MS


class Hook(NamedTuple):
    """The hook in an agent's runtime, which will tell it of news."""

    is_asleep: bool
    until: int  # it counts as gone unless it asks again by then


class Agents:
    """Every alias that has checked in or enrolled, by alias key. Owned by the broker."""

    def __init__(self, disk: Disk) -> None:
        self._journal = Journal(disk, AGENTS_FILE)
        self._disk = disk
        self.missed = Missed(self._journal)
        self.hooks: dict[str, Hook] = {}
        # By channel or pattern and then by alias key, the groups of its enrolments.
        self.enrolled: dict[str, dict[str, set[str]]] = {}
        # The claims that are known to need no enrolment, so that a worker pays for it once.
        self.claimants: set[tuple[str | None, str, tuple[str, ...]]] = set()
        # By alias key and channel, the events of held jobs that a close or a reset has taken.
        # Nothing else remembers them, and they are in memory only.
        self.removed: dict[str, dict[str, list[dict[str, Any]]]] = {}
        self.by_key: dict[str, Agent] = {}  # the one that was saved last comes last
        values = self._journal.values
        saved = [(key, Agent(*values[key])) for key in values if SEPARATOR not in key]
        for key, agent in sorted(saved, key=lambda each: each[1].seen_at):
            self._replace(key, agent)

    def _get(self, alias: str) -> Agent:
        return self.by_key.get(alias_key(alias)) or Agent(alias)

    def check_in(
        self, alias: str, now: int, place: tuple[str, str | None] | None = None, left: bool = False
    ) -> None:
        """Note that an agent is there, or has left. `place` is its folder and its branch."""
        old = self._get(alias)
        folder, branch = place or (old.folder, old.branch)
        new = old._replace(alias=alias, folder=folder, branch=branch, has_left=left)
        if place:
            new = new._replace(is_human=False)
        if left:
            self.hooks.pop(alias_key(alias), None)
        if new != old or now - old.seen_at >= _SAVE_AGAIN_MS:
            self._save(new._replace(seen_at=now))

    def note_human(self, alias: str) -> None:
        if not (person := self._get(alias)).is_human:
            self._save(person._replace(is_human=True))

    def enrol(self, alias: str, scope: str, group: str, now: int) -> None:
        if group not in self.enrolled.get(scope, {}).get(alias_key(alias), ()):
            agent = self._get(alias)
            enrolments = [*agent.enrolments, (scope, group)][-MAX_ENROLMENTS:]
            self._save(agent._replace(seen_at=now, has_left=False, enrolments=enrolments))

    def enrol_worker(
        self, alias: str | None, group: str, channels: tuple[str, ...], now: int
    ) -> None:
        if alias is not None:
            for channel in channels:
                self.enrol(alias, channel, group, now)
        if len(self.claimants) >= MAX_AGENTS:
            self.claimants.clear()
        self.claimants.add((alias, group, channels))

    def groups(self, key: str, channel: str) -> list[str]:
        """The groups in which an alias has claimed from a channel."""
        return sorted(self.enrolled.get(channel, {}).get(key, set()) - {READER})

    def has_workers(self, channel: str) -> bool:
        """Whether any alias is enrolled in a channel as a worker."""
        return any(groups - {READER} for groups in self.enrolled.get(channel, {}).values())

    def reads(self, key: str, scopes: Iterable[str]) -> bool:
        """Whether an alias is enrolled as a reader of any of these channels and patterns."""
        return any(READER in self.enrolled.get(scope, {}).get(key, ()) for scope in scopes)

    def end_enrolments(self, channel: str) -> None:
        """Forget who was enrolled in a closed channel, and note who missed its end."""
        if readers := {key for x in patterns_over(channel) for key in self.enrolled.get(x, ())}:
            with contextlib.suppress(OSError, HubbubError):  # the close has happened all the same
                last_id, cursors = spent.load_ends(self._disk, channel)
                self.missed.note((x for x in readers if cursors.get(x, 0) < last_id), channel)
        for key in list(self.enrolled.get(channel, ())):
            agent = self.by_key[key]
            self._save(agent._replace(enrolments=[x for x in agent.enrolments if x[0] != channel]))

    def note_shown(self, alias: str, channel: str, items: Iterable[int | str]) -> None:
        agent, known = self._get(alias), self.shown(alias_key(alias), channel)
        if new := [(channel, item) for item in items if item not in known]:
            self._save(agent._replace(shown=[*agent.shown, *new][-MAX_SHOWN:]))

    def shown(self, key: str, channel: str) -> set[int | str]:
        agent = self.by_key.get(key)
        return {item for name, item in agent.shown if name == channel} if agent else set()

    def note_removed(self, worker: str | None, channel: str, group: str, id: int) -> None:
        if worker is not None and (key := alias_key(worker)) in self.by_key:
            by_channel = self.removed.setdefault(key, {})
            event = {"event": "removed", "id": id, "group": group}
            event["mark"] = f"{channel} removed {group} {id}"
            by_channel[channel] = [*by_channel.get(channel, ()), event][-MAX_EVENTS:]
            if len(by_channel) > MAX_EVENTS:
                del by_channel[next(iter(by_channel))]

    def hook(self, key: str, now: int) -> Hook | None:
        hook = self.hooks.get(key)
        return hook if hook and hook.until > now else None

    def expire_hooks(self, now: int) -> None:
        for key in [key for key, hook in self.hooks.items() if hook.until <= now]:
            del self.hooks[key]

    def _save(self, agent: Agent) -> None:
        key = alias_key(agent.alias)
        changes: dict[str, Any] = {key: agent}
        if key not in self.by_key and len(self.by_key) >= MAX_AGENTS:
            changes[next(iter(self.by_key))] = None
        self._journal.update_or_remember(changes)
        for each, changed in changes.items():
            self._replace(each, changed)

    def _replace(self, key: str, agent: Agent | None) -> None:
        old = self.by_key.pop(key, None)
        if agent is not None:
            self.by_key[key] = agent
        else:
            self.removed.pop(key, None)
        before, after = old.enrolments if old else (), agent.enrolments if agent else ()
        if before is after:
            return
        self.claimants.clear()
        for scope in {scope for scope, _ in before}:
            del self.enrolled[scope][key]
            if not self.enrolled[scope]:
                del self.enrolled[scope]
        for scope, group in after:
            self.enrolled.setdefault(scope, {}).setdefault(key, set()).add(group)
