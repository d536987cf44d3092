"""Turns Ctrl-C and SIGTERM into something that the harness can wait for beside its agents.

An exception raised by a signal handler can land anywhere: in a fork hook or a finaliser, which
swallows it, or just after a server has started and before anything is set to stop it.
"""

import multiprocessing
import signal

INTERRUPTED, _notifier = multiprocessing.Pipe(duplex=False)


def defer_interrupts() -> None:
    """From now on, a signal only makes `INTERRUPTED` readable."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda _number, _frame: _notifier.send(None))
