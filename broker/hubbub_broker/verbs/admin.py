"""Verbs about the broker itself."""

import os
from typing import Any

from hubbub.version import VERSION
from hubbub.wire import PROTOCOL
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Request, verb


@verb("info")
def info(broker: Broker, request: Request) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "pid": os.getpid(),
        "started_at": broker.started_at,
        "version": VERSION,
        "protocol": PROTOCOL,
        "fsync": broker.settings.fsync,
    }
    if request.peer.identity is not None:
        return facts
    facts |= {"data_dir": os.getcwd(), "endpoints": broker.endpoints}
    return facts | {"listen": broker.settings.listen} if broker.settings.listen else facts


@verb("stop", local_only=True)
def stop(broker: Broker, request: Request) -> dict[str, Any]:
    broker.stopping = True
    return {"pid": os.getpid()}
