from time import time_ns


def now_ms() -> int:
    """Unix milliseconds, the unit of every stored time."""
    return time_ns() // 1_000_000
