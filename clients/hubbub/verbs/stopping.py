"""Requests to a local broker that must not start one, and waiting for one to stop."""

import time
from typing import Any

from hubbub.core.retry import PATIENCE_SECONDS, READ_ONCE
from hubbub.core.session import Session
from hubbub.errors import HubbubError, Unavailable
from hubbub.home import LOG_FILE, PID_FILE, Home, access_error
from hubbub.steps import run
from hubbub.transport.dialer import LocalDialer

_POLL_SECONDS = 0.01


def ask_if_running(home: Home, verb: str) -> Any:
    """Make a request, or return None if no broker holds the home's lock."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while _is_locked(home):
        session = Session(LocalDialer(home, autostart=False), None)
        try:
            return run(session.call(verb, {}, READ_ONCE))
        except Unavailable as error:
            # A broker that holds the lock and has no socket is starting or stopping.
            if error.code != "unavailable":
                raise
            if time.monotonic() >= deadline:
                raise Unavailable(error.code, f"{error}; see `hubbub doctor`") from None
        finally:
            session.disconnect()
        time.sleep(_POLL_SECONDS)
    return None


def stop_broker(home: Home) -> int | None:
    """Return the pid of the broker that was stopped, once it has released the home's lock."""
    reply = ask_if_running(home, "stop")
    if reply is None:
        return None
    pid: int = reply["pid"]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while _is_locked(home) and not _is_replaced(home, pid):
        if time.monotonic() >= deadline:
            raise HubbubError(
                "unavailable",
                f"the broker (pid {pid}) has not stopped after {PATIENCE_SECONDS:g} s; "
                f"see {home.file(LOG_FILE)}",
            )
        time.sleep(_POLL_SECONDS)
    return pid


def _is_replaced(home: Home, pid: int) -> bool:
    """Whether the lock is held by a new broker, which some client has started meanwhile."""
    try:
        with open(home.file(PID_FILE), "rb") as file:
            return int(file.read()) != pid
    except (OSError, ValueError):
        return False


def _is_locked(home: Home) -> bool:
    try:
        return home.is_locked()
    except OSError as error:
        raise access_error(error, f"read {home.lock_file}") from error
