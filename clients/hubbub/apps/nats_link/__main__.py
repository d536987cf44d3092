"""The link process. The broker starts it in the home, and it ends when its stdin closes."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Coroutine
from typing import Any

from hubbub.core.session import Session
from hubbub.errors import OutcomeUnknown, Unavailable
from hubbub.home import Home
from hubbub.install import how_to_add
from hubbub.spinning import rest
from hubbub.transport.dialer import LocalDialer


def _end_with_the_broker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _run(work: Coroutine[Any, Any, None]) -> None:
    """uvloop makes each message cheaper. It is not to be had for every Python."""
    try:
        import uvloop
    except ImportError:
        asyncio.run(work)
    else:
        uvloop.run(work)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s link: %(message)s")
    threading.Thread(target=_end_with_the_broker, daemon=True).start()
    # The link waits on NATS as much as on the broker, and both need the core that it would spin on.
    rest.begin_for_good()
    try:
        from hubbub.apps.nats_link.link import serve_shares
    except ModuleNotFoundError as error:
        sys.exit(f"shared channels need {error.name}: {how_to_add('nats')}")
    try:
        _run(serve_shares(Session(LocalDialer(Home("."), autostart=False), None)))
    except* (Unavailable, OutcomeUnknown):
        # A broker that stops closes its sockets before this process's stdin. One that is still
        # there logs that the link has ended, and starts another.
        pass


if __name__ == "__main__":
    main()
