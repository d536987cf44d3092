"""`publish`, which arrives by XSUB and gets no reply, and `flush`, which says what became of it."""

from typing import Any

from hubbub.errors import HubbubError, bad_request
from hubbub.wire import MAX_KEY_LENGTH
from hubbub.wire.fields import Extra, check_batch
from hubbub.wire.names import alias_key
from hubbub_broker.core.broker import Broker
from hubbub_broker.core.publish_runs import PublishRun, PublishRunId
from hubbub_broker.core.requests import Park, Request, verb
from hubbub_broker.verbs import relaying
from hubbub_broker.verbs.send import append, check_replies, find_target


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
        run = broker.publish_runs.get(name) or _resume(broker, name)
        if run.refusal or seq != run.stored + 1:
            return  # a repeat, or a publish after a hole that the client will fill by resending

        def stop_run(refusal: HubbubError | None) -> None:
            # The earliest failure counts. A busy outbox only leaves a hole, for the client to fill.
            if refusal and refusal.code != "busy" and (seq <= run.stored or not run.refusal):
                # A copy, since a traceback holds the whole request.
                run.refusal = HubbubError(refusal.code, refusal.message)
            run.stored = min(run.stored, seq - 1)
            broker.wake(name)

        request.undo = stop_run
    check_batch(request.size, texts, extras, key)
    target = find_target(broker, channel, extras)
    if target.meta.get("shared"):
        check_replies(target, extras)
        batch = (alias, key or relaying.new_key(), seq, texts, extras)
        relaying.relay(broker, target, batch, request.undo or (lambda _: None))
    else:
        append(broker, target, alias, key, seq, texts, extras)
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
    run = broker.publish_runs.get(name) or _resume(broker, name)
    # On a shared channel the run counts what was relayed, and the ledger what has come back.
    share = broker.shares.by_name.get(channel)
    stored = _in_ledger(broker, name) if share else run.stored
    if (refusal := run.refusal) and run.stored <= stored < seq:
        in_doubt = share and not share.has_caught_up and refusal.code == "link_down"
        code = "outcome_unknown" if in_doubt else refusal.code
        raise HubbubError(code, refusal.message, stored=stored)
    if stored >= seq:
        broker.publish_runs.discard(name)
        return {"stored": stored}
    run.awaited = seq
    return Park(name, timeout, {"stored": stored})


def _resume(broker: Broker, name: PublishRunId) -> PublishRun:
    if not 0 < len(name[2]) <= MAX_KEY_LENGTH:
        raise bad_request(f"a key has 1 to {MAX_KEY_LENGTH} bytes, not {len(name[2])}")
    return broker.publish_runs.add(name, _in_ledger(broker, name))


def _in_ledger(broker: Broker, name: PublishRunId) -> int:
    channel = broker.store.find(name[0])
    known = channel.ledger.keyed(*name[1:]) if channel else None
    return known[0] if known else 0
