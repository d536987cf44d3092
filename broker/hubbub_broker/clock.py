from time import time_ns


def now_ms() -> int:
    """Unix milliseconds, the unit of every stored time."""
    return time_ns() // 1_000_000


class StandingAt:
    """Has `now_ms` give one time throughout a block, in a way that costs it nothing otherwise."""

    def __init__(self, ms: int) -> None:
        self._ns = ms * 1_000_000

    def __enter__(self) -> None:
        self._real, globals()["time_ns"] = time_ns, self._ns.__int__

    def __exit__(self, *_: object) -> None:
        globals()["time_ns"] = self._real
