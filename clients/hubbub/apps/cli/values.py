"""Types of the values that flags take. A bad one is a usage error that says what is expected."""

import json
import math
from collections.abc import Callable
from typing import Any, NoReturn

import click

from hubbub.errors import Refused
from hubbub.units import parse_bytes, parse_seconds
from hubbub.wire import MAX_ID
from hubbub.wire.names import split_names


class _Parsed(click.ParamType):  # type: ignore[type-arg]
    """Made from a function that raises ValueError or Refused for a bad value."""

    def __init__(self, name: str, parse: Callable[[str], Any], expected: str) -> None:
        self.name = name
        self._parse = parse
        self._expected = expected

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return self._parse(value)
        except (ValueError, RecursionError, Refused):
            self.fail(f"{value[:80]!r} is not {self._expected}.", param, ctx)


def _whole(text: str, least: int = 0) -> int:
    if not least <= (number := int(text)) <= MAX_ID:
        raise ValueError(text)
    return number


def _positive_size(text: str) -> int:
    if not 1 <= (size := parse_bytes(text)) <= MAX_ID:
        raise ValueError(text)
    return size


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        return parse_seconds(text)
    if seconds < 0 or math.isnan(seconds):
        raise ValueError(text)
    return seconds


def _start(text: str) -> int | str:
    return text if text == "now" else _whole(text)


def _since(text: str) -> int | str | dict[str, int | str]:
    if "=" not in text:
        return _start(text)
    pairs = (item.split("=") for item in text.split(","))
    return {channel.strip(): _start(start.strip()) for channel, start in pairs}


def _names(text: str) -> list[str]:
    if names := split_names(text):
        return names
    raise ValueError(text)


def _not_json(text: str) -> NoReturn:
    raise ValueError(text)


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(text)
    return number


def _json(text: str) -> Any:
    return json.loads(text, parse_constant=_not_json, parse_float=_finite)


ID = _Parsed("id", _whole, "a message id")
COUNT = _Parsed("n", _whole, "a whole number from 0 up")
POSITIVE = _Parsed("n", lambda text: _whole(text, 1), "a whole number from 1 up")
SECONDS = _Parsed("seconds", _seconds, "a time from 0 up, such as 30, 0.5, 15m or inf")
DURATION = _Parsed("duration", parse_seconds, "a duration such as 90s, 15m, 12h or 7d")
SIZE = _Parsed("size", parse_bytes, "a size such as 4096, 512M or 1G")
POSITIVE_SIZE = _Parsed("n", _positive_size, "a size from 1 up, such as 8000 or 64K")
SINCE = _Parsed("id", _since, "a message id, `now`, or ids by channel such as a=3,b=7")
NAMES = _Parsed("a,b", _names, "a list of names such as ada,tycho")
JSON = _Parsed("json", _json, """JSON, such as '{"files": 3}'""")
