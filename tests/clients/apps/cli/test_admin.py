import errno
import json
import os
import socket
from pathlib import Path

import psutil
import pytest

import hubbub
from hubbub.apps.cli.app import invoke
from hubbub.apps.watch.control import ensure_server, read_address
from hubbub.home import Home
from tests.clients.apps.cli.helpers import next_line, outcome, texts, until_connected
from tests.support import DEADLINE, broker_pid, is_alive, until


def test_start_info_restart_and_stop(cli, connect, home):
    assert cli("info") == {"ok": True, "daemon": False}
    assert cli("stop")["stopped"] is False
    assert not home.exists()

    started = cli("start")
    assert started == cli("start") == cli("info")
    expected = {"daemon": True, "pid": broker_pid(home), "version": hubbub.__version__}
    assert started == started | expected | {"data_dir": str(home.resolve())}
    assert set(started["endpoints"]) >= {"verbs", "publish", "subscribe"}
    assert all(url.startswith("ipc://") for url in started["endpoints"].values())
    assert psutil.Process(started["pid"]).net_connections("inet") == []

    connect("ada").send("c", "kept")
    restarted = cli("restart")
    assert restarted["previous_pid"] == started["pid"] != restarted["pid"]
    assert cli("stop")["pid"] == restarted["pid"]
    assert not Home(home).is_locked()
    assert cli("info")["daemon"] is False
    assert texts(cli("pull", "c")) == ["kept"]


def test_after_stop_a_listener_waits_for_the_next_start(cli, connect, home):
    tail = cli.start("tail", "c")
    until_connected(connect(), "c")
    cli("stop")
    assert tail.stderr.readline() == ": hubbub-keepalive\n"  # it has had seconds to misbehave
    assert not Home(home).is_locked()
    cli("send", "c", "--as", "ada", "back")
    assert next_line(tail)["text"] == "back"


def test_stop_ends_the_watch_server_and_restart_does_not(cli, home):
    address = ensure_server(Home(home))
    try:
        cli("restart")
        assert read_address(Home(home)) == address
        socket.create_connection(("127.0.0.1", address.port), DEADLINE).close()
    finally:
        cli("stop")
    assert read_address(Home(home)) is None
    assert not Home(home).is_locked()


def test_twenty_commands_on_a_cold_home_give_one_broker(cli, home):
    senders = [cli.start("send", "c", "--as", f"agent{n}", "hello") for n in range(20)]
    assert sorted(outcome(sender)["id"] for sender in senders) == list(range(1, 21))
    assert Path(home, "broker.log").read_text().count(" serves ") == 1


def test_serve_is_the_broker_itself_and_stops_cleanly(cli, home):
    server = cli.start("serve")
    assert until(lambda: cli("info").get("pid")) == server.pid
    second = cli.run("serve")
    assert (second.returncode, second.stdout) == (1, "")
    assert second.stderr.startswith("hubbub: a broker already serves")
    server.terminate()
    assert server.wait(DEADLINE) == 0
    assert not is_alive(server.pid) and not Home(home).is_locked()


def test_with_a_url_the_local_broker_is_left_alone(cli, connect, home):
    pid = connect().info()["pid"]
    remote = {"HUBBUB_URL": "tcp://127.0.0.1:0"}
    for verb in ("start", "stop", "restart", "serve"):
        refused = cli.run(verb, env=remote)
        assert refused.returncode == 1 and "unset HUBBUB_URL" in refused.stderr
    assert broker_pid(home) == pid


def test_a_denied_socket_is_not_reported_as_no_broker(connect, monkeypatch, capfd):
    connect()

    def deny(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(socket.socket, "connect", deny)  # as a sandbox would
    for verb in ("info", "stop", "list"):
        assert invoke([verb]) == 1
        assert json.loads(capfd.readouterr().out)["error"] == "denied"


@pytest.mark.parametrize(
    ("toml", "cause"),
    [('fsnyc = "always"', "try fsync"), ("retain_bytes = 1.000", "is not a size")],
)
def test_a_mistake_in_the_settings_is_named_and_stops_no_broker(cli, configure, home, toml, cause):
    pid = cli("start")["pid"]
    configure(toml)
    refused = cli.run("restart")
    assert refused.returncode == 1 and cause in refused.stderr
    report = cli("doctor")
    assert not report["healthy"] and cause in report["hints"][0]
    assert broker_pid(home) == pid

    configure('fsync = "always"')
    assert cli("doctor")["healthy"] and cli("restart")["previous_pid"] == pid


def test_restart_stops_no_broker_that_it_could_not_start_again(connect, home, monkeypatch, capfd):
    pid = connect().info()["pid"]

    def deny(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    with monkeypatch.context() as sandbox:
        sandbox.setattr(os, "open", deny)
        assert invoke(["restart"]) == 1
    assert json.loads(capfd.readouterr().out)["error"] == "denied"
    assert broker_pid(home) == pid


def test_restart_stops_no_broker_for_a_port_that_another_program_holds(cli, configure, home):
    pid = cli("start")["pid"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        configure(f'listen = "tcp://127.0.0.1:{taken.getsockname()[1]}"')
        assert "cannot listen on" in cli.fails("restart")["message"]
        assert "cannot listen on" in cli("doctor")["settings_error"]
    assert broker_pid(home) == pid
