"""How much work a run does."""

from dataclasses import dataclass, replace

# Agents hold every message in memory in order to check them after the clock has stopped.
MAX_TRIAL_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class Settings:
    message_bytes: int = 256
    rounds: int = 7
    scale: float = 1.0

    def scaled(self, full_count: int) -> int:
        return max(1, round(full_count * self.scale))

    def message_count(self, full_count: int) -> int:
        return min(self.scaled(full_count), MAX_TRIAL_BYTES // self.message_bytes)

    def stored_count(self, full_count: int) -> int:
        """Fewer of larger messages, so that a log takes no more disk than at the standard size."""
        count = self.scaled(full_count)
        return max(1, min(count, count * Settings.message_bytes // self.message_bytes))

    def with_size(self, message_bytes: int) -> "Settings":
        return replace(self, message_bytes=message_bytes)

    @property
    def is_standard(self) -> bool:
        """Whether these are the conditions for which the targets were set."""
        standard = Settings()
        return (
            self.message_bytes == standard.message_bytes
            and self.rounds >= standard.rounds
            and self.scale >= standard.scale
        )
