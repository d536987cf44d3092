import contextlib
import signal

import pytest

from hubbub.apps.cli import common
from hubbub.apps.pipeline import checks, loading
from hubbub.apps.pipeline.run_log import RunLog
from hubbub.errors import Refused
from hubbub.steps import run
from tests.support import kill_broker, until

CHAIN = """
steps:
  - {id: a, thread: t}
  - {id: b, thread: t, dependencies: a, fidelity: %s}
  - {id: c, thread: t, dependencies: b}
"""
HANG = "touch hanging; sleep 100"


@pytest.fixture
def open_run_log(project):
    """Opens the log of a run of p.yaml, as a runner with that alias would."""
    with contextlib.ExitStack() as sessions:

        def open_as(alias, name):
            session = common.connect(alias)
            sessions.callback(session.disconnect)
            return RunLog(session, name, checks.check(loading.load(str(project.folder / "p.yaml"))))

        yield open_as


@pytest.mark.parametrize("fidelity", ["full", "summary"])
def test_after_killing_runner_and_broker_the_next_step_gets_the_same_bytes(project, home, fidelity):
    project.write("p.yaml", CHAIN % fidelity)
    project.write("b.sh", HANG)
    never_the_same = ("--summarizer", "echo $$")
    runner = project.start("--input", "owls", *never_the_same)
    until((project.folder / "hanging").exists)
    assert "still running" in project.run("--resume", runner.name, status=1).stderr
    runner.kill()
    runner.wait()
    kill_broker(home)
    for cache in home.glob("channels/*/memos"):
        cache.unlink()
    before = project.prompt("b")

    project.write("b.sh", "")
    assert project.run("--resume", runner.name, *never_the_same).stdout == "<c 1>\n"
    assert project.calls == ["a", "b", "b", "c"]
    assert project.prompt("b") == before

    assert project.run("--resume", runner.name).stdout == "<c 1>\n"
    assert len(project.calls) == 4
    resumed = project.prompt("c")
    project.run("--input", "owls", *never_the_same)
    assert project.prompt("c") == resumed


def test_a_run_rides_out_the_death_of_its_broker(project, home):
    project.write("p.yaml", CHAIN % "full")
    project.write("b.sh", "until [ -e go ]; do sleep 0.01; done")
    runner = project.start()
    until(lambda: "b" in project.calls)
    kill_broker(home)
    project.write("go", "")
    assert runner.wait() == 0
    assert project.prompt("c").count("<b 1>") == 1


def test_a_failed_step_is_tried_again_as_now_written(project):
    project.write("p.yaml", CHAIN % "full")
    project.write("b.sh", "exit 1")
    name = project.run("--input", "owls", status=1).name
    assert "another --input" in project.run("--resume", name, "--input", "bats", status=1).stderr
    assert "there is no run 'run-x'" in project.run("--resume", "run-x", status=1).stderr
    project.write("p.yaml", CHAIN % "full" + "  - {id: d}")
    assert "have changed" in project.run("--resume", name, status=1).stderr

    project.write("b.sh", "")
    project.write("p.yaml", CHAIN % "full, exec: {source: 'Gently, {{ input }}'}")
    project.run("--resume", name)
    assert project.calls == ["a", "b", "b", "c"]
    assert "step b · failed" in project.prompt("b")
    assert project.prompt("b").endswith("Gently, owls\n")


def test_a_loop_goes_on_from_its_lap_once_it_is_allowed_more_visits(project):
    loop = """
        steps:
          - {id: fix, max_visits: %d}
          - id: test
            type: command
            dependencies: fix
            script: echo "red $HUBBUB_VISIT"; test -e fix.3
            edges: {target: fix, condition: outcome=failure}
        """
    project.write("p.yaml", loop % 2)
    failed = project.run(status=1)
    assert "'fix' needs more than its max_visits of 2" in failed.stderr
    project.write("p.yaml", loop % 3)
    project.run("--resume", failed.name)
    assert project.calls == ["fix"] * 3
    assert project.prompt("fix", 3).endswith("red 2\n")


def test_copies_that_a_thread_lacks_are_made_from_the_run_s_channel(project, connect, open_run_log):
    project.write("p.yaml", CHAIN % "full")
    name = project.run().name
    hub = connect("ada")
    hub.send(name, "looks good")
    whole = [message.text for message in hub.history(f"{name}.t")]
    hub.close_channel(f"{name}.t")
    for _ in range(2):
        run_log = open_run_log("ada", name)
        run(run_log.repair_threads(run(run_log.read())))
        assert [message.text for message in hub.history(f"{name}.t")] == whole


def test_of_two_runners_that_resume_at_once_one_is_refused(project, open_run_log):
    project.write("p.yaml", CHAIN % "full")
    project.write("b.sh", "exit 1")
    name = project.run(status=1).name
    # Both have seen that the first runner is gone, and that nobody has taken over yet.
    winner, loser = open_run_log("ada", name), open_run_log("bo", name)
    run(winner.take_over(1))
    with pytest.raises(Refused, match="still running"):
        run(loser.take_over(1))
    run(winner.note("ended", "The run was interrupted."))
    assert [each.sender for each in run(winner.read())[-3:]] == ["hubbub-run", "ada", "ada"]

    project.write("b.sh", "")
    project.run("--resume", name)
    assert project.calls == ["a", "b", "b", "c"]


def test_a_suspended_runner_that_wakes_after_a_resume_changes_nothing(project, configure, connect):
    configure("presence_lease = 1")
    project.write("p.yaml", CHAIN % "full")
    project.write("b.sh", "touch hanging; until [ -e go ]; do sleep 0.01; done; echo stale")
    sleeper, hub = project.start(), connect("ada")
    until((project.folder / "hanging").exists)
    sleeper.send_signal(signal.SIGSTOP)
    until(lambda: not hub.who(sleeper.name)["count"])
    (project.folder / "b.sh").unlink()
    project.run("--resume", sleeper.name)

    project.write("go", "")
    sleeper.send_signal(signal.SIGCONT)
    assert sleeper.wait() == 1
    assert sleeper.stderr.read().endswith("is still running in another process\n")
    assert "stale" not in hub.context(f"{sleeper.name}.t").text
    assert project.run("--resume", sleeper.name).stdout == "<c 1>\n"
    assert project.calls == ["a", "b", "b", "c"]
