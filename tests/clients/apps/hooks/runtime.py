"""Stands in for a runtime: `runtime.py HUBBUB NAME [WORD...]`, where the words are only for show.

For each event on stdin it runs the hook through a shell, and prints how that ended.
"""

import fcntl
import json
import os
import subprocess
import sys
import termios
import threading


def run_hook(line):
    number, event = json.loads(line)
    command = ["sh", "-c", '"$0" hook "$1"; exit $?', *sys.argv[1:3]]
    done = subprocess.run(command, input=json.dumps(event), capture_output=True, text=True)
    os.write(1, json.dumps([number, done.returncode, done.stdout, done.stderr]).encode() + b"\n")


if "without-terminal" not in sys.argv:
    fcntl.ioctl(os.openpty()[1], termios.TIOCSCTTY, 0)
for line in sys.stdin:
    threading.Thread(target=run_hook, args=[line], daemon=True).start()
