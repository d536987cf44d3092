"""Wakes Codex, whose hooks cannot wait. A process outlives the hook and calls `codex queue`."""

import os
import subprocess
import sys

import psutil

from hubbub.apps.hooks import notices, processes
from hubbub.apps.hooks.conversation import Conversation

_QUEUE_SECONDS = 30


def wait_in_background(
    conversation: Conversation, phase: int, codex: psutil.Process, thread: str
) -> None:
    program = codex.exe()
    sys.stdout.flush()
    if os.fork():
        return
    try:
        # Codex reads a hook's output to its end, and may kill the hook's process group.
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        if notice := notices.wait(conversation, phase, lambda: processes.is_running(codex)):
            command = [program, "queue", f"--thread={thread}", f"--message={notice}"]
            try:
                subprocess.run(command, timeout=_QUEUE_SECONDS, check=True)
            except (OSError, subprocess.SubprocessError):
                conversation.forget_told()
    finally:
        os._exit(0)
