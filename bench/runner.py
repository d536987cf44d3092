"""Runs the rounds of one workload.

Every pairing of a case and a system gets a new server on an empty folder. A round runs each pairing
once, one at a time, and starts one place further on than the round before. A slow spell of the
machine therefore falls on all systems alike, and no system always goes first. A system
that is restless when idle has its rounds afterwards, because it would add to the others' p99.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from bench.errors import TrialFailed
from bench.results import Series
from bench.settings import Settings
from bench.systems.base import System
from bench.workloads.base import Case, Trial


class Pairing(NamedTuple):
    case: Case
    system: System
    series: Series


class Entrant(NamedTuple):
    series: Series
    trial: Trial
    folder: Path


def run_workload(
    cases: Sequence[Case],
    systems: Mapping[str, System],
    settings: Settings,
    data_dir: Path,
    show_progress: Callable[[str], None],
) -> list[Series]:
    """Measure each case on those of its systems that are given. One failure stops no other."""
    pairings = [
        Pairing(case, systems[name], Series(case.name, case.title, name))
        for case in cases
        for name in case.systems
        if name in systems
    ]
    for is_restless in (False, True):
        together = [pairing for pairing in pairings if pairing.system.is_restless == is_restless]
        _run_rounds(together, settings, data_dir, show_progress)
    return [pairing.series for pairing in pairings]


def _run_rounds(
    pairings: Sequence[Pairing],
    settings: Settings,
    data_dir: Path,
    show_progress: Callable[[str], None],
) -> None:
    entrants = []
    with ExitStack() as stack:
        for case, system, series in pairings:
            show_progress(f"preparing {series.case} on {series.system}")
            temporary = tempfile.TemporaryDirectory(prefix="bench-", dir=data_dir)
            folder = Path(stack.enter_context(temporary))
            with _step(series, folder):
                deployment = stack.enter_context(system.deploy(folder))
                entrants.append(Entrant(series, case.prepare(deployment, settings), folder))
        for number in range(settings.rounds):
            for series, trial, folder in _rotated(entrants, number):
                if series.failure is None:
                    step = f"round {number + 1} of {settings.rounds}"
                    show_progress(f"{step}, {series.case} on {series.system}")
                    with _step(series, folder):
                        series.rounds.append(trial())


def _rotated(entrants: list[Entrant], places: int) -> list[Entrant]:
    return [entrants[(place + places) % len(entrants)] for place in range(len(entrants))]


@contextmanager
def _step(series: Series, folder: Path) -> Iterator[None]:
    try:
        yield
    except (TrialFailed, OSError) as failure:
        series.failure = str(failure)
    _write_back(folder)


def _write_back(folder: Path) -> None:
    """Put one system's writes on disk now, so that they do not slow the next system's trial."""
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # The server is running, and may remove a file.
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
