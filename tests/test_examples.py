import subprocess
import sys
from pathlib import Path

from tests.support import DEADLINE

SWARM = Path(__file__).parents[1] / "examples" / "swarm.py"


def test_the_swarm_reviews_every_file_once(home):
    assert len(SWARM.read_text().splitlines()) < 80
    done = subprocess.run(
        [sys.executable, SWARM], capture_output=True, text=True, timeout=DEADLINE, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    *files, total = done.stdout.splitlines()
    assert [line.partition("done at attempt ")[2] for line in files] == ["2", "1"] * 3
    assert total == "6 reviews, 600 tokens"
    assert not home.exists()
