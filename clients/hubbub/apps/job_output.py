"""A claim's outcome as the command line and the MCP server show it."""

from hubbub.apps.output_limit import DEFAULT_MAX_BYTES, Fields, Show, clip_to_fit
from hubbub.verbs.queues import Claims, JobCore


class ShownClaim(Claims):
    """A claim whose warning goes into its result, and not to the log."""

    _warning: str | None = None

    def warn(self, warning: str) -> None:
        self._warning = warning

    def result(self, job: JobCore | None, max_bytes: int = DEFAULT_MAX_BYTES) -> Fields:
        """The token comes before the text, so that it survives a tool that cuts long output."""

        def fields(show: Show) -> Fields:
            return {
                "ok": True,
                "token": job and job.token,
                "attempt": job and job.attempt,
                "timed_out": job is None,
                **({"warning": self._warning} if self._warning else {}),
                "message": job and show(job.message),
            }

        return clip_to_fit(fields, max_bytes)
