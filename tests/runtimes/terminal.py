"""A person's terminal, played by a tmux server of its own."""

import contextlib
import subprocess

from tests.support import until

# Starting a runtime on a busy machine can take this long.
PATIENCE = 60


class Terminal:
    def __init__(self, socket, env):
        self._socket, self._env = socket, env

    def _tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *arguments]
        return subprocess.run(command, env=self._env, capture_output=True, text=True).stdout

    def start(self, program, folder):
        self._tmux("new-session", "-d", "-x", "160", "-y", "50", "-c", folder, program)

    def screen(self):
        return self._tmux("capture-pane", "-p")

    def wait_for(self, text):
        until(lambda: text in self.screen(), PATIENCE)

    def press(self, key, *, on):
        """Press a key once the screen shows `on`. A dialog that has just opened may ignore it."""
        self.wait_for(on)
        for _ in range(10):
            self._tmux("send-keys", key)
            with contextlib.suppress(AssertionError):
                return until(lambda: on not in self.screen(), 3)
        raise AssertionError(f"{key} has no effect on {on!r}")

    def say(self, text):
        self._tmux("send-keys", "-l", text)
        self.wait_for(text)
        # Enter alone may be taken for part of a paste, and another key ends a paste.
        self._tmux("send-keys", "End")
        self._tmux("send-keys", "Enter")

    def close(self):
        self._tmux("kill-server")
