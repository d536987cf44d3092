"""A NATS operator with one JetStream account and one user, as the `nsc` tool would make them."""

import base64
import json
import os

import nkeys


def _new_key(role):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), role))


def _encode(part):
    return base64.urlsafe_b64encode(part).rstrip(b"=")


def _jwt(issuer, subject, kind, **claims):
    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    body = {
        "iss": issuer.public_key.decode(),
        "sub": subject.public_key.decode(),
        "nats": {"type": kind, "version": 2, **claims},
    }
    signed = b".".join(_encode(json.dumps(part).encode()) for part in (header, body))
    return (signed + b"." + _encode(issuer.sign(signed))).decode()


def make_account():
    """Return the server's configuration, and the text of the user's .creds file."""
    operator, user = _new_key(nkeys.PREFIX_BYTE_OPERATOR), _new_key(nkeys.PREFIX_BYTE_USER)
    system, account = _new_key(nkeys.PREFIX_BYTE_ACCOUNT), _new_key(nkeys.PREFIX_BYTE_ACCOUNT)
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    storage = dict.fromkeys(["conn", "mem_storage", "disk_storage", "streams", "consumer"], -1)
    accounts = {
        system.public_key.decode(): _jwt(operator, system, "account"),
        account.public_key.decode(): _jwt(operator, account, "account", limits=unlimited | storage),
    }
    config = (
        f'operator: "{_jwt(operator, operator, "operator")}"\n'
        f"system_account: {system.public_key.decode()}\n"
        f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts)}"
    )
    creds = (
        f"-----BEGIN NATS USER JWT-----\n{_jwt(account, user, 'user', **unlimited)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
    )
    return config, creds
