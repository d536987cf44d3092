"""Asks the broker's own code whether it could start with a home's settings."""

import os
import subprocess

from hubbub.home import SETTINGS_FILE, Home
from hubbub.transport.launch import broker_command


def settings_mistake(home: Home, held: str | None) -> str | None:
    """What in the home's broker.toml would keep a broker from starting.

    `held` is the URL on which the present broker listens, or "unknown" if it cannot be asked.
    """
    if not os.path.exists(home.file(SETTINGS_FILE)):
        return None
    command = broker_command(home, "--check", f"--held={held or ''}")
    check = subprocess.run(command, capture_output=True, check=False)
    complaint = check.stderr.decode(errors="replace").strip().removeprefix("hubbub: ")
    return complaint if check.returncode else None
