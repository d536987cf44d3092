"""Tidies the arguments of a tool call before they are checked. No I/O."""

from collections.abc import Collection, Mapping
from typing import Any

from hubbub.errors import bad_request

# Here 0 has a meaning of its own: not to wait, and to read from the start.
_ZERO_IS_MEANT = ("timeout", "since")


def tidy(
    tool: str, given: Mapping[str, Any], required: Collection[str], optional: Collection[str]
) -> dict[str, Any]:
    """Refuse an unknown argument, and leave out the options that a client has merely filled in.

    Some clients send every option, with 0, null or "" in those that the model did not set. A 0 that
    has a meaning is kept unless the call is plainly such a one.
    """
    # The SDK would drop a misspelt `in_reply_to`, and send the message without it.
    if unknown := sorted(given.keys() - {*required, *optional}):
        takes = ", ".join([*required, *optional]) or "none"
        raise bad_request(f"{tool} has no argument {unknown[0]!r}; it takes {takes}")
    blank = {name for name in optional if name in given and _is_blank(given[name])}
    is_filled_in = len(blank) > 1 and all(name in given for name in optional)
    if not is_filled_in:
        blank -= {name for name in _ZERO_IS_MEANT if given.get(name) == 0}
    return {name: value for name, value in given.items() if name not in blank}


def _is_blank(value: Any) -> bool:
    return value is not False and value in (None, 0, "", [], {})
