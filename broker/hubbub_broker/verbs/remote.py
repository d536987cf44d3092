"""Verbs that say who may connect from another machine."""

from typing import Any

from hubbub.wire.names import alias_key
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.requests import Request, verb


@verb("invite", local_only=True)
def invite(broker: Broker, request: Request, *, alias: str) -> dict[str, Any]:
    alias_key(alias)
    return {"credentials": broker.keyring.invite(alias), "url": broker.settings.listen}


@verb("revoke", local_only=True)
def revoke(broker: Broker, request: Request, *, alias: str) -> dict[str, Any]:
    return {"alias": alias, "revoked": broker.keyring.revoke(alias)}
