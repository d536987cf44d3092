import os
import socket
from contextlib import closing

from hubbub_broker.gates.audience import Audience
from hubbub_broker.gates.connection import Connection, Shared
from hubbub_broker.gates.loop import Loop


def test_a_reply_to_a_closed_connection_does_not_reach_its_descriptors_next_owner(rig, tmp_path):
    rig.start(tmp_path / "home")
    accepted, peer = socket.socketpair()
    number = accepted.fileno()
    with peer, closing(Loop(lambda: None)) as loop, open(tmp_path / "log", "wb") as log:
        connection = Connection(accepted, Shared(rig.gate, loop, rig.broker, Audience()))
        connection.close()
        os.dup2(log.fileno(), number)
        try:
            assert not connection.reply(1, None, {})
        finally:
            os.close(number)
    assert (tmp_path / "log").read_bytes() == b""
