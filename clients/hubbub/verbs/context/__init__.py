"""Read-only views of a channel's log, as text for a prompt. The verb itself is in `views`."""

from typing import NamedTuple

FIDELITIES = ("full", "compact", "summary", "fresh")
DEFAULT_BUDGET_BYTES = 100_000
SUMMARY_TIMEOUT_SECONDS = 120.0


class Context(NamedTuple):
    """A channel as prompt text."""

    text: str
    fidelity: str
    """The one delivered, which is "compact" after a fallback."""
    fallback: str | None
    """Why there is no summary, if one was asked for."""
    omitted: list[tuple[int, int]]
    """The first and last id of each stretch that was left out."""
    clipped: list[int]
    """The ids of the messages that are shown in part."""
