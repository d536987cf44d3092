"""`publish`, which arrives by XSUB and gets no reply, and `flush`, which says what became of it."""

from typing import Any

from hubbub.errors import HubbubError, bad_request
from hubbub.wire import MAX_KEY_LENGTH
from hubbub.wire.fields import Extra
from hubbub.wire.names import alias_key
from hubbub_broker.broker import Broker
from hubbub_broker.requests import Park, Request, verb
from hubbub_broker.runs import Run, RunName
from hubbub_broker.verbs.sending import append, check_batch, find_target


@verb("publish", batched=True)
def publish(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    alias: str,
    texts: list[str],
    extras: list[Extra | None] | None = None,
    key: bytes | None = None,
    seq: int = 0,
) -> None:
    if key is not None:
        name = (channel, alias_key(alias), key)
        run = broker.runs.get(name) or _resume(broker, name)
        if run.refusal or seq != run.stored + 1:
            return  # a repeat, or a publish after a hole that the client will fill by resending

        def stop_run(refusal: HubbubError | None) -> None:
            run.stored = min(run.stored, seq - 1)
            if refusal and not run.refusal:  # a copy, since a traceback holds the whole request
                run.refusal = HubbubError(refusal.code, refusal.message)
            broker.wake(name)

        request.undo = stop_run
    check_batch(request, texts, extras, key)
    append(broker, find_target(broker, channel, extras), alias, key, seq, texts, extras)
    if key is not None:
        run.stored = seq
        if seq == run.awaited:
            broker.wake(name)


@verb("flush")
def flush(
    broker: Broker,
    request: Request,
    *,
    channel: str,
    alias: str,
    key: bytes,
    seq: int,
    timeout: float = 1.0,
) -> dict[str, Any] | Park:
    name = (channel, alias_key(alias), key)
    run = broker.runs.get(name) or _resume(broker, name)
    if refusal := run.refusal:
        raise HubbubError(refusal.code, refusal.message, stored=run.stored)
    result = {"stored": run.stored}
    if run.stored >= seq:
        broker.runs.discard(name)
        return result
    run.awaited = seq
    return Park(name, timeout, result)


def _resume(broker: Broker, name: RunName) -> Run:
    if not 0 < len(name[2]) <= MAX_KEY_LENGTH:
        raise bad_request(f"a key has 1 to {MAX_KEY_LENGTH} bytes, not {len(name[2])}")
    channel = broker.store.find(name[0])
    known = channel.ledger.keyed(*name[1:]) if channel else None
    return broker.runs.add(name, known[0] if known else 0)
