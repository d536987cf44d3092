"""Tidies the arguments of a tool call before they are checked. No I/O."""

from collections.abc import Collection, Mapping
from typing import Any

from hubbub.errors import bad_request
from hubbub.units import is_age, parse_seconds

# Here 0 has a meaning of its own: not to wait, and to read from the start.
_ZERO_IS_MEANT = ("timeout", "since", "offset")
_IDS = ("id", "in_reply_to", "resume", "since")
_TIMES = ("timeout", "lease")


def tidy(
    tool: str, given: Mapping[str, Any], required: Collection[str], optional: Collection[str]
) -> dict[str, Any]:
    """Refuse an unknown argument, and leave out the options that a client has merely filled in.

    Some clients send every option, with 0, null or "" in those that the model did not set. Where 0
    has a meaning, it is kept unless the call gives every option and two or more are blank.
    """
    # The SDK would drop a misspelt `in_reply_to`, and send the message without it.
    if unknown := sorted(given.keys() - {*required, *optional}):
        takes = ", ".join([*required, *optional]) or "none"
        raise bad_request(f"{tool} has no argument {unknown[0]!r}; it takes {takes}")
    blank = {name for name in optional if name in given and _is_blank(given[name])}
    is_filled_in = len(blank) > 1 and all(name in given for name in optional)
    if not is_filled_in:
        blank -= {name for name in _ZERO_IS_MEANT if given.get(name) == 0}
    return {name: _as_number(name, value) for name, value in given.items() if name not in blank}


def _as_number(name: str, value: Any) -> Any:
    """A model may write an id as "#12", and a time as "15m", as on the command line."""
    if not isinstance(value, str):
        return value
    if name in _TIMES and is_age(value):
        return parse_seconds(value)
    digits = value.strip().removeprefix("#")
    return int(digits) if name in _IDS and digits.isdecimal() and len(digits) < 20 else value


def _is_blank(value: Any) -> bool:
    return value is not False and value in (None, 0, "", [], [""], {})
