import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from bench.cli import main
from bench.errors import Unavailable
from bench.server import find_program

ROOT = Path(__file__).parents[2]
WITHOUT_SERVERS = "import shutil; shutil.which = lambda *_, **__: None; import bench.__main__"


def test_a_run_writes_its_reports_and_names_a_missing_server(tmp_path):
    flags = f"-s floor,redis -w latency -r 2 --scale 0.01 --size 100 -o {tmp_path}".split()
    finished = subprocess.run(
        [sys.executable, "-c", WITHOUT_SERVERS, *flags], cwd=ROOT, capture_output=True, text=True
    )

    assert finished.returncode == 0, finished.stderr
    assert "round 2 of 2, send on floor" in finished.stderr
    assert "redis was left out: redis-server is not installed" in finished.stdout
    assert "Not a standard run" in finished.stdout
    assert (tmp_path / "results.md").read_text().strip() == finished.stdout.strip()
    assert (tmp_path / "latency.png").read_bytes().startswith(b"\x89PNG")
    report = json.loads((tmp_path / "results.json").read_text())
    assert report["settings"] == {"message_bytes": 100, "rounds": 2, "scale": 0.01}
    assert report["machine"]["cores"] == psutil.cpu_count()
    assert sys.version.startswith(report["versions"]["python"])
    assert [(row["case"], row["system"], len(row["rounds"])) for row in report["results"]] == [
        ("send", "floor", 2),
        ("publish", "floor", 2),
    ]


def test_a_terminated_run_leaves_no_server_behind(tmp_path):
    flags = f"-s floor -w paced -r 3 -o {tmp_path}".split()
    with subprocess.Popen(
        [sys.executable, "-m", "bench", *flags], cwd=ROOT, stderr=subprocess.PIPE, text=True
    ) as harness:
        next(line for line in harness.stderr if "round 1" in line)
        children = psutil.Process(harness.pid).children()
        harness.send_signal(signal.SIGTERM)
        harness.communicate()

    assert harness.returncode == 1
    assert len(children) >= 3
    assert psutil.wait_procs(children, timeout=10)[1] == []


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--systems kafka", "'kafka' is not one of hubbub, redis"),
        ("--workloads latency,nap", "'nap' is not one of latency"),
        ("--size 3", "--size"),
        ("--rounds 0", "--rounds"),
        ("--scale nan", "nan is not a number"),
        ("--systems redis --workloads fsync", "run only on hubbub-fsync, redis-fsync"),
        ("--output /dev/null/results", "cannot write to /dev/null/results: Not a directory"),
    ],
)
def test_a_bad_flag_is_refused(flags, complaint):
    result = CliRunner().invoke(main, flags)
    assert result.exit_code == 2
    assert complaint in result.output


def test_a_missing_program_comes_with_a_way_to_install_it():
    with pytest.raises(Unavailable, match="apt-get install no-such-server"):
        find_program("no-such-server")


def test_a_missing_library_comes_with_a_way_to_install_it():
    without_redis = "import sys; sys.modules['redis'] = None; import bench.__main__"
    finished = subprocess.run(
        [sys.executable, "-c", without_redis], cwd=ROOT, capture_output=True, text=True
    )
    assert finished.returncode == 1
    assert finished.stderr.startswith("the benchmark needs redis: run `pip install")
