"""What a step is given: a prompt, and an environment."""

import os
import shlex
from collections.abc import Mapping

from hubbub.apps.pipeline import templates
from hubbub.apps.pipeline.flow import Flow
from hubbub.apps.pipeline.model import LiveAgent, Result, Step
from hubbub.apps.pipeline.schedule import Schedule
from hubbub.verbs.context.clipping import clip, cut_mark, size

# This stands for the middle of an output that was too long to keep, as `shell.run` leaves it.
CUT_MARK = "\n[… cut; the output was too long to keep …]\n"
_LEAST_CUT_BYTES = 6 << 20
_NOT_TEXT = "\N{REPLACEMENT CHARACTER}"
_FAILURE_BYTES = 16 << 10
# Linux takes 128 KiB in one variable, and macOS 1 MiB in all.
_VARIABLE_BYTES = 120_000
_ENVIRONMENT_BYTES = 600_000


def task(step: Step, schedule: Schedule, run: str, input: str) -> str:
    """The step's own part of its prompt, which its thread keeps."""
    if step.source is None and step.type == "approval":
        text = f"Do you approve the step {step.id!r}?"
    elif step.source is None:
        text = f"Carry out this step: {step.id}\n\n{input}"
    else:
        outputs = {id: result.output for id, result in schedule.latest.items()}
        text = templates.expand(step.source, input=input, step_id=step.id, outputs=outputs)
    failures = [_failure(each, run) for each in schedule.causes.get(step.id, [])]
    return "\n\n".join(part.rstrip("\n") for part in [text, *failures])


def _failure(result: Result, run: str) -> str:
    ending = f"failed: it {result.failure}" if result.failure else "sent the work back"
    notice = f"The step {result.step!r} {ending}."
    if not result.output:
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


def how_to_decide(run: str, id: int | str) -> str:
    return f"`hubbub approve {run} {id}` or `hubbub reject {run} {id} REASON`"


def environment(step: Step, flow: Flow, schedule: Schedule, run: str, input: str) -> dict[str, str]:
    """Only scripts get the input and outputs. An agent must learn only what its prompt says."""
    ours = (templates.INPUT_VARIABLE, templates.OUTPUT_PREFIX)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    variables |= step.env | {
        "HUBBUB_RUN": run,
        templates.STEP_VARIABLE: step.id,
        "HUBBUB_VISIT": str(schedule.visits[step.id] + 1),
        "HUBBUB_PERSONA": step.persona or "",
    }
    if step.type != "command":
        return variables
    values = _values(step, flow, schedule, input)
    named = templates.variables(step.source or "")
    # Those that the script names take what they need. The rest of the space is shared out from
    # the shortest value up, so that longer ones get what is left over.
    bytes_left = _ENVIRONMENT_BYTES
    in_order = sorted(values, key=lambda name: (name not in named, len(values[name][0])))
    for index, name in enumerate(in_order):
        text, record = values[name]
        share = bytes_left if name in named else bytes_left // (len(values) - index)
        limit = max(min(_VARIABLE_BYTES, share), size(cut_mark(run, record)))
        variables[name] = clip(text.replace("\0", ""), limit, cut_mark(run, record))
        bytes_left -= size(variables[name])
    return variables


def _values(step: Step, flow: Flow, schedule: Schedule, input: str) -> dict[str, tuple[str, int]]:
    """By variable, a script's value and the id of the record that holds it."""
    values = {templates.INPUT_VARIABLE: (input, 1)}
    for id in flow.order:
        if step.id in flow.reachable[id]:
            result = schedule.latest.get(id, Result(id, 0, None))
            values[templates.output_variable(id)] = (result.output, result.record)
    return values


def is_cut(output: str) -> bool:
    return CUT_MARK in output and size(output) >= _LEAST_CUT_BYTES


def damage(
    step: Step, flow: Flow, schedule: Schedule, input: str, variables: Mapping[str, str]
) -> str | None:
    """The step's failure, if a value that it names cannot be given to it whole."""
    remedy = "pass it in a file"
    if step.type == "command":
        values = _values(step, flow, schedule, input)
        for name in templates.variables(step.source or ""):
            if name in values and (text := values[name][0]) != variables[name]:
                cause = "has a NUL byte" if "\0" in text else f"has {size(text):,} bytes"
                return f"reads ${name}, which {cause} and does not fit a variable; {remedy}"
            if name in values and name != templates.INPUT_VARIABLE and _NOT_TEXT in text:
                return f"reads ${name}, which had bytes that are not UTF-8; {remedy}"
        return None
    for placeholder in templates.PLACEHOLDER.findall(step.source or ""):
        result = schedule.latest.get(templates.step_named(placeholder) or "")
        if result and is_cut(result.output):
            return f"uses the output of {result.step!r}, which was too long to keep; {remedy}"
    return None
