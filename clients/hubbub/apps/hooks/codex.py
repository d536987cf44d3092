"""Wakes Codex, whose hooks cannot wait. A process outlives the hook and calls `codex queue`."""

import contextlib
import os
import subprocess
import sys

import psutil

from hubbub.apps.hooks import notices, processes
from hubbub.apps.hooks.conversation import Conversation

_QUEUE_SECONDS = 30


def wait_in_background(
    conversation: Conversation, phase: int, codex: psutil.Process, thread: str, folder: str | None
) -> None:
    """Return at once, leaving a forked process to wait. `thread` is Codex's conversation id."""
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
        # With --listen, this Codex is the server that several terminals share.
        hosts = _terminals(folder) if "--listen" in codex.cmdline() else [codex]

        def is_open() -> bool:
            return processes.is_running(codex) and any(map(processes.is_running, hosts))

        if notice := notices.wait(conversation, phase, is_open):
            command = [program, "queue", f"--thread={thread}", f"--message={notice}"]
            try:
                subprocess.run(command, timeout=_QUEUE_SECONDS, check=True)
            except (OSError, subprocess.SubprocessError):
                conversation.forget_told()
    finally:
        os._exit(0)


def _terminals(folder: str | None) -> list[psutil.Process]:
    """The Codex processes that may be showing a conversation which runs in its shared server.

    That server outlives the terminal, and would go on starting turns that nobody sees. It does not
    say which terminal has which conversation, so the working folder has to tell.
    """
    folders = {}
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            if process.info["name"] == "codex" and process.terminal():
                folders[process] = process.cwd()
    return [process for process, cwd in folders.items() if cwd == folder] or list(folders)
