"""What a step is given: a prompt, and an environment."""

import os
import shlex
from collections.abc import Mapping

from hubbub.apps.pipeline import templates
from hubbub.apps.pipeline.flow import Flow
from hubbub.apps.pipeline.model import LiveAgent, Result, Step
from hubbub.apps.pipeline.schedule import Schedule
from hubbub.verbs.context.clipping import clip, cut_mark

_FAILURE_BYTES = 16 << 10
# Linux takes 128 KiB in one variable, and macOS 1 MiB in all.
_VARIABLE_BYTES = 120_000
_ENVIRONMENT_BYTES = 600_000


def task(step: Step, flow: Flow, schedule: Schedule, run: str, input: str) -> str:
    """The step's own part of its prompt, which its thread keeps."""
    if step.source is None:
        text = f"Carry out this step: {step.id}\n\n{input}"
    else:
        outputs = {id: result.output for id, result in schedule.latest.items()}
        text = templates.expand(step.source, input=input, step_id=step.id, outputs=outputs)
    failures = [_failure(each, flow, run) for each in schedule.causes.get(step.id, [])]
    return "\n\n".join(part.rstrip("\n") for part in [text, *failures])


def _failure(result: Result, flow: Flow, run: str) -> str:
    notice = f"The step {result.step!r} failed: it {result.failure}."
    # Only a script's output is passed on. An agent's answer must not leak out of its thread.
    if flow.steps[result.step].type != "command" or not result.output:
        return notice
    output = clip(result.output, _FAILURE_BYTES, cut_mark(run, result.record))
    return f"{notice} Its output:\n\n{output}"


def preamble(contexts: Mapping[str, str]) -> str:
    """What comes before the task, from the text of each thread. Nothing if all are empty."""
    sections = [f"# {title}\n\n{text}\n" for title, text in contexts.items() if text]
    return "".join([*sections, "# Your task\n\n"]) if sections else ""


def how_to_answer(agent: LiveAgent) -> str:
    return (
        f"\nAnswer with `hubbub send {agent.channel} --as {shlex.quote(agent.alias)} "
        "--in-reply-to ID TEXT`, where ID is this message's id. "
        """If you cannot do the task, add `--data '{"outcome": "failure"}'`.\n"""
    )


def environment(step: Step, flow: Flow, schedule: Schedule, run: str, input: str) -> dict[str, str]:
    """Only scripts get the input and outputs. An agent must learn only what its prompt says."""
    ours = (templates.INPUT_VARIABLE, templates.OUTPUT_PREFIX)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    variables |= {
        "HUBBUB_RUN": run,
        templates.STEP_VARIABLE: step.id,
        "HUBBUB_VISIT": str(schedule.visits[step.id] + 1),
        "HUBBUB_PERSONA": step.persona or "",
    }
    if step.type != "command":
        return variables
    values = {templates.INPUT_VARIABLE: (input, 1)}
    for id in flow.order:
        if step.id in flow.reachable[id]:
            result = schedule.latest.get(id, Result(id, 0, None))
            values[templates.output_variable(id)] = (result.output, result.record)
    # Share out the space from the shortest value up, so that longer ones get what is left over.
    bytes_left = _ENVIRONMENT_BYTES
    by_length = sorted(values.items(), key=lambda item: len(item[1][0]))
    for index, (name, (text, record)) in enumerate(by_length):
        share = min(_VARIABLE_BYTES, bytes_left // (len(values) - index))
        variables[name] = clip(text.replace("\0", ""), share, cut_mark(run, record))
        bytes_left -= len(variables[name].encode())
    return variables
