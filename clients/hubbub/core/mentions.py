"""A client of 0.1.0 imports this at its first `@`, which may come after an upgrade in place."""

from hubbub.wire.mentions import find_mentions

__all__ = ["find_mentions"]
