"""`claim`, `ack`, `nack`, `extend` and `jobs`."""

from typing import Any

import click

from hubbub.apps.cli.common import Callback, alias_option, connect, examples, pretty_option
from hubbub.apps.cli.output import succeed, write
from hubbub.apps.cli.values import POSITIVE, SECONDS
from hubbub.errors import HubbubError
from hubbub.steps import run
from hubbub.verbs import queues
from hubbub.wire.jobs import DEFAULT_LEASE_SECONDS, DEFAULT_MAX_ATTEMPTS


def _queue(callback: Callback) -> Callback:
    """Adds the parameters `channel`, `group` and `alias`."""
    group = click.option(
        "--group", required=True, metavar="NAME", help="The workers who share the jobs."
    )
    return click.argument("channel")(group(alias_option(callback)))


@click.command(epilog=examples("hubbub claim builds --group workers --as ada --lease 10m"))
@_queue
@click.option(
    "--lease",
    type=SECONDS,
    default=int(DEFAULT_LEASE_SECONDS),
    show_default=True,
    help="How long the job is yours before it goes to another worker.",
)
@click.option("--timeout", type=SECONDS, default=30, show_default=True, help="How long to wait.")
@click.option(
    "--max-attempts",
    type=POSITIVE,
    help=f"Set the group's attempts before a job is dead. At first {DEFAULT_MAX_ATTEMPTS}.",
)
def claim(
    channel: str,
    group: str,
    alias: str | None,
    lease: float,
    timeout: float,
    max_attempts: int | None,
) -> None:
    """Take a channel's oldest waiting job, or wait for one.

    Each message that is not a reply or a done is a job for one worker of each group. Pass the
    token to `ack` when the job is finished, or to `nack` to give it back.
    """
    claims = queues.Claims(connect(alias), channel, group, lease, max_attempts)
    job = run(claims.next(queues.JobCore, timeout))
    try:
        succeed(queues.claim_result(job))
    except HubbubError:  # the token could not be printed, so nobody can finish this job
        run(claims.undo_latest())
        raise


@click.command(epilog=examples('hubbub ack builds --group workers "$token"'))
@_queue
@click.argument("token")
def ack(channel: str, group: str, alias: str | None, token: str) -> None:
    """Finish a claimed job. Repeating it succeeds."""
    succeed(run(queues.ack(connect(alias), channel, token, group=group)))


@click.command(epilog=examples('hubbub nack builds --group workers "$token"'))
@_queue
@click.argument("token")
def nack(channel: str, group: str, alias: str | None, token: str) -> None:
    """Give a claimed job back for another attempt."""
    succeed(run(queues.nack(connect(alias), channel, token, group=group)))


@click.command(epilog=examples('hubbub extend builds --group workers "$token" --lease 10m'))
@_queue
@click.argument("token")
@click.option("--lease", type=SECONDS, help="How long from now. Default: as long as before.")
def extend(channel: str, group: str, alias: str | None, token: str, lease: float | None) -> None:
    """Renew the lease on a claimed job."""
    succeed(run(queues.extend(connect(alias), channel, token, group=group, lease=lease)))


@click.command(epilog=examples("hubbub jobs builds --group workers --pretty"))
@_queue
@click.option(
    "--limit", type=POSITIVE, default=20, show_default=True, help="How many of each to list."
)
@pretty_option
def jobs(channel: str, group: str, alias: str | None, limit: int, pretty: bool) -> None:
    """List a group's waiting, held and dead jobs."""
    listing = run(queues.jobs(connect(alias), channel, group=group, limit=limit))
    if pretty:
        write(_render(listing))
    else:
        succeed(listing)


def _render(listing: dict[str, Any]) -> str:
    from hubbub.apps.cli.pretty import local_time, render_remark, render_table

    rows = [
        (
            job["id"],
            state,
            job["attempt"],
            job.get("worker"),
            f"until {local_time(job['lease_ends'])}" if state == "held" else job.get("reason"),
            job.get("text"),
        )
        for state in ("held", "waiting", "dead")
        for job in listing[state]
    ]
    table = render_table(("id", "state", "attempt", "worker", "lease", "job"), rows) if rows else ""
    counts = listing["counts"]
    remarks = [", ".join(f"{counts[x]} {x}" for x in ("held", "waiting", "dead", "done"))]
    if counts["expired"]:
        remarks.append(f"{counts['expired']} of the dead expired before any claim")
    if "warning" in listing:
        remarks.append(listing["warning"])
    return table + "".join(map(render_remark, remarks))
