"""Where a read starts, and when a stored cursor moves."""

from collections.abc import Iterable, Mapping

from hubbub.core.arguments import name_list
from hubbub.core.retry import READ, Retry
from hubbub.core.session import Session
from hubbub.errors import Refused, bad_request
from hubbub.steps import Steps
from hubbub.units import is_age, parse_seconds
from hubbub.wire import MAX_ID
from hubbub.wire.names import channel_name
from hubbub.wire.patterns import is_pattern, name_or_pattern, stem_of

# An id that the read begins after, "now", "stored", or an age such as "10m".
Start = int | str
Since = Start | Mapping[str, Start]
Channels = str | Iterable[str]


def starts_by_channel(channels: Channels, since: Since, default: Start) -> dict[str, Start]:
    """Give each channel its starting point. One that a mapping leaves out gets the default."""
    if isinstance(channels, str) and isinstance(since, (int, str)):
        return {channel_name(channels): checked_start(since)}
    names = [channel_name(name) for name in name_list("channels", channels)]
    if not names:
        raise bad_request("name at least one channel")
    if not isinstance(since, Mapping):
        return dict.fromkeys(names, checked_start(since))
    starts: dict[str, Start] = dict.fromkeys(names, default)
    for name, start in since.items():
        if channel_name(name) not in starts:
            raise bad_request(f"since names {name!r}, which is not among the channels to read")
        starts[channel_name(name)] = checked_start(start)
    return starts


def checked_start(start: Start) -> Start:
    if start in ("now", "stored") or (type(start) is int and 0 <= start <= MAX_ID):
        return start
    if is_age(start):
        parse_seconds(start)
        return start
    raise bad_request(
        f"since must be an id from 0 up, 'now', 'stored' or an age such as '10m', not {start!r}"
    )


def stored_channels(session: Session, starts: Mapping[str, Start]) -> list[str]:
    """The channels read by stored cursor. A client with no alias has none, and reads from 0."""
    if session.alias is None:
        return []
    return [channel for channel, start in starts.items() if start == "stored"]


def all_closed(channels: Iterable[str]) -> Refused:
    return Refused("closed", f"channel {', '.join(map(repr, channels))} was closed")


def store_cursor(
    session: Session, channel: str, cursor: Start, retry: Retry = READ, reader: bytes | None = None
) -> Steps[object]:
    """Move the alias's stored cursor forward to an id, or to "now".

    A blocking reader passes its `reader` id, and is refused if a newer one has taken the cursor.
    """
    arguments = {
        "channel": channel,
        "alias": session.require_alias(),
        "cursor": cursor,
        "reader": reader,
    }
    return session.call("commit", arguments, retry)


def commit(session: Session, channels: Channels | None = None) -> Steps[None]:
    """Move stored cursors past what has been received.

    The next receive on a channel and a clean close do this too.
    """
    given = ["*"] if channels is None else name_list("channels", channels)
    names = list(map(name_or_pattern, given))
    if stems := tuple(stem_of(name) for name in names if is_pattern(name)):
        names += [name for name in list(session.shown) if name.startswith(stems)]
    yield from commit_shown(session, dict.fromkeys(names))


def commit_shown(
    session: Session, readers: Mapping[str, bytes | None], retry: Retry = READ
) -> Steps[None]:
    """Store the cursors that `Session.shown` holds for these channels, each as its reader."""
    for channel in session.shown.keys() & readers.keys():
        if (cursor := session.shown.get(channel)) is not None:
            yield from store_cursor(session, channel, cursor, retry, readers.get(channel))
            session.shown.committed(channel, cursor)
