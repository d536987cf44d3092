"""A person's terminal, played by a tmux server of its own."""

import subprocess

from tests.support import until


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

    def answer_until(self, sign, questions, timeout):
        """Wait for `sign`. If one of `questions` shows first, press the keys that answer it."""
        while True:
            shown = until(lambda: [x for x in (*questions, sign) if x in self.screen()], timeout)
            if shown[0] == sign:
                return
            self._tmux("send-keys", *questions.pop(shown[0]))

    def say(self, text):
        self._tmux("send-keys", "-l", text)
        until(lambda: text in self.screen())
        # Enter alone may be taken for part of a paste, and another key ends a paste.
        self._tmux("send-keys", "End")
        self._tmux("send-keys", "Enter")

    def close(self):
        self._tmux("kill-server")
