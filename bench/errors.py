"""The two ways in which a measurement can fail to happen."""


class Unavailable(Exception):
    """A system is not installed. The run goes on without it."""


class TrialFailed(Exception):
    """A system crashed, stalled or mishandled a message, so its numbers mean nothing."""
