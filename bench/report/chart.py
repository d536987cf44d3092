"""Draws the one-way latency percentiles of all systems in one chart."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from bench.figures import PERCENTILES, percentile_metric
from bench.report.run import Run

LINE_STYLES = {"send": "solid", "publish": "dashed"}


def draw_latency_chart(run: Run, path: Path) -> bool:
    """Write the chart and return True, unless the run did not measure latency."""
    lines = [series for series in run.results if series.case in LINE_STYLES and series.medians()]
    if not lines:
        return False
    systems = list(dict.fromkeys(series.system for series in lines))
    # Spaced by how rare the slower messages are, so that the tail has room.
    positions = [100 / (100 - rank) for rank in PERCENTILES]

    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    for series in lines:
        medians = series.medians()
        axes.loglog(
            positions,
            [medians[percentile_metric(rank)] for rank in PERCENTILES],
            label=series.system if series.case == "send" else f"{series.system}, {series.case}",
            color=f"C{systems.index(series.system)}",
            linestyle=LINE_STYLES[series.case],
            marker="o",
            markersize=4,
        )
    axes.set_title(
        f"One-way latency, {run.settings.message_bytes:,}-byte messages, "
        f"median of {run.settings.rounds} round(s)"
    )
    axes.set_xlabel("Percentile")
    axes.set_xticks(positions, [f"{rank:g}" for rank in PERCENTILES])
    axes.set_xticks([], minor=True)
    axes.set_ylabel("Microseconds (lower is better)")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=130)
    return True
