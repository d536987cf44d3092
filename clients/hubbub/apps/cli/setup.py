"""`setup`."""

from collections.abc import Iterator
from typing import Any

import click

from hubbub.apps.cli.common import examples, pretty_option
from hubbub.apps.cli.output import escape_controls, note, succeed, write
from hubbub.apps.hooks import RUNTIMES

_IN_A_DRY_RUN = {"created": "would create", "changed": "would change", "deleted": "would delete"}


@click.command(
    epilog=examples(
        "hubbub setup claude --pretty", "hubbub setup codex --dry-run", "hubbub setup --pretty"
    )
)
@click.argument(
    "runtime",
    required=False,
    type=click.Choice(RUNTIMES, case_sensitive=False),
)
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--remove", is_flag=True, help="Take out what setup added.")
@pretty_option
def setup(runtime: str | None, dry_run: bool, remove: bool, pretty: bool) -> None:
    """Put Hubbub into an agent's runtime.

    Adds the skill, the MCP server, narrow allow rules and the hooks that wake the agent to your
    own settings, and keeps everything else in them. Run it again after an upgrade.

    With no runtime, reports which are installed and set up.
    """
    from hubbub.apps.setup import set_up, survey

    if runtime is None:
        if remove:
            raise click.UsageError("--remove needs the name of a runtime.")
        report: dict[str, Any] = {"runtimes": survey()}
        lines = _describe_runtimes(report["runtimes"])
    else:
        report = set_up(runtime, remove=remove, dry_run=dry_run) | {"dry_run": dry_run}
        lines = _describe_changes(report)
    if pretty:
        write(escape_controls("\n".join(lines)) + "\n")
    else:
        succeed(report)
        for step in report.get("to_do", ()):  # a person would miss these in a line of JSON
            note(f"# to do: {step}")


def _describe_runtimes(runtimes: list[dict[str, Any]]) -> Iterator[str]:
    for each in runtimes:
        state = "not set up" if each["state"] == "absent" else each["state"]
        program = "installed" if each["program"] else "not installed"
        problem = f": {each['problem']}" if "problem" in each else ""
        yield f"{each['runtime']:<10}{program:<15}{state}{problem}"


def _describe_changes(report: dict[str, Any]) -> Iterator[str]:
    for change in report["changes"]:
        action = _IN_A_DRY_RUN[change["action"]] if report["dry_run"] else change["action"]
        yield f"{action.capitalize()} {change['file']} ({', '.join(change['parts'])})"
    if not report["changes"]:
        yield "Nothing to change"
    yield from (f"Note: {remark}" for remark in report["notes"])
    yield from (f"To do: {step}" for step in report["to_do"])
