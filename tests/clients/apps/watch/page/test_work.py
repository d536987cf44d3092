"""The swarm at work: queues, locks and runs."""

from playwright.sync_api import expect

from tests.clients.apps.watch.page.support import row
from tests.support import until


def test_jobs_show_how_they_stand_and_can_be_retried_or_cancelled(connect, hub, visit, channel):
    ada = connect("ada")
    hub.send_many(channel, ["finished", "hopeless", "taken", "next"])
    hub.send(channel, "later", delay=600)
    hub.send(channel, "a result", in_reply_to=1)
    ada.claim(channel, group="builders", max_attempts=1).ack()
    ada.claim(channel, group="builders").nack()
    ada.claim(channel, group="builders")
    with ada.lock(channel, "src/db/"):
        page = visit(channel)
        states = ["done", "dead", "held by ada", "waiting", "delayed until"]
        expect(page.locator(".jobs .tag")).to_contain_text(states)
        counts = page.locator("#groups li > *")
        expect(counts).to_have_text(
            ["builders", "1 waiting", "1 delayed", "1 held", "1 done", "1 dead"]
        )
        expect(page.locator("#people li")).to_contain_text(["adaworker"])
        expect(page.locator("#locks li")).to_contain_text(["src/db"])
        expect(page.locator("#locks .name")).to_have_text("ada")

    page.get_by_role("button", name="1 dead").click()
    expect(row(page, 2)).to_be_focused()
    row(page, 2).get_by_role("button", name="Retry").click()
    row(page, 4).get_by_role("button", name="Cancel").click()
    expect(row(page, 2).locator(".tag")).to_have_text("waiting")
    expect(row(page, 4).locator(".tag")).to_have_text("cancelled")
    assert ada.claim(channel, group="builders", timeout=0).message.id == 2
    assert ada.claim(channel, group="builders", timeout=0) is None
    expect(page.locator("#locks")).to_be_hidden()


def test_a_run_shows_its_threads_its_steps_and_whether_its_runner_lives(cli, hub, visit):
    (cli.folder / "check.yaml").write_text(
        """
        metadata: {name: check}
        steps:
          - {id: plan, persona: planner, thread: design, exec: {type: prompt, source: Plan it}}
          - {id: test, dependencies: [plan], type: command, script: "echo '# 1  **x**'; exit 1"}
          - {id: ship, dependencies: [test], type: command, script: exit 0}
          - {id: soak, dependencies: [plan], type: command,
             script: "until [ -e go ]; do sleep .1; done"}
          - {id: report, dependencies: [soak], type: command, script: exit 0}
        """
    )
    command = ["run", "check.yaml", "--agent", "sh -c 'cat; echo no cache >&2'"]
    runner = cli.start(*command)
    try:
        run = until(hub.list)[0]["name"]
        page = visit(run)

        def shows(verdict, soak, report):
            steps = ["plan · succeeded", "test · failed", "ship · skipped"]
            expect(page.locator("#run > *")).to_contain_text(
                [verdict, *steps, f"soak · {soak}", f"report · {report}"]
            )

        shows("The runner is alive", "running", "waiting")
        runner.kill()
        shows("The runner is gone", "interrupted", "waiting")
    finally:
        (cli.folder / "go").touch()
    assert cli.run(*command, "--resume", run).returncode == 1
    shows("The run failed", "succeeded", "succeeded")

    expect(page.locator(".channel .label")).to_have_text([run, ".design"])
    expect(page.locator("#rows .tag.finished").first).to_contain_text("step plan")
    failure = page.locator(".message:has(.tag.failed)").first
    assert failure.locator(".text > pre").inner_text() == "# 1  **x**"
    expect(page.locator(".data summary > *")).to_have_text(["stderr", "no cache"])
    expect(page.locator(".summary")).to_have_count(0)
    page.keyboard.press("Control+k")
    page.keyboard.type("design")
    expect(page.locator(".channel .label")).to_have_text([f"{run}.design"])
