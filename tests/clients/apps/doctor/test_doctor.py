import os
import signal
import socket

import pytest

from hubbub.apps import doctor
from hubbub.apps.cli.common import connect as new_session
from hubbub.apps.doctor.advice import advise
from hubbub.core.retry import Retry
from hubbub.home import Home
from hubbub.steps import run
from hubbub.wire.records import seal
from tests.clients.verbs.transfer.logs import flip_byte_in
from tests.support import broker_pid, end_broker


def contents(home):
    return {path: path.read_bytes() for path in (home / "channels").rglob("*") if path.is_file()}


def hints(report):
    return "\n".join(report["hints"])


def test_a_missing_home_stays_missing(cli, home):
    report = cli("doctor", "--verify")
    assert report["broker"] == {"state": "stopped", "alive": False}
    assert report["safe_to_restart"] is True and report["channels_on_disk"] == []
    assert report["disk"]["free_bytes"] > 0 and not home.exists()


def test_reports_who_is_connected_and_this_user_s_other_brokers(cli, connect, home, tmp_path):
    hub = connect("ada")
    hub.open("quiet")
    assert cli("doctor")["safe_to_restart"] is True
    elsewhere = tmp_path / "elsewhere"
    try:
        other = connect(home=elsewhere).info()["pid"]
        with hub.subscribe("busy"), connect().subscribe("busy"):
            report = cli("doctor")
            text = cli.run("doctor", "--pretty").stdout
    finally:
        end_broker(elsewhere)
    assert (report["broker"]["state"], report["broker"]["pid"]) == ("running", broker_pid(home))
    assert 0 < report["broker"]["descriptors"] < report["broker"]["descriptor_limit"]
    assert report["channels_on_disk"] == ["busy", "quiet"] and report["safe_to_restart"] is False
    (roster,) = report["connected"]["channels"]
    assert (roster["subscribers"], roster["anonymous"], report["connected"]["total"]) == (
        ["ada"],
        1,
        2,
    )
    assert {"pid": other, "home": os.path.realpath(elsewhere)} in report["other_brokers"]
    assert broker_pid(home) not in [each["pid"] for each in report["other_brokers"]]
    assert "busy: ada, 1 anonymous" in text


def test_a_frozen_broker_is_named_with_its_pid(connect, home, monkeypatch):
    pid = connect().info()["pid"]
    monkeypatch.setattr(Retry, "patience", 0.2)
    os.kill(pid, signal.SIGSTOP)
    report = doctor.examine(Home(home), verify=False)
    assert (report["broker"]["state"], report["broker"]["alive"]) == ("unresponsive", True)
    assert report["safe_to_restart"] is None and report["healthy"] is False
    assert f"kill -CONT {pid}" in hints(report)


@pytest.mark.parametrize("alive", [True, False])
def test_a_denied_socket_says_nothing_of_whether_the_broker_lives(
    connect, home, monkeypatch, alive
):
    def deny(path):
        raise PermissionError(1, "Operation not permitted")

    if alive:
        connect()
    monkeypatch.setattr("hubbub.transport.unix.connect_socket", deny)
    report = doctor.examine(Home(home), verify=False)
    assert (report["broker"]["state"], report["broker"]["alive"]) == ("denied", alive)
    assert "sandbox" in hints(report) and report["healthy"] is False


def test_version_skew_is_a_hint_even_when_the_protocols_differ(connect, home, monkeypatch):
    connect()
    monkeypatch.setattr(doctor, "VERSION", "99.0")
    assert "version mismatch" in hints(doctor.examine(Home(home), verify=False))
    monkeypatch.setattr("hubbub.core.requests.PROTOCOL", 99)
    report = doctor.examine(Home(home), verify=False)
    assert report["broker"]["state"] == "incompatible" and "hubbub restart" in hints(report)


def test_verify_finds_damage_and_repairs_nothing(cli, connect, home):
    hub = connect("ada")
    for channel in ("bad", "torn", "gone"):
        hub.send(channel, "needle")
        hub.send(channel, "after")
    hub.close_channel("gone")
    clean = cli("doctor", "--verify")["verify"]
    assert clean["files"] >= 6 and clean["damaged"] == clean["unfinished"] == []
    cli("stop")
    bad = flip_byte_in(home / "channels/bad", b"needle")
    trashed = flip_byte_in(next((home / "trash").iterdir()), b"needle")
    torn = next((home / "channels/torn").glob("*.log"))
    torn.write_bytes(torn.read_bytes() + seal("cut short")[:9])
    before = contents(home)
    report = cli("doctor", "--verify")
    assert [each["path"] for each in report["verify"]["damaged"]] == [str(bad), str(trashed)]
    assert report["verify"]["unfinished"] == [{"path": str(torn), "bytes": 9}]
    assert report["healthy"] is False and contents(home) == before
    hub.pull("bad", since=0)  # now the broker meets it
    report = cli("doctor")
    assert len(report["damaged_files"]) == 1 and "failed their checksum" in hints(report)


def test_a_shared_channel_without_its_server_is_a_hint(cli, home):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = f"nats://127.0.0.1:{refusing.getsockname()[1]}"
        link = {"url": url, "stream": "team", "identity": "one"}
        session = new_session()
        run(session.call("share", {"channel": "team", "link": link}))
        session.disconnect()
        report = cli("doctor", "--verify")
        text = cli.run("doctor", "--pretty").stdout
        end_broker(home)
    assert report["shared"]["team"]["connected"] is False and report["verify"]["damaged"] == []
    assert f"'team' is not connected to {url}" in hints(report)
    assert f"team: {url}, not connected" in text


def test_a_home_of_a_newer_format_is_named(home):
    home.mkdir()
    (home / "format").write_text("99\n")
    assert "format 99" in hints(doctor.examine(Home(home), verify=False))


WELL = {
    "home": "/home",
    "version": "1",
    "broker": {"state": "running", "version": "1", "descriptors": 30, "descriptor_limit": 1024},
    "connected": {"total": 0},
    "other_brokers": [],
    "damaged_files": [],
    "disk": {"free_bytes": 1 << 40},
    "shared": {"team": {"url": "nats://example.test", "connected": True, "lag": 0}},
}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"broker": WELL["broker"] | {"descriptors": 512}}, "512 of 1,024 descriptors"),
        ({"broker": WELL["broker"] | {"fsync_error": "I/O error"}}, "fsync works: I/O error"),
        ({"disk": {"free_bytes": 20 << 20}}, "only 20 MiB"),
        ({"shared": {"team": {"url": "u", "connected": False, "error": "refused"}}}, "u (refused)"),
    ],
)
def test_each_trouble_gets_one_hint(change, words):
    assert list(advise(WELL)) == []
    (hint,) = advise(WELL | change)
    assert hint.is_problem and words in hint.text


def test_a_command_line_that_cannot_be_read_is_passed_over(home, monkeypatch):
    def refuse(process):
        raise SystemError("returned a result with an exception set")

    monkeypatch.setattr("psutil.Process.cmdline", refuse)
    assert doctor.examine(Home(home), verify=False)["other_brokers"] == []
