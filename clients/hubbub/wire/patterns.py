"""Patterns, which stand for families of channels.

`run.42.*` matches every name that begins with `run.42.`, and `*` matches all. A channel that a
pattern matches is a *member* of its family. No channel's name has a `*`, so the two never clash.
"""

from collections.abc import Iterator

from hubbub.errors import Refused
from hubbub.wire.names import channel_name


def is_pattern(name: object) -> bool:
    """Whether a name is meant as a pattern. It may yet be a bad one."""
    return isinstance(name, str) and "*" in name


def channel_pattern(pattern: str) -> str:
    """Return the pattern spelt as channels' names are, or refuse it."""
    if pattern in ("*", "#*"):
        return "*"
    stem = pattern.removesuffix(".*") if isinstance(pattern, str) else pattern
    if stem == pattern or not stem or "*" in stem:
        raise Refused(
            "bad_name", f"pattern {pattern!r:.80} must be '*', or a name and '.*' as in 'run.42.*'"
        )
    return channel_name(stem, "the name in a pattern") + ".*"


def name_or_pattern(name: str) -> str:
    return channel_pattern(name) if is_pattern(name) else channel_name(name)


def stem_of(pattern: str) -> str:
    """What the names of a pattern's members begin with."""
    return pattern[:-1]


def pattern_prefix(pattern: str) -> bytes:
    """The subscription that gets the fan-out of every member, those created later included."""
    return b"m" + stem_of(pattern).encode()


def patterns_over(channel: str) -> Iterator[str]:
    """Every pattern that matches a channel, the narrowest first."""
    while channel := channel.rpartition(".")[0]:
        yield channel + ".*"
    yield "*"
