"""Refuses a pipeline in which a value would not reach the step that it is meant for."""

import re

from hubbub.apps.pipeline import scripts, templates
from hubbub.apps.pipeline.flow import Flow
from hubbub.apps.pipeline.model import Pipeline, Step
from hubbub.apps.pipeline.yaml_nodes import suggestion
from hubbub.errors import Refused, bad_request

# A name in double braces. Go templates, as in `{{.Id}}`, and JSON do not match.
_NAME_IN_BRACES = re.compile(r"\{\{\s*(\w[^{}\n]*?)\s*\}\}")


def check_prompt(step: Step, flow: Flow) -> None:
    for found in _NAME_IN_BRACES.finditer(step.source or ""):
        if not templates.PLACEHOLDER.fullmatch(found[0]):
            meant = _meant(found[1], flow)
            hint = f"did you mean {{{{ {meant} }}}}? If not, " if meant else ""
            raise _error(
                step,
                f"has {found[0]}, which is no placeholder; {hint}"
                'write {{ "{{" }} for braces that the agent should see',
            )


def check_script(step: Step, flow: Flow) -> None:
    script = step.source or ""
    if flaw := scripts.flaw(script):
        raise _error(step, flaw)
    for found in _NAME_IN_BRACES.finditer(script):
        # One with a space is another program's template, such as `{{json .Config}}`.
        if " " not in found[1] and (meant := _meant(found[1], flow)):
            variable = templates.variable_for(meant)
            raise _error(step, f'has {found[0]}, which is not expanded; use "${variable}"')
    outputs = [templates.output_variable(id) for id in flow.order if step.id in flow.reachable[id]]
    for variable in templates.variables(script, required=True):
        if variable.startswith(templates.OUTPUT_PREFIX) and variable not in outputs:
            known = ", ".join(f"${each}" for each in outputs) or "none"
            raise _error(
                step,
                f"reads ${variable}, which is not the output of a step that it waits for; "
                f"add that step to `dependencies`, or use one of those that it has: {known}",
            )
        is_like_input = suggestion(variable.removeprefix("HUBBUB_"), ["INPUT"])
        if variable.startswith("HUBBUB_") and is_like_input and variable != "HUBBUB_INPUT":
            raise _error(step, f"reads ${variable}, which is not set; did you mean $HUBBUB_INPUT?")


def check_command(owner: str, line: str) -> None:
    """A persona's command gets nothing but its prompt."""
    if flaw := scripts.flaw(line):
        raise Refused("bad_pipeline", f"the command of {owner} {flaw}")
    named = [found[0] for found in templates.PLACEHOLDER.finditer(line)]
    named += [
        f"${variable}"
        for variable in templates.variables(line, required=True)
        if variable.startswith((templates.INPUT_VARIABLE, templates.OUTPUT_PREFIX))
    ]
    if named:
        raise Refused(
            "bad_pipeline",
            f"{named[0]} has no value in the command of {owner}; put a placeholder in a prompt",
        )


def require_no_input(pipeline: Pipeline, remedy: str) -> None:
    """Refuse a run that has no input if one of its steps needs it."""
    for step in pipeline.steps.values():
        if _needs_input(step):
            raise _error(step, f"uses the input, and there is none; {remedy}")


def require_use_of_input(pipeline: Pipeline) -> None:
    """Refuse an `--input` that no step would get."""
    for step in pipeline.steps.values():
        # Any script may use the input, since its children inherit the variable.
        is_given_it = step.type == "command" or (step.type == "prompt" and step.source is None)
        if is_given_it or _needs_input(step):
            return
    raise bad_request("no step uses --input; put {{ input }} in a prompt, or leave it out")


def _needs_input(step: Step) -> bool:
    if step.type == "command":
        return templates.INPUT_VARIABLE in templates.variables(step.source or "", required=True)
    return "input" in templates.PLACEHOLDER.findall(step.source or "")


def _error(step: Step, problem: str) -> Refused:
    return (step.source_location or step.location).error(f"step {step.id!r} {problem}")


def _meant(name: str, flow: Flow) -> str | None:
    """The placeholder that the writer may have had in mind."""
    words = re.findall(r"[\w-]+", name.lower())
    for id in flow.steps:
        if id.lower() in words:
            return f"steps.{id}.output"
    return next((each for each in ("input", "step_id") if suggestion(words[0], [each])), None)
