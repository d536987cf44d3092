"""The commands of work queues, `work` above all."""

import json
import resource
import signal

import pytest

import hubbub
from tests.clients.apps.cli.helpers import AWKWARD, json_lines, next_line
from tests.support import DEADLINE, is_alive, until


@pytest.fixture
def hub(join):
    return join("ada")


@pytest.fixture
def worker(cli, shared_home, channel):
    def start(script, *flags):
        words = ("work", channel, "--group", "g", *flags, "--", "sh", "-c", script)
        return cli.start(*words, env={"HUBBUB_HOME": str(shared_home)})

    return start


def test_work_replies_with_the_output_or_gives_the_job_back(hub, worker, channel):
    hub.send_many(channel, [AWKWARD, "fail", "hang"])
    script = """text=$(cat); case $text in
        fail) echo "attempt $HUBBUB_JOB_ATTEMPT failed" >&2; exit 7;;
        hang) [ "$HUBBUB_JOB_ATTEMPT" = 1 ] && sleep 60;;
    esac; printf '%s %s\\n' "$HUBBUB_JOB_ID" "$text" """
    process = worker(
        script, "--timeout", 0, "--max-attempts", 2, "--job-timeout", 1, "--backoff", 0
    )
    output, errors = process.communicate(timeout=DEADLINE)
    assert [(x["id"], x["outcome"], x.get("cause")) for x in json_lines(output)] == [
        (1, "done", None),
        (2, "returned", "exited with status 7"),
        (2, "dead", "exited with status 7"),
        (3, "returned", "timed out after 1 s"),
        (3, "done", None),
    ]
    assert (process.returncode, errors) == (0, "attempt 1 failed\nattempt 2 failed\n")
    replies = [(x.in_reply_to, x.sender, x.text) for x in hub.pull(channel, since=3).messages]
    assert replies == [(1, "g", f"1 {AWKWARD}"), (3, "g", "3 hang")]


def test_a_cancel_ends_the_command_and_signals_end_the_worker(hub, worker, channel, cli):
    hub.send_many(channel, list("abcd"))
    process = worker(
        "echo $$ > new; mv new $HUBBUB_JOB_ID; while [ ! -e go ]; do sleep 0.02; done",
        *("--lease", "1h"),  # so that no renewal can be what tells of the cancel
    )
    until((cli.folder / "1").exists)
    hub.cancel(channel, 1)
    assert next_line(process)["outcome"] == "lost"
    assert not is_alive(int((cli.folder / "1").read_text()))

    until((cli.folder / "2").exists)
    process.terminate()
    assert "stopping" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(DEADLINE) == 130

    process = worker("touch began; while [ ! -e go ]; do sleep 0.02; done")
    until((cli.folder / "began").exists)
    process.terminate()
    assert "stopping" in process.stderr.readline()
    (cli.folder / "go").touch()
    [line] = json_lines(process.communicate(timeout=DEADLINE)[0])
    assert (process.returncode, line["id"], line["attempt"], line["outcome"]) == (0, 2, 1, "done")


def test_work_runs_so_many_commands_at_once(hub, worker, channel, cli):
    hub.send_many(channel, list("abcde"))
    script = "touch $HUBBUB_JOB_ID; while [ ! -e go ]; do sleep 0.02; done; cat"
    process = worker(script, "--concurrency", 3, "--timeout", 0)
    until(lambda: all((cli.folder / id).exists() for id in "123"))
    counts = hub.jobs(channel, group="g")["counts"]
    assert (counts["held"], counts["waiting"]) == (3, 2)
    (cli.folder / "go").touch()
    outcomes = json_lines(process.communicate(timeout=DEADLINE)[0])
    assert sorted((x["id"], x["outcome"]) for x in outcomes) == [(n, "done") for n in range(1, 6)]


def test_more_commands_than_there_are_descriptors_for_are_refused(cli):
    def lower_the_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    words = ("work", "q", "--group", "g", "--concurrency", 100, "--", "true")
    done = cli.run(*words, preexec_fn=lower_the_limit)
    assert done.returncode == 2 and "`ulimit -n` is 256" in done.stderr


def test_a_command_gets_the_data_of_its_own_job(hub, worker, channel, monkeypatch):
    monkeypatch.setenv("HUBBUB_JOB_DATA", "of an outer job")
    small, large = {"text": AWKWARD + "\0"}, ["x" * 200_000]
    hub.send_many(channel, list("abc"), data=[small, large, None])
    script = 'printf "%s\\n" "${HUBBUB_JOB_DATA-0}"; cat "${HUBBUB_JOB_DATA_FILE-/dev/null}"'
    worker(script, "--timeout", 0).communicate(timeout=DEADLINE)
    replies = hub.pull(channel, since=3, max_bytes=1 << 20).messages
    seen = [list(map(json.loads, each.text.split("\n"))) for each in replies]
    assert seen == [[small, small], [0, large], [0]]


def test_stderr_is_the_error_and_silence_answers_no_question(hub, worker, channel):
    hub.send(channel, "a job that needs no answer")
    script = "echo 'session expired' >&2; echo"
    process = worker(script, "--max-attempts", 1)
    assert next_line(process)["outcome"] == "done"
    with pytest.raises(hubbub.JobFailed) as failure:
        hub.ask(channel, "safe to merge?", timeout=DEADLINE)
    assert failure.value.error == "it printed no answer to the question: session expired"


def test_output_that_is_not_text_is_no_reply(hub, worker, channel):
    hub.send(channel, "job")
    line = next_line(worker("printf 'caf\\351'", "--max-attempts", 1))
    assert (line["outcome"], line["cause"]) == ("dead", "its output was not UTF-8 text")


@pytest.mark.parametrize("words", [(), ("cat",), ("--", "no-such-program"), ("--", "echo hi")])
def test_a_command_that_cannot_run_claims_nothing(hub, command, channel, words):
    hub.send(channel, "job")
    assert command("work", channel, "--group", "g", "--timeout", 0, *words)[0] == 2
    assert hub.jobs(channel)["groups"] == []


def test_a_claim_fits_the_budget_with_its_token_first(hub, command, channel):
    hub.send(channel, "log line " * 30_000, data={"large": "x" * 50_000})
    _, output, _ = command("claim", f"{channel}.urgent", channel, "--group", "g")
    assert 20_000 < len(output.encode()) <= 24_000
    assert output.index('"token"') < output.index('"id"') < output.index('"text"') < 400
    assert f"hubbub read {channel} 1" in output


def test_a_person_sees_and_steers_a_queue(call, command, channel):
    queue = (channel, "--group", "workers")
    for flags in ((), (), ("--delay", "1h")):
        call("send", channel, "job", "--as", "ada", *flags)
    assert call("nack", *queue, call("claim", *queue)["token"], "--delay", "1h")["due"]
    call("nack", *queue, call("claim", *queue, "--max-attempts", 1, "--backoff", "1m")["token"])
    assert call("cancel", channel, "#3")["cancelled"]
    shown = command("jobs", channel, "--pretty")[1]
    assert "group workers" in shown and "1 delayed, 1 dead, 1 cancelled" in shown
    assert shown.splitlines()[1].split() == ["id", "state", "attempt", "worker", "note", "job"]
    assert call("retry", *queue, 2)["retried"] == [2]
    call("ack", *queue, call("claim", *queue)["token"])
    slip = (channel, "--group", "worker", "--as", "bo")
    for refused in (command("claim", *slip), command("work", *slip, "--", "true")):
        assert refused[0] == 1 and "did you mean 'workers'" in str(refused)
    assert call("claim", *slip, "--new-group")["token"]
    assert "bo (worker)" in command("who", channel, "--pretty")[1]
    gauge = f'hubbub_jobs_delayed{{channel="{channel}",group="workers"}} 1\n'
    assert gauge in command("stats", "--prometheus")[1]
    report = call("doctor")
    [roster] = [each for each in report["connected"]["channels"] if each["channel"] == channel]
    assert (roster["workers"], report["safe_to_restart"]) == (["bo"], False)


def test_a_worker_never_replies_as_the_sender_and_leaves_with_its_reader(hub, worker, channel):
    hub.send_many(channel, ["one", "two"])
    process = worker("cat", "--as", "Ada")
    assert [next_line(process)["outcome"] for _ in range(2)] == ["done", "done"]
    process.stdout.close()
    assert process.wait(DEADLINE) == 1
    assert {each.sender for each in hub.pull(channel, since=2).messages} == {"g"}
    assert "its reader has gone" in process.stderr.read()


def test_an_output_that_is_too_long_to_keep_fails_its_job(hub, worker, channel):
    hub.send(channel, "job")
    process = worker("seq 1100000", "--timeout", 0, "--max-attempts", 1)
    [outcome] = json_lines(process.communicate(timeout=DEADLINE)[0])
    assert outcome["outcome"] == "dead" and "too long" in outcome["cause"]
    assert [message.aborted for message in hub.pull(channel, since=1).messages] == ["failed"]


def test_what_an_agent_says_while_it_holds_a_job_is_no_new_job(cli, connect):
    boss, agent = connect("boss"), {"CLAUDE_CODE_SESSION_ID": "s"}
    boss.send("q", "build it")
    token = cli("claim", "q", "--group", "g", "--as", "ada", env=agent)["token"]
    assert "note about your job 1" in cli("send", "q", "half", "--as", "ada", env=agent)["warning"]
    cli("ask", "q", "which?", "--as", "ada", "--timeout", "0", env=agent)
    cli("send", "q", "a part", "--as", "ada", "--parent", "1", env=agent)
    cli("send", "q", "from a script", "--as", "ada")
    cli("ask", "q", "which?", "--as", "ada", "--timeout", "0", "--about", "1")
    boss.ack("q", token, group="g")
    cli("send", "q", "afterwards", "--as", "ada", env=agent)
    assert [each.about for each in boss.history("q")] == [None, 1, 1, None, None, 1, None]
