"""`hubbub stats`."""

import click

from hubbub.apps.cli.common import connect, examples
from hubbub.apps.cli.output import succeed, write
from hubbub.steps import run


@click.command("stats", epilog=examples("hubbub stats", "hubbub stats --prometheus > hubbub.prom"))
@click.option("--prometheus", is_flag=True, help="Print Prometheus text instead of JSON.")
@click.option("--no-channels", is_flag=True, help="Measure only the broker, which is always quick.")
def stats_command(prometheus: bool, no_channels: bool) -> None:
    """Show counts, bytes, connections, reader lag and commit latency."""
    from hubbub.apps.cli.prometheus import exposition
    from hubbub.verbs.stats import stats

    measured = run(stats(connect(), channels=not no_channels))
    if prometheus:
        write(exposition(measured))
    else:
        succeed(measured)
