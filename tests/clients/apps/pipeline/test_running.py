import json
import signal

import pytest

from tests.support import is_alive, until


def wait_for(file):
    return f"until [ -e {file} ]; do sleep 0.01; done\n"


def test_a_thread_carries_its_conversation_and_no_other(project, connect):
    project.write(
        "p.yaml",
        """
        steps:
          - {id: ask, persona: ada, thread: a, exec: {type: prompt, source: "Study {{ input }}"}}
          - {id: more, persona: bo, thread: a, dependencies: [ask], exec: {source: Go on}}
          - {id: apart, thread: A, dependencies: [more], exec: {source: Alone}}
          - {id: blank, thread: a, fidelity: fresh, dependencies: [apart]}
        """,
    )
    for topic in ("owls", "bats"):
        done = project.run("--input", topic)
        assert done.stdout == "<blank 1>\n"
        assert project.prompt("ask") == f"Study {topic}\n"
        assert project.prompt("more") == (
            "# The thread 'a' so far\n\n"
            f"## [1] hubbub-run · step ask · task\nStudy {topic}\n\n"
            "## [2] ada · step ask · succeeded\n<ask 1>\n\n"
            "# Your task\n\nGo on\n"
        )
        assert project.prompt("apart") == "Alone\n"
        assert project.prompt("blank") == f"Carry out this step: blank\n\n{topic}\n"

    run_log = connect().history(done.name)
    prompts = {
        facts["step"]: record.text
        for record in run_log
        if (facts := record.data["hubbub_run"])["event"] == "prompt"
    }
    assert prompts == {step: project.prompt(step) for step in ("ask", "more", "apart", "blank")}
    assert run_log[-1].text == "The run succeeded."


def test_compact_and_summary_in_a_thread(project):
    project.write(
        "p.yaml",
        """
        steps:
          - {id: long, thread: t}
          - {id: broken, thread: t, dependencies: long, edges: {target: brief, condition: outcome=failure}}
          - {id: brief, thread: t, fidelity: compact}
          - {id: last, thread: t, fidelity: summary, dependencies: brief}
        """,  # noqa: E501
    )
    project.write("long.sh", "seq 1000 3000")
    project.write("broken.sh", "exit 7")
    project.run("--summarizer", "grep -x 2000")
    brief = project.prompt("brief")
    assert "1000\n" in brief and "3000\n" in brief and "2000\n" not in brief
    assert "step long · succeeded" in brief
    assert "step broken · failed (exited with status 7)" in brief
    assert "Carry out this step: broken" not in brief
    assert "## [1-6] summary\n2000\n\n# Your task" in project.prompt("last")


@pytest.mark.parametrize("flags", [[], ["--summarizer", "false"]], ids=["none", "failing"])
def test_a_step_fails_without_its_summary(project, flags):
    steps = "[{id: a, thread: t}, {id: b, thread: t, fidelity: summary, dependencies: a}]"
    project.write("p.yaml", f"steps: {steps}")
    failed = project.run(*flags, status=1)
    assert "step 'b' could not be given its summary" in failed.stderr
    assert "b: succeeded" not in failed.stderr


def test_a_persona_ends_at_its_first_failing_command(project):
    project.write(
        "p.yaml", "personas: {ada: 'cd missing; echo ok'}\nsteps: [{id: a, persona: ada}]"
    )
    assert "a: failed" in project.run(status=1).stderr


def test_threads_run_side_by_side_and_a_join_reads_those_it_names(project):
    project.write(
        "p.yaml",
        """
        steps:
          - {id: left, thread: l}
          - {id: right, thread: r}
          - {id: left-too, thread: l}
          - {id: bare, thread: j, dependencies: [left-too, right]}
          - {id: join, dependencies: bare, context_from: [l, r]}
        """,
    )
    project.write("left.sh", wait_for("right.1"))
    project.write("right.sh", wait_for("left-too.1"))
    project.run()
    assert "<left 1>" in project.prompt("left-too") and "right" not in project.prompt("left-too")
    assert project.prompt("bare") == "Carry out this step: bare\n"
    joined = project.prompt("join")
    assert "<left-too 1>" in joined and "<right 1>" in joined and "bare" not in joined


@pytest.mark.parametrize("thread", ["thread: work", ""])
def test_a_looping_step_sees_its_earlier_visits_and_what_failed(project, thread):
    project.write(
        "p.yaml",
        f"""
        steps:
          - id: fix
            {thread}
          - id: test
            type: command
            dependencies: fix
            script: echo "out $HUBBUB_VISIT"; echo "err $HUBBUB_VISIT" >&2; test -e fix.3
          - id: gate
            type: conditional
            dependencies: test
            edges:
              - {{target: _complete, condition: outcome=success}}
              - target: fix
        """,
    )
    assert project.run().stdout == "out 3\n"
    assert project.calls == ["fix"] * 3
    assert "<fix 1>" in project.prompt("fix", 3) and "<fix 2>" in project.prompt("fix", 3)
    assert project.prompt("fix", 3).endswith(
        "# Your task\n\nCarry out this step: fix\n\n"
        "The step 'test' failed: it exited with status 1. Its output:\n\nout 2\nerr 2\n"
    )


def test_values_expand_once_and_reach_scripts_as_data(project):
    project.write(
        "p.yaml",
        """
        steps:
          - {id: say-it, type: command, script: 'printf %s "$HUBBUB_INPUT"'}
          - {id: huge, type: command, script: "printf '\\\\0'; seq 100000"}
          - id: keep
            type: command
            dependencies: [say-it, huge]
            script: printf %s "$HUBBUB_OUTPUT_SAY_IT" > kept; printenv HUBBUB_OUTPUT_HUGE > huge
          - id: use
            dependencies: keep
            exec: {source: "{{step_id}}: {{ steps.say-it.output }} {{ '{{' }} other }}"}
        """,
    )
    project.write("use.sh", "env > environment")
    text = "$(touch made) `touch made` '\"; \\1 {{ step_id }}"
    project.run("--input", text)
    assert project.read("kept") == text
    assert not (project.folder / "made").exists()
    assert project.prompt("use") == f"use: {text} {{{{ other }}}}\n"
    assert project.read("huge").endswith("\n100000\n") and "hubbub read run-" in project.read(
        "huge"
    )
    assert "HUBBUB_RUN=" in project.read("environment") and "made" not in project.read(
        "environment"
    )


def test_a_failure_stops_only_what_depends_on_it(project):
    project.write("p.yaml", "steps: [{id: a}, {id: b, dependencies: a}, {id: c}]")
    project.write("a.sh", "printf 'no \\033[2Jcredit' >&2; exit 2")
    done = project.run(status=1)
    assert sorted(project.calls) == ["a", "c"]
    assert done.stdout == ""
    assert "no \\x1b[2Jcredit" in done.stderr and "b: not run" in done.stderr
    assert done.stderr.splitlines()[-1].startswith("hubbub: step 'a' exited with status 2;")


def test_an_empty_answer_fails_its_step(project):
    project.write("p.yaml", "steps: [{id: a}, {id: b, dependencies: a}]")
    project.write("a.sh", "echo ' '; echo quota used up >&2; exit 0")
    progress = project.run(status=1).stderr
    assert "step 'a' gave an empty answer" in progress and "| quota used up" in progress
    assert project.calls == ["a"]


@pytest.mark.parametrize(
    ("content", "arguments", "complaint"),
    [
        ("steps: {id: a, exec: {source: '{{ input }}'}}", [], "uses the input, and there is none"),
        ("steps: {id: a, type: command, script: 'ls ${HUBBUB_INPUT%/}'}", [], "there is none"),
        ("steps: {id: a, exec: {source: Go}}", ["--input", "x"], "no step uses --input"),
        ("steps: {id: a, exec: {source: '{{ input }}'}}", ["--input", ""], None),
        ("steps: {id: a, exec: {source: '{{ input }}'}}\ninput: ''", [], None),
        ("steps: {id: a, type: command, script: 'ls ${HUBBUB_INPUT:-.}'}", [], None),
    ],
)
def test_an_input_that_is_missing_or_unused_is_refused(project, content, arguments, complaint):
    project.write("p.yaml", content)
    done = project.run(*arguments, status=1 if complaint else 0)
    assert complaint in done.stderr and not done.name if complaint else done.name


def test_a_run_with_no_input_is_not_resumed_with_a_prompt_that_needs_one(project):
    project.write("p.yaml", "steps: {id: a}")
    project.write("a.sh", "exit 1")
    name = project.run(status=1).name
    project.write("p.yaml", "steps: {id: a, exec: {source: '{{ input }}'}}")
    assert "start a new run" in project.run("--resume", name, status=1).stderr


@pytest.mark.parametrize(("start", "status"), [("", 1), ("set +e; ", 0)])
def test_any_command_of_a_script_can_fail_it(project, start, status):
    project.write("p.yaml", f'steps: {{id: a, type: command, script: "{start}false\\necho on"}}')
    assert project.run(status=status).stdout == ("" if status else "on\n")


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        ("false | tee log\necho on", 1, "exited with status 1"),
        ("set +o pipefail; yes | head -1", 0, "y\n"),
        ("echo 'a\\tb' | cat", 0, "a\tb\n"),
        ("echo on | while read x; do echo $x; done", 0, "on\n"),
        ("if false || [ $(echo | wc -l) = 1 ]; then echo 'if | on'; fi", 0, "if | on\n"),
        ("cat <<'END'\nif a | b:\nEND", 0, "if a | b:\n"),
        ("if false | grep -q FAILED; then exit 1; fi", 1, "has a pipe as a condition"),
        ("true\n! false | grep FAILED", 1, "has a pipe as a condition"),
        ("false | grep -q FAILED && exit 1; true", 1, "has a pipe as a condition"),
        ("set +o pipefail; if false | true; then echo on; fi", 0, "on\n"),
    ],
)
def test_a_pipe_hides_no_failure(project, script, status, said):
    project.write("p.yaml", f"steps: {{id: a, type: command, script: {json.dumps(script)}}}")
    done = project.run(status=status)
    assert said in done.stderr if status else done.stdout == said


def test_an_answer_that_is_not_text_fails_its_step(project):
    project.write("p.yaml", "steps: {id: a}")
    project.write("a.sh", "printf 'caf\\351'")
    assert "not UTF-8" in project.run(status=1).stderr


def test_no_edge_tests_part_of_an_output(project):
    edges = "[{target: a, condition: output contains 550000}]"
    project.write("p.yaml", f"steps: {{id: a, type: command, script: seq 1100000, edges: {edges}}}")
    assert "too much for its edges" in project.run(status=1).stderr


def test_an_agent_that_fails_inside_a_pipe_fails_its_step(project):
    project.write(
        "p.yaml", "{personas: {p: '(echo half; false) | cat'}, steps: {id: a, persona: p}}"
    )
    assert "exited with status 1" in project.run(status=1).stderr


@pytest.mark.parametrize(
    ("script", "user", "complaint"),
    [
        ("seq 100000", "type: command, script: echo $HUBBUB_OUTPUT_A", "has 588,894 bytes"),
        ("head -c 1 /dev/zero", "type: command, script: echo $HUBBUB_OUTPUT_A", "has a NUL"),
        ("printf '\\351'", "type: command, script: echo $HUBBUB_OUTPUT_A", "not UTF-8"),
        ("seq 1100000", "exec: {source: '{{ steps.a.output }}'}", "too long to keep"),
    ],
)
def test_a_step_does_not_run_on_part_of_a_value(project, script, user, complaint):
    project.write(
        "p.yaml",
        f"steps: [{{id: a, type: command, script: {script}}}, {{id: b, dependencies: a, {user}}}]",
    )
    progress = project.run(status=1).stderr
    assert "hubbub: step 'b' " in progress and complaint in progress
    assert project.calls == []


def test_a_timeout_fails_the_step(project):
    project.write("p.yaml", "steps: [{id: a, timeout: 0.1}]")
    project.write("a.sh", "sleep 100")
    assert "step 'a' timed out after 0.1 s" in project.run(status=1).stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_end_of_the_runner_ends_all_that_a_step_started(project, ending):
    project.write("p.yaml", "steps: [{id: a}]")
    project.write("a.sh", "sleep 0.1; set -m; sleep 100 & echo $! > pid; wait")
    runner = project.start()
    child = int(until(lambda: project.read("pid")))
    runner.send_signal(ending)
    assert runner.wait() == (-ending if ending == signal.SIGKILL else 130)
    until(lambda: not is_alive(child))


def test_a_dry_run_prints_the_plan_and_touches_nothing(project, home):
    project.write(
        "p.yaml",
        "steps: [{id: b, thread: t, fidelity: Summary, dependencies: a}, {id: a, persona: ada}]",
    )
    assert [line.split() for line in project.run("--dry-run").stdout.splitlines()[1:]] == [
        ["a", "ada", "-", "fresh", "-"],
        ["b", "--agent", "t", "summary", "a"],
    ]
    assert project.calls == [] and not home.exists()


def test_a_person_who_tails_a_run_sees_the_step_and_status_of_each_message(project, cli):
    project.write("p.yaml", "steps: [{id: a, thread: t}]")
    project.write("a.sh", "exit 3")
    name = project.run(status=1).name
    for channel, first in [(name, "prompt"), (f"{name}.t", "task")]:
        shown = cli.run("tail", channel, "--from-start", "--no-follow", "--pretty").stdout
        assert f"step a · {first}\n" in shown
        assert "step a · failed (exited with status 3)\n" in shown
    assert "Summary" not in cli.run("context", f"{name}.t").stdout
