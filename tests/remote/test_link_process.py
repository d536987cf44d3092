"""How the link begins, keeps going and ends."""

import contextlib
import re
import subprocess
import sys

from hubbub.steps import run
from hubbub.verbs import admin
from tests.remote.wires import Wires
from tests.support import DEADLINE, until


def test_a_link_whose_broker_has_gone_ends_without_a_word(tmp_path):
    command = [sys.executable, "-m", "hubbub.apps.nats_link"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as link:
        link.wait(DEADLINE)
        assert link.stderr.read() == b""


def test_a_machine_whose_stream_another_made_at_the_same_moment_joins_that_one(
    start_nats, share, other_home, connect
):
    nats, ada = start_nats(), connect("ada")
    share(other_home, nats.url)
    link = {"url": nats.url, "stream": "HUBBUB_fleet", "identity": "Hubbub channel overwritten"}
    run(admin.share(ada._session, "fleet", link))
    ada.send("fleet", "job")
    token = ada.claim("fleet", group="g").token
    assert connect("bob", home=other_home).ack("fleet", token, group="g") == {"id": 1}


def test_a_pull_that_the_server_ends_without_a_word_is_no_outage(
    start_nats, share, home, connect, free_ports
):
    nats, [port], dropped = start_nats(), free_ports(1), []
    end_of_long_pull = re.compile(rb"HMSG .*\nNATS/1.0 408 .*\n.*\n.*Bytes: \d\d+\r\n\r\n\r\n")
    with contextlib.closing(Wires()) as wires:
        wires.edit = lambda data: end_of_long_pull.sub(lambda x: dropped.append(x) or b"", data)
        wires.add(port, nats.port, set())
        share(home, f"nats://127.0.0.1:{port}")
        until(lambda: len(dropped) >= 2)
        assert connect("ada").send("fleet", "hello").id == 1
        assert "WARNING" not in (home / "broker.log").read_text()
