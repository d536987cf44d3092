"""Durations and sizes as people write them: `90s`, `7d`, `512M`, `1.5GiB`."""

import re

from hubbub.errors import bad_request

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_NUMBER = r"\s*(\d{1,15}(?:\.\d+)?)\s*"


def parse_seconds(duration: float | str) -> float:
    if type(duration) is float and 0 <= duration < 1e15:  # str() might give "1e-05"
        return duration
    if str(duration).rstrip().endswith("M"):
        raise bad_request(f"{duration!r} could mean minutes or months; write it like 15m or 180d")
    found = re.fullmatch(_NUMBER + r"([smhdw]?)\s*", str(duration).lower())
    if not found:
        raise bad_request(f"{duration!r} is not a duration; write it like 90s, 15m, 12h or 7d")
    return float(found[1]) * _SECONDS[found[2]]


def parse_bytes(size: int | str) -> int:
    """K, M, G and T are powers of 1024."""
    found = re.fullmatch(_NUMBER + r"(?:([kmgt])i?)?b?\s*", str(size).lower())
    # "1.000" may mean a thousand, and "0.5" would round to the 0 that removes a limit.
    if not found or (not found[2] and "." in found[1]):
        raise bad_request(f"{size!r} is not a size; write it like 4096, 64K, 512M or 1G")
    return int(float(found[1]) * _BYTES[found[2] or ""])
