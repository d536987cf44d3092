"""Takes charge of a run, new or resumed.

A runner listens on its run's channel, which tells others that the run is taken. That sign is missed
when two start at once, or when one is suspended, and then the journal decides between them.
"""

from hubbub.apps.pipeline.model import Pipeline
from hubbub.apps.pipeline.run_log import attempt_of, in_use, result_of
from hubbub.apps.pipeline.schedule import State
from hubbub.apps.pipeline.step import Stage
from hubbub.core.feed import Feed
from hubbub.errors import Refused
from hubbub.message import Message
from hubbub.steps import Steps
from hubbub.verbs.channels import who
from hubbub.verbs.context.entries import step_facts
from hubbub.wire.names import alias_key


def start(stage: Stage, pipeline: Pipeline, input: str | None) -> Steps[Feed]:
    """Return the feed that keeps this runner present, as `resume` does."""
    stage.input = pipeline.default_input if input is None else input
    yield from stage.journal.note("run", stage.input, name=pipeline.name, shape=pipeline.shape)
    return (yield from _listen(stage))


def resume(stage: Stage, pipeline: Pipeline, input: str | None) -> Steps[Feed]:
    journal = stage.journal
    records = yield from journal.read()
    stage.input = records[0].text
    if step_facts(records[0]).get("shape") != pipeline.shape:
        raise Refused(
            "bad_pipeline",
            f"the steps, threads, dependencies or edges have changed since {journal.run} began; "
            "put them back, or start a new run",
        )
    if input not in (None, stage.input):
        raise Refused("bad_request", f"{journal.run} began with another --input; leave it out")
    latest = [each for each in records if step_facts(each)["event"] in ("run", "resumed")][-1]
    present = (yield from who(stage.session, journal.run))["subscribers"]
    if alias_key(latest.sender) in map(alias_key, present):
        raise in_use(journal.run)
    # Whoever reads of the takeover must find this runner present already.
    feed = yield from _listen(stage)
    records = yield from journal.take_over(step_facts(latest)["runner"])
    for record in records:
        _replay(stage, record)
    yield from journal.repair_threads(records)
    for id, state in stage.schedule.states().items():
        if state is State.SUCCEEDED:
            stage.report(f"{id}: done earlier")
    return feed


def _listen(stage: Stage) -> Steps[Feed]:
    feed = Feed(stage.session, {stage.journal.run: "now"})
    yield from feed.open()
    return feed


def _replay(stage: Stage, record: Message) -> None:
    facts = step_facts(record)
    match facts["event"]:
        case "prompt":
            stage.unfinished[facts["step"]] = attempt_of(record)
        case "asked":
            stage.asked[facts["attempt"]] = facts["id"]
        case "answer":
            stage.unfinished.pop(facts["step"], None)
            stage.schedule.finish(result_of(record))
        case "resumed":
            stage.schedule.retry()
