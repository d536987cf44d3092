"""The settings of a home, from its optional `broker.toml`."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from hubbub.errors import HubbubError, bad_request
from hubbub.units import parse_bytes, parse_seconds


@dataclass(frozen=True)
class Settings:
    fsync: str = "interval"
    presence_lease: float = 30.0
    segment_bytes: int = 64 << 20
    listen: str | None = None


def _fsync_mode(value: Any) -> str:
    mode = str(value).strip().lower()
    if mode not in ("interval", "always"):
        raise bad_request(f'it must be "interval" or "always", not {value!r}')
    return mode


def _at_least(least: int, parse: Callable[[Any], float]) -> Callable[[Any], float]:
    def checked(value: Any) -> float:
        if (number := parse(value)) < least:
            raise bad_request(f"it must be at least {least}, not {value!r}")
        return number

    return checked


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "fsync": _fsync_mode,
    "presence_lease": _at_least(1, parse_seconds),
    "segment_bytes": _at_least(1, parse_bytes),
    "listen": lambda value: str(value).strip(),
}


def load_settings(path: str) -> Settings:
    try:
        with open(path, encoding="utf-8-sig") as file:
            written = tomllib.loads(file.read())
    except FileNotFoundError:
        return Settings()
    except (OSError, ValueError) as error:
        raise HubbubError("bad_settings", f"cannot read {path}: {error}") from None
    values = {}
    for name, value in written.items():
        if name not in _PARSERS:
            known = get_close_matches(name.lower(), _PARSERS, 1) or sorted(_PARSERS)
            raise HubbubError(
                "bad_settings", f"{path}: there is no setting {name!r}; try {', '.join(known)}"
            )
        try:
            values[name] = _PARSERS[name](value)
        except HubbubError as error:
            raise HubbubError("bad_settings", f"{path}: {name}: {error}") from None
    return Settings(**values)
