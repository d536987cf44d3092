"""Warns of what a pipeline may say, but probably does not mean. `checks` has the refusals."""

import re
from collections.abc import Iterator

from hubbub.apps.pipeline import templates
from hubbub.apps.pipeline.flow import Flow
from hubbub.apps.pipeline.model import Command, Pipeline, Step
from hubbub.apps.pipeline.yaml_nodes import suggestion

# A name in double braces. Go templates, as in `{{.Id}}`, and JSON do not match.
_NAME_IN_BRACES = re.compile(r"\{\{\s*(\w[^{}\n]*?)\s*\}\}")
# A variable that a script reads with no default.
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_SETS_ERREXIT = re.compile(r"\bset\s[^\n;#]*?(?<=\s)([-+][a-zA-Z]*e|errexit)")
_CONTINUED_LINE = re.compile(r"(\\|&&|\|)[ \t]*\n")


def about_file(pipeline: Pipeline, flow: Flow) -> Iterator[str]:
    yield from pipeline.warnings
    for step in pipeline.steps.values():
        doubts = _about_script if step.type == "command" else _about_prompt
        for doubt in doubts(step, flow):
            yield f"{step.source_location}: step {step.id!r} {doubt}"
    for name, player in pipeline.personas.items():
        if isinstance(player, Command) and (found := templates.PLACEHOLDER.search(player.line)):
            yield f"{found[0]} is not expanded in the command of {name!r}; put it in a prompt"


def about_input(pipeline: Pipeline, given: str | None, used: str) -> Iterator[str]:
    """`given` is the value of --input, and `used` is the input that the run has."""
    steps = [step for step in pipeline.steps.values() if step.type != "conditional"]
    needing = [step.id for step in steps if _names_input(step)]
    if needing and given is None and not used:
        yield f"there is no --input, so it is empty in {', '.join(map(repr, needing))}"
    # Any script may use the input, since its children inherit the variable.
    may_use = any(step.type == "command" or step.source is None for step in steps)
    if given and not needing and not may_use:
        yield "no step uses --input; put {{ input }} in a prompt"


def _names_input(step: Step) -> bool:
    if step.type == "command":
        return templates.INPUT_VARIABLE in _variables(step)
    return "input" in templates.PLACEHOLDER.findall(step.source or "")


def _about_prompt(step: Step, flow: Flow) -> Iterator[str]:
    for written, name in _unexpanded(step).items():
        hint = f"; did you mean {{{{ {meant} }}}}?" if (meant := _meant(name, flow)) else ""
        yield f"has {written}, which is no placeholder and is sent as it is{hint}"


def _about_script(step: Step, flow: Flow) -> Iterator[str]:
    for written, name in _unexpanded(step).items():
        if meant := _meant(name, flow):
            yield f'has {written}, which is not expanded; use "${templates.variable_for(meant)}"'
    outputs = [templates.output_variable(id) for id in flow.order if step.id in flow.reachable[id]]
    for variable in _variables(step):
        if variable.startswith(templates.OUTPUT_PREFIX) and variable not in outputs:
            hint = suggestion(variable, outputs)
            yield f"reads ${variable}, which is not the output of a step that it waits for{hint}"
    lines = [line.strip() for line in (step.source or "").splitlines()]
    script = "\n".join(line for line in lines if line and not line.startswith("#"))
    if "\n" in _CONTINUED_LINE.sub(" ", script) and not _SETS_ERREXIT.search(script):
        yield (
            "has several lines, and only the last can fail it; "
            "begin with `set -e`, or with `set +e` if that is meant"
        )


def _variables(step: Step) -> list[str]:
    found = _VARIABLE.finditer(step.source or "")
    return list(dict.fromkeys(each[1] or each[2] for each in found))


def _unexpanded(step: Step) -> dict[str, str]:
    """The name inside each pair of double braces that will be left alone, by how it is written."""
    found = _NAME_IN_BRACES.finditer(step.source or "")
    return {each[0]: each[1] for each in found if not templates.PLACEHOLDER.fullmatch(each[0])}


def _meant(name: str, flow: Flow) -> str | None:
    """The placeholder that the writer may have had in mind."""
    words = re.findall(r"[\w-]+", name.lower())
    for id in flow.steps:
        if id.lower() in words:
            return f"steps.{id}.output"
    return next((each for each in ("input", "step_id") if suggestion(words[0], [each])), None)
