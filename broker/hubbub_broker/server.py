"""The broker's loop: the one thread that owns the sockets and the logs."""

import contextlib
import logging
import os
import stat
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

import zmq

from hubbub.errors import HubbubError
from hubbub.home import ROLES, Home
from hubbub.spinning import Spinner
from hubbub_broker import verbs
from hubbub_broker.core.broker import Broker
from hubbub_broker.files.disk import Disk
from hubbub_broker.gates.curve import RemoteGate
from hubbub_broker.gates.zeromq import Gate, Socket
from hubbub_broker.settings import Settings

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.25


class Server:
    """Made, and run, while the home's lock is held and the home is the working folder."""

    def __init__(self, home: Home, lock: int, settings: Settings, disk: Disk) -> None:
        self._home = home
        self._lock = lock
        self._watched: list[tuple[Socket, int]] = []
        self._spinner = Spinner(partial(zmq.zmq_poll, self._watched))
        verbs.register_all()
        self.broker = Broker(disk, settings)
        self._context: zmq.Context[Socket] = zmq.Context()
        self._socket_folder = home.socket_folder()
        self.broker.endpoints = self._prepare_endpoints()
        self._remote = RemoteGate(self.broker, settings.listen) if settings.listen else None
        self._local = Gate(self._context, self.broker, self.broker.endpoints)
        self.broker.outlets = list(self._gates)

    @property
    def _gates(self) -> list[Gate]:
        return [self._local, self._remote] if self._remote else [self._local]

    def _renew_remote_gate(self, url: str) -> None:
        if self._remote is not None and self._remote.is_stale:
            self._remote.close()
            self.broker.presence.gate_gone(self._remote)
            self._remote = None
        if self._remote is None:
            try:
                self._remote = RemoteGate(self.broker, url)
            except HubbubError as error:  # local agents go on, and the next tick tries again
                logger.error("%s", error)
            self.broker.outlets = list(self._gates)

    def _prepare_endpoints(self) -> dict[str, str]:
        for folder in (os.path.dirname(self._socket_folder), self._socket_folder):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        os.chmod(self._socket_folder, 0o700)
        paths = {role: self._home.socket(role) for role in ROLES}
        for path in paths.values():
            # libzmq would delete whatever is there.
            if os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
                raise HubbubError("cannot_start", f"{path} is not a socket; move it away")
        return {role: f"ipc://{path}" for role, path in paths.items()}

    def run(self) -> None:
        """Serve until asked to stop, or until the home is no longer this broker's."""
        while not self.broker.stopping and self._owns_home() and self._is_reachable():
            self._serve_until(monotonic() + TICK_SECONDS)
            self.broker.tick(monotonic())
            if self.broker.settings.listen:
                self._renew_remote_gate(self.broker.settings.listen)
            for gate in self._gates:
                gate.forget_sent_replies()

    def _serve_until(self, end: float) -> None:
        broker, parking = self.broker, self.broker.parking
        readers: dict[Any, Callable[[], None]] = {}
        for gate in self._gates:
            readers |= gate.readers
        self._watched[:] = [(socket, int(zmq.POLLIN)) for socket in readers]
        while (now := monotonic()) < end and not broker.stopping:
            due = parking.next_deadline if parking.count else end
            if due <= now:
                broker.expire_parked(now)
                continue
            for socket, _ in self._spinner.wait(min(due, end)):
                readers[socket]()
            broker.commit()

    def _owns_home(self) -> bool:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samestat(os.stat(self._home.lock_file), os.fstat(self._lock)):
                return True
        return False

    def _is_reachable(self) -> bool:
        """A broker whose sockets were removed makes way for one that clients can find."""
        return all(os.path.exists(os.path.join(self._socket_folder, role)) for role in ROLES)

    def close(self) -> None:
        self.broker.shares.close()
        if self._owns_home():
            self.broker.store.close()
            for endpoint in self.broker.endpoints.values():
                with contextlib.suppress(OSError):
                    os.unlink(endpoint.removeprefix("ipc://"))
            with contextlib.suppress(OSError):
                os.rmdir(self._socket_folder)
        else:
            # Another broker may own these files by now, so nothing more is written to them.
            logger.error("the home or its lock was removed; stopping")
        for gate in self._gates:
            gate.close()
        self._context.term()
        self.broker.disk.close()
