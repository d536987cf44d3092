"""One visit to a step: make its prompt, record it, and have it performed."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from hubbub.apps.pipeline import approval, prompts, scripts
from hubbub.apps.pipeline.flow import Flow
from hubbub.apps.pipeline.model import Command, LiveAgent, Player, Result, Step, digest
from hubbub.apps.pipeline.prompts import CUT_MARK
from hubbub.apps.pipeline.run_log import Attempt, RunLog
from hubbub.apps.pipeline.schedule import Schedule
from hubbub.core import tracing
from hubbub.core.session import Session
from hubbub.errors import Refused, Timeout
from hubbub.jsontext import to_json
from hubbub.message import Message
from hubbub.steps import Steps, pause, shell
from hubbub.verbs import ask
from hubbub.verbs.context import SUMMARY_TIMEOUT_SECONDS
from hubbub.verbs.context.clipping import clip, size
from hubbub.verbs.context.views import context
from hubbub.verbs.live_output import Stopped
from hubbub.verbs.send import send, store
from hubbub.wire import MAX_MESSAGE_BYTES

# Leaves room in a message for the facts that go with the text.
_TEXT_BYTES = MAX_MESSAGE_BYTES - (64 << 10)
_STDERR_BYTES = 8 << 10
_LONGEST_RETRY_PAUSE_SECONDS = 30


@dataclass
class RunState:
    """What the visits of one run share. `hubbub run` makes it, and `starting` fills it in."""

    session: Session
    flow: Flow
    schedule: Schedule
    run_log: RunLog
    players: dict[str, Player]
    budget: int
    summarizer: str | None
    report: Callable[[str], None]
    input: str = ""
    # From an earlier runner: by step, the attempt that it left unfinished, and by attempt, the id
    # of the question that it put to a live agent.
    unfinished: dict[str, Attempt] = field(default_factory=dict)
    asked: dict[int, int] = field(default_factory=dict)


class Outcome(NamedTuple):
    result: Result
    attempt: int | None = None
    stderr: str = ""


class _NoSummary(Exception):
    """The summarizer failed. The excerpts that `context` gives instead are no input for a step."""


class Visit:
    """One execution of a step, owned by the runner.

    It reads the schedule only when it is made, because other steps change that while it runs.
    """

    def __init__(self, run_state: RunState, step: Step) -> None:
        self._run_state = run_state
        self.step = step
        schedule = run_state.schedule
        self.number = schedule.visits[step.id] + 1
        self._lap = schedule.laps[step.id]
        self._player = run_state.players.get(step.id) or Command(step.source or "")
        flow, run, input = run_state.flow, run_state.run_log.run, run_state.input
        is_prompt = step.type in ("prompt", "approval")
        self._task = prompts.task(step, schedule, run, input) if is_prompt else step.source or ""
        self._environment = prompts.environment(step, flow, schedule, run, input)
        self._damage = prompts.damage(step, flow, schedule, input, self._environment)
        self._judged = schedule.judged_failures(step) if step.type == "conditional" else []

    def perform(self) -> Steps[Outcome]:
        if self.step.type == "conditional":
            failed = ", ".join(each.step for each in self._judged)
            failure = f"found that {failed} failed" if failed else None
            return self._outcome(failure, f"outcome={'failure' if failed else 'success'}")
        if self._damage:
            return self._outcome(self._damage)
        try:
            attempt = yield from self._prepare()
        except _NoSummary as cause:
            return self._outcome(f"could not be given its summary: {cause}")
        if not attempt.id:
            if size(attempt.prompt) > _TEXT_BYTES:
                return self._outcome(f"has a prompt over the limit of {_TEXT_BYTES:,} bytes")
            attempt = yield from self._run_state.run_log.begin(attempt)
        try:
            outcome = yield from self._try_and_retry(attempt)
        except Stopped:
            outcome = self._outcome("was stopped")
        return outcome._replace(attempt=attempt.id)

    def _try_and_retry(self, attempt: Attempt) -> Steps[Outcome]:
        outcome, seconds = (yield from self._try(attempt, attempt.id)), 1
        for retry in range(1, self.step.retries + 1):
            if not outcome.result.failure:
                break
            yield from self._run_state.run_log.abort_output(attempt.id)
            record = yield from self._note_retry(outcome.result, retry, seconds)
            self._run_state.asked.pop(attempt.id, None)
            yield from pause(seconds)
            outcome = yield from self._try(attempt, record)
            seconds = min(seconds * 2, _LONGEST_RETRY_PAUSE_SECONDS)
        return outcome

    def _try(self, attempt: Attempt, record: int) -> Steps[Outcome]:
        """`record` is the id of the run log's record that begins this try."""
        if self.step.type == "approval":
            return self._await_decision(attempt)
        if isinstance(self._player, LiveAgent):
            return self._ask(self._player, attempt, record)
        return self._run(self._player, attempt)

    def _note_retry(self, failed: Result, retry: int, seconds: int) -> Steps[int]:
        remark = f"it {failed.failure}; retry {retry} of {self.step.retries} in {seconds} s"
        self._run_state.report(f"{self.step.id}: {remark}")
        text = f"{remark}\n{clip(failed.output, _STDERR_BYTES, CUT_MARK)}".rstrip()
        return self._run_state.run_log.note("retried", text, step=self.step.id, visit=self.number)

    def _await_decision(self, attempt: Attempt) -> Steps[Outcome]:
        session, run = self._run_state.session, self._run_state.run_log.run
        self._run_state.report(
            f"{self.step.id}: waiting for a person's {prompts.how_to_decide(run, attempt.id)}"
        )
        verdict = yield from approval.await_decision(session, run, attempt.id, self.step.timeout)
        return self._outcome(*verdict)

    def _outcome(self, failure: str | None, output: str = "", stderr: str = "") -> Outcome:
        result = Result(self.step.id, self._lap, failure, clip(output, _TEXT_BYTES, CUT_MARK))
        return Outcome(result, None, clip(stderr, _STDERR_BYTES, CUT_MARK))

    def _prepare(self) -> Steps[Attempt]:
        """Make the prompt. An unfinished attempt keeps its own, as a new summary would differ."""
        step, player = self.step, self._player
        footer = prompts.how_to_answer(player) if isinstance(player, LiveAgent) else ""
        same_work = (step.id, self.number, self._lap, digest((step.wording, self._task, footer)))
        earlier = self._run_state.unfinished.pop(step.id, None)
        if earlier and (earlier.step, earlier.visit, earlier.lap, earlier.wording) == same_work:
            return earlier
        run = self._run_state.run_log.run
        if step.type == "command":
            return Attempt(*same_work, self._task, (0, len(self._task)))
        if step.type == "approval":
            if earlier:
                yield from approval.withdraw(self._run_state.session, run, earlier.id)
            how = f"Answer with {prompts.how_to_decide(run, 'ID')}, where ID is this message's id."
            return Attempt(*same_work, f"{self._task}\n\n{how}", (0, len(self._task)))
        before = prompts.preamble((yield from self._contexts()))
        task_span = (len(before), len(before) + len(self._task))
        return Attempt(*same_work, f"{before}{self._task}\n{footer}", task_span)

    def _contexts(self) -> Steps[dict[str, str]]:
        """By title, the text of each thread that the step reads. They share the budget."""
        run_state, step = self._run_state, self.step
        channels = {
            f"The thread {thread!r} so far": run_state.run_log.thread_channel(thread)
            for thread in [*step.context_from, step.thread]
            if thread is not None
        }
        fidelity = step.fidelity
        if step.thread is None and (own := run_state.run_log.channel_of(step)):
            channels["Your earlier visits to this step"] = own
            fidelity = fidelity if step.context_from else "full"
        texts: dict[str, str] = {}
        bytes_left = run_state.budget
        for title, channel in channels.items():
            share = max(bytes_left // (len(channels) - len(texts)), 1)
            texts[title] = yield from self._view(channel, fidelity, share)
            bytes_left -= size(texts[title])
        return texts

    def _view(self, channel: str, fidelity: str, budget: int) -> Steps[str]:
        run_state, limit = self._run_state, self.step.timeout
        try:
            view = yield from context(
                run_state.session,
                channel,
                fidelity=fidelity,
                budget=budget,
                summarizer=run_state.summarizer,
                timeout=SUMMARY_TIMEOUT_SECONDS if limit == math.inf else limit,
            )
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
            return ""  # nothing has been said in the thread yet
        if view.fallback:
            raise _NoSummary(view.fallback)
        return view.text

    def _run(self, command: Command, attempt: Attempt) -> Steps[Outcome]:
        ending = yield from shell.run(
            scripts.strict(command.line),
            stdin=attempt.prompt if self.step.type == "prompt" else "",
            env=tracing.environment(self._environment),
            cwd=self.step.cwd,
            timeout=self.step.timeout,
            on_output=self._run_state.run_log.live_output(self.step, attempt.id).add_bytes,
        )
        stdout, stderr = ending.stdout.rstrip("\r\n"), ending.stderr.rstrip("\r\n")
        failure = ending.failure
        if not failure and self.step.type == "prompt":
            failure = "gave an answer that is not UTF-8" if ending.is_garbled else _flaw(stdout)
        if not failure and ending.is_cut and any(edge.test for edge in self.step.edges):
            failure = "printed too much for its edges to test"
        if failure:
            return self._outcome(failure, "\n".join(filter(None, [stdout, stderr])))
        return self._outcome(None, stdout, stderr)

    def _ask(self, agent: LiveAgent, attempt: Attempt, record: int) -> Steps[Outcome]:
        session, timeout = self._run_state.session, self.step.timeout
        try:
            id = self._run_state.asked.get(attempt.id) or (
                yield from self._send_question(agent, attempt, record)
            )
            self._run_state.report(
                f"{self.step.id}: waiting for {agent.alias} to answer {id} on {agent.channel}"
            )
            reply = yield from ask.ask(session, agent.channel, resume=id, timeout=timeout)
        except Timeout:
            with contextlib.suppress(Refused):
                text = "This task has timed out, and needs no answer now."
                yield from send(session, agent.channel, text, in_reply_to=id, to=agent.alias)
            return self._outcome(f"timed out after {timeout:g} s")
        except Refused as refusal:
            return self._outcome(f"could not ask {agent.alias}: {refusal}")
        return self._outcome(*_verdict(reply, agent.alias))

    def _send_question(self, agent: LiveAgent, attempt: Attempt, record: int) -> Steps[int]:
        run_log = self._run_state.run_log
        arguments = {"texts": [attempt.prompt], "extras": [{"to": [agent.alias], "ask": True}]}
        # With the key, a crash before the note below does not make the agent get the task twice.
        key = f"{run_log.run}:{record}"
        receipt = yield from store(self._run_state.session, agent.channel, arguments, key)
        if not receipt.recipients:
            self._run_state.report(f"{self.step.id}: nobody is listening on {agent.channel} yet")
        yield from run_log.note(
            "asked",
            f"Asked {agent.alias} in message {receipt.id} on {agent.channel}.",
            step=self.step.id,
            attempt=attempt.id,
            id=receipt.id,
        )
        return receipt.id


def _flaw(answer: str) -> str | None:
    """The failure of an agent that claims success with this answer, if it is of no use."""
    if not answer.strip():
        return "gave an empty answer"
    return "gave an answer that was too long to keep" if prompts.is_cut(answer) else None


def _verdict(reply: Message, alias: str) -> tuple[str | None, str]:
    """The failure, if any, and the output that a live agent's reply stands for."""
    if not isinstance(reply.data, dict) or "outcome" not in reply.data:
        return _flaw(reply.text), reply.text
    if (outcome := reply.data["outcome"]) == "success":
        return None, reply.text
    # The reason may be in any part of the reply.
    details = to_json(reply.data) if len(reply.data) > 1 else None
    reason = "\n".join(filter(None, [reply.summary, reply.text, details]))
    return f"got the outcome {outcome!r:.80} from {alias}", reason
