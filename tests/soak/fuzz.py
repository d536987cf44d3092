"""Runs atheris on each of the fuzz targets, in a process of its own."""

import re
import subprocess
import sys
from pathlib import Path

_ROOT = Path(__file__).parents[2]


def run(folder, *, seconds, seed):
    from tests.soak.fuzz_targets import TARGETS

    figures, faults = {}, []
    for name, target in TARGETS.items():
        corpus = folder / name
        corpus.mkdir()
        for number, data in enumerate(target.seeds):
            (corpus / f"seed-{number}").write_bytes(data)
        flags = [f"-max_total_time={seconds}", f"-seed={seed}", f"-artifact_prefix={corpus}-"]
        command = [sys.executable, "-m", "tests.soak.fuzz", name, corpus, "-timeout=10", *flags]
        done = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True, errors="replace")
        if done.returncode == 0 and (end := re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", done.stderr)):
            figures[name] = {"inputs": int(end[1]), "edges": int(end[2])}
        else:
            faults.append(f"{name}: {done.stdout[-2000:]}{done.stderr[-1000:]}")
    return figures, faults


def main(name, *flags):
    import atheris

    with atheris.instrument_imports(include=["hubbub", "hubbub_broker"]):
        from tests.soak.fuzz_targets import TARGETS
    atheris.Setup([name, *flags], TARGETS[name].check)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
