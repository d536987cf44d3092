"""Everything that is known about a run, and its JSON form."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from bench.results import Series
from bench.settings import Settings
from bench.targets import judge


@dataclass(frozen=True)
class Run:
    command: str
    started_at: str
    elapsed_s: float
    settings: Settings
    machine: Mapping[str, str | int | float]
    versions: Mapping[str, str]
    unavailable: Mapping[str, str]  # the reason, by system
    results: list[Series]

    def to_json(self) -> str:
        document = asdict(self) | {
            "results": [asdict(series) | {"medians": series.medians()} for series in self.results],
            "targets": [
                asdict(verdict.target) | {"measured": verdict.measured, "outcome": verdict.outcome}
                for verdict in judge(self.results)
            ],
        }
        return json.dumps(document, indent=2) + "\n"
