"""Describes the machine and the code under test, so that a result can be placed and repeated."""

import os
import platform
import re
import subprocess
from pathlib import Path

import psutil


def describe_machine(data_dir: Path) -> dict[str, str | int | float]:
    return {
        "processor": _processor(),
        "cores": os.cpu_count() or 0,
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "platform": platform.platform(),
        "filesystem": _filesystem(data_dir),
        "load_before_run": round(os.getloadavg()[0], 2),
    }


def source_revision() -> str:
    try:
        return subprocess.check_output(
            ["git", "--no-optional-locks", "describe", "--always", "--dirty"],
            cwd=Path(__file__).parent,
            stderr=subprocess.DEVNULL,
            text=True,
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists() and (model := re.search(r"model name\s*: (.+)", cpuinfo.read_text())):
        return model[1]
    return platform.processor() or platform.machine()


def _filesystem(folder: Path) -> str:
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    folder = folder.resolve()
    return next((mounts[path] for path in (folder, *folder.parents) if path in mounts), "unknown")
