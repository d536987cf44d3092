import os
import signal
import sys

import pytest

from hubbub.steps import checking, run, shell
from tests.support import broker_pid, is_alive, until


def test_large_input_and_output_do_not_block_each_other():
    text = "é" * 1_000_000
    assert run(shell.run("tee /dev/stderr", stdin=text)) == (None, text, text, False, False)
    assert run(shell.run("echo unread", stdin=text)) == (None, "unread\n", "", False, False)


def test_endless_output_keeps_its_start_and_end():
    ending = run(shell.run("echo first; yes | head -c 20000000; echo last"))
    assert ending.stdout.startswith("first\n") and ending.stdout.endswith("last\n")
    assert ending.is_cut
    assert "too long to keep" in ending.stdout and len(ending.stdout) < 7 << 20


def test_failures_are_put_in_words():
    ending = run(shell.run("printf '\\377'; exit 4"))
    assert ending == ("exited with status 4", "\ufffd", "", False, True)
    assert run(shell.run("kill -9 $$")).failure == "was killed by signal 9"
    assert "could not be started" in run(shell.run("echo \0")).failure


def test_a_background_child_neither_delays_the_result_nor_is_ended():
    child = int(run(shell.run("sleep 100 & echo $!")).stdout)
    assert is_alive(child)
    os.kill(child, signal.SIGKILL)


def test_a_timeout_ends_a_group_that_ignores_sigterm():
    command = "trap '' TERM; sleep 100 & echo $!; wait"
    ending = until(lambda: (each := run(shell.run(command, timeout=0.2))).stdout and each)
    assert ending.failure == "timed out after 0.2 s"
    until(lambda: not is_alive(int(ending.stdout)))


def test_descendants_that_have_left_are_ended_too_but_not_a_broker(home, tmp_path):
    pids = tmp_path / "pids"
    program = 'from subprocess import Popen; print(Popen(["sleep", "100"], %s).pid)'
    start = f"{sys.executable} -c '{program}'"
    command = f"""
        {sys.executable} -c 'import hubbub; hubbub.connect("ada", home="{home}").list()'
        {start % "process_group=0, env={}"} >> {pids}.new
        {start % "start_new_session=True"} >> {pids}.new
        mv {pids}.new {pids}; sleep 100
    """

    def interrupt_once_started():
        if pids.exists():
            raise InterruptedError

    with pytest.raises(InterruptedError):
        run(checking(shell.run(command), interrupt_once_started))
    assert [is_alive(int(pid)) for pid in pids.read_text().split()] == [False, False]
    assert is_alive(broker_pid(home))


def test_a_shell_does_not_go_on_when_a_timeout_ends_its_child():
    command = "sh -c 'sh -c \"sleep 100; echo on\"; echo on'; echo on"
    assert {run(shell.run(command, timeout=0.05)).stdout for _ in range(5)} == {""}
