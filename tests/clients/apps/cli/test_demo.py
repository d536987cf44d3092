import re

import psutil

from tests.support import DEADLINE, is_alive, until


def processes_of(folder):
    commands = (each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"]))
    return [command for command in commands if any(str(folder) in word for word in command)]


def test_the_demo_plays_to_the_end_and_leaves_nothing(cli, home):
    done = cli.run("demo", env={"TMPDIR": str(cli.folder)})
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.index("kill -9") < done.stdout.index("9,592 primes below 100,000")
    pids = {int(pid) for pid in re.findall(r"pid (\d+)", done.stdout)}
    assert len(pids) == 3 and not any(map(is_alive, pids))
    until(lambda: not processes_of(cli.folder))
    assert not home.exists() and list(cli.folder.iterdir()) == []


def test_an_interrupted_demo_cleans_up(cli):
    demo = cli.start("demo", env={"TMPDIR": str(cli.folder)})
    assert "Three processes" in demo.stdout.readline()
    demo.terminate()
    assert "Traceback" not in demo.communicate(timeout=DEADLINE)[1]
    until(lambda: not processes_of(cli.folder))
    assert list(cli.folder.iterdir()) == []
