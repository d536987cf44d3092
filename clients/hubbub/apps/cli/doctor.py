"""`doctor`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from hubbub.apps.cli.common import examples, pretty_option
from hubbub.apps.cli.listings import listing_option, show_listing
from hubbub.apps.cli.output import escape_controls, write
from hubbub.home import Home


@click.command(epilog=examples("hubbub doctor --pretty", "hubbub doctor --verify | jq .healthy"))
@click.option("--verify", is_flag=True, help="Also check every checksum of every stored file.")
@pretty_option
@listing_option
def doctor(verify: bool, max_bytes: int | None, pretty: bool) -> None:
    """Examine the home and its broker, and say what to do.

    Changes nothing, and never starts the broker. Reports the broker's state (running, stopped,
    unresponsive, denied, incompatible or failing), who is connected, whether it is safe to restart,
    your other brokers, the channels on disk, free disk and "hints".

    It succeeds whatever it finds. "healthy" is false when a hint needs acting on.
    """
    from hubbub.apps.doctor import examine

    report = examine(Home(), verify=verify, track=_track)
    if url := os.environ.get("HUBBUB_URL"):
        report["hints"].append(f"other verbs use {url} (HUBBUB_URL); this is about the local home")
    if pretty:
        write(escape_controls(_as_text(report)))
    else:
        show_listing(report, max_bytes)


def _track(paths: list[Path]) -> Iterable[Path]:
    if not os.isatty(2):
        return paths
    from rich.console import Console
    from rich.progress import track

    return track(paths, "Verifying", console=Console(stderr=True), transient=True)


def _as_text(report: dict[str, Any]) -> str:
    broker, connected = report["broker"], report["connected"]
    facts = [f"{name} {broker[name]}" for name in ("pid", "version") if broker.get(name)]
    rows = [
        ("Health", "good" if report["healthy"] else "needs attention"),
        ("Home", report["home"]),
        ("Broker", ", ".join([broker["state"], *facts])),
        ("Connected", connected["total"] if connected else "unknown"),
    ]
    for roster in connected["channels"] if connected else ():
        unnamed = [f"{roster['anonymous']} anonymous"] if roster["anonymous"] else []
        workers = [f"{name} (worker)" for name in roster.get("workers", ())]
        names = roster["subscribers"] + workers + unnamed or ["anonymous workers"]
        rows.append(("", f"{roster['channel']}: {', '.join(names)}"))
    rows.append(("Channels", f"{len(report['channels_on_disk']):,}"))
    for name, share in report.get("shared", {}).items():
        standing = "connected" if share["connected"] else "not connected"
        standing += f", {share['lag']} behind" if share["lag"] else ""
        rows.append(("Shared", f"{name}: {share['url']}, {standing}"))
    rows.append(("Free disk", f"{report['disk']['free_bytes'] / (1 << 30):,.1f} GiB"))
    set_up = [each for each in report["runtimes"] if each["state"] != "absent"]
    rows += [("Runtime", f"{each['runtime']}, {each['state']}") for each in set_up]
    if verified := report.get("verify"):
        rows.append(("Verified", f"{verified['files']:,} files, {verified['bytes']:,} bytes"))
        rows += [("Damaged", each["path"]) for each in verified["damaged"]]
    rows += [
        ("Other broker", f"pid {each['pid']}, {each['home']}") for each in report["other_brokers"]
    ]
    rows += [("Hint", hint) for hint in report["hints"]]
    return "".join(f"{label:<14}{value}\n" for label, value in rows)
