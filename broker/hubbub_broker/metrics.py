"""Counts of what the broker has done since it started."""


class Metrics:
    def __init__(self) -> None:
        self.commits = 0
        self.commit_seconds = 0.0
        self.committed_bytes = 0

    def count_commit(self, seconds: float, size: int) -> None:
        """Called for each channel of each commit, so it must stay cheap."""
        self.commits += 1
        self.commit_seconds += seconds
        self.committed_bytes += size
