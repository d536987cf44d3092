"""Which messages are jobs, and the limits of a work queue."""

from hubbub.wire.fields import Extra

DEFAULT_LEASE_SECONDS = 300.0
MAX_LEASE_SECONDS = 30 * 24 * 3600
DEFAULT_MAX_ATTEMPTS = 5
MAX_JOBS_LISTED = 1000


def is_job(extra: Extra | None) -> bool:
    """Replies are not jobs, so workers may post their results on the queue's own channel."""
    return not extra or (
        extra.get("kind", "message") == "message"
        and "in_reply_to" not in extra
        and not extra.get("done")
    )
