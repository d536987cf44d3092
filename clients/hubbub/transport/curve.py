"""Reaches a broker on another machine, over TCP with CURVE."""

import os

from hubbub.errors import HubbubError, Unavailable, bad_request
from hubbub.steps import Steps
from hubbub.transport import Link, zeromq
from hubbub.transport.dialer import Dialer
from hubbub.wire.remote import endpoints, read_credentials

# A broker that is going down may drop one handshake. One that has another key drops them all.
_FAILED_HANDSHAKES = 3


class RemoteDialer(Dialer):
    def __init__(self, url: str, credentials: str | os.PathLike[str] | None) -> None:
        self.where = url
        self._endpoints = endpoints(url)
        if not credentials:
            raise bad_request(
                f"{url} needs credentials: run `hubbub invite NAME` on the broker's machine, "
                "and give that file's path in HUBBUB_CREDENTIALS or as credentials="
            )
        self._credentials = read_credentials(credentials)
        self.alias = self._credentials.alias
        self._keys = zeromq.CurveKeys(
            self._credentials.server_key.encode(),
            self._credentials.public_key.encode(),
            self._credentials.secret_key.encode(),
        )

    def _connect(self, role: str, deadline: float) -> Steps[Link]:
        for _ in range(_FAILED_HANDSHAKES):
            try:
                return (
                    yield from zeromq.connect(self._endpoints[role], role, deadline, self._keys)
                )
            except zeromq.HandshakeFailed:
                if self._reached:
                    raise  # the key has worked, so this is the network or a restart
        raise self._wrong_server()

    def _wrong_server(self) -> HubbubError:
        return Unavailable(
            "unauthorized",
            f"{self.where} drops the handshake: it is not the broker that issued these "
            "credentials, or no Hubbub broker at all",
        )
