"""Queues, locks, streams and snapshots between real brokers, by way of real NATS servers."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from msgpack import packb

from hubbub.apps.nats_link.connection import NATS_ERRORS
from tests.harness import fails, in_thread, python, texts  # noqa: F401
from tests.programs import require
from tests.remote.wires import Wires
from tests.support import DEADLINE, HUBBUB, end_broker, kill_broker, until

LARGE = "x" * 60_000


@pytest.fixture
def pair(start_nats, share, home, other_home, connect):
    """Two machines that share every channel under `fleet.`, and their server."""
    nats = start_nats()
    for each in (home, other_home):
        share(each, nats.url, channel="fleet.*")
    return connect("ada"), connect("bob", home=other_home), nats


@pytest.fixture
def new_home(tmp_path):
    yield tmp_path / "new"
    end_broker(tmp_path / "new")


def test_a_swarm_works_across_two_machines(pair):
    ada, bob, _ = pair
    assert "no subscribers" in ada.send("fleet.talk", "anyone?").warning
    assert texts(bob.wait("fleet.*", since=0, timeout=DEADLINE)) == ["anyone?"]
    with bob.subscribe("fleet.talk"):
        until(lambda: ada.who("fleet.talk")["subscribers"] == ["bob"])
        receipt = ada.send("fleet.talk", "there you are", to="bob")
        assert (receipt.recipients, receipt.warning) == (1, None)
    until(lambda: ada.who("fleet.talk")["count"] == 0)

    claim = in_thread(bob.claim, ["local", "fleet.jobs"], group="g")
    until(lambda: ada.who("fleet.jobs").get("workers") == ["bob"])
    answer = in_thread(ada.ask, "fleet.jobs", "first", timeout=DEADLINE)
    with claim().stream() as out:
        pieces = ada.follow("fleet.jobs")
        out.write("do")
        assert pieces.recv(DEADLINE).text == "do"
        out.write("ne")
    assert answer().text == "done"

    root = ada.send("fleet.jobs", "root").id
    child = ada.send("fleet.jobs", "child", parent=ada.read("fleet.jobs", root)).id
    held = [bob.claim("fleet.jobs", group="g") for _ in (root, child)]
    ada.cancel("fleet.jobs", root, tree=True)
    until(lambda: all(job.lost for job in held))


def test_a_stream_is_stopped_from_afar_and_kept_when_its_machine_is_lost(pair, other_home, python):  # noqa: F811
    ada, bob, _ = pair
    ada.open("fleet.talk")
    pieces = ada.follow("fleet.talk")
    with fails("aborted", "stopped"), bob.stream("fleet.talk") as out:
        out.write("on and on")
        ada.stop_stream("fleet.talk", pieces.recv(DEADLINE).stream)
    assert pieces.recv(DEADLINE).aborted == "stopped"
    program = """if True:
        import hubbub, sys
        with hubbub.connect("bob", home=sys.argv[1]).stream("fleet.talk") as out:
            out.write("last words")
            input()"""
    producer = python(program, other_home)
    assert pieces.recv(DEADLINE).text == "last words"
    producer.send_signal(signal.SIGSTOP)
    bob.close()
    kill_broker(other_home)
    assert pieces.recv(DEADLINE).aborted == "died"
    assert texts(ada.pull("fleet.talk", since=0)) == ["on and on", "last words"]


def test_machines_join_and_return_by_a_snapshot(pair, share, connect, other_home, new_home):
    ada, bob, nats = pair
    name, stream = "fleet.jobs", "HUBBUB_fleet~jobs"
    bob.send(name, "seen before leaving")
    bob.close()
    kill_broker(other_home)
    ada.send_many(name, ["done", "waiting"])
    held, lock = ada.claim(name, group="g", lease=600), ada.lock(name, "a")
    ada.claim(name, group="g").finish("its answer")
    for _ in range(2):  # the second snapshot builds on the first
        first = nats.stream_info(stream).state.first_seq
        for _ in range(20):
            ada.put(name, "large", LARGE)
        ada.send(name, "a note", about=1)
        until(lambda first=first: nats.stream_info(stream).state.first_seq > first)
    assert nats.stream_info(stream).state.bytes < 1_000_000

    share(new_home, nats.url, channel=name)
    for hub in connect("bob", home=other_home), connect("eve", home=new_home):
        assert hub.get(name, "large") == ada.get(name, "large")
        assert hub.pull(name, since=0).messages == ada.pull(name, since=0).messages
        assert [each["token"] for each in hub.locks(name)] == [lock.token]
    assert hub.ack(name, held.token, group="g") == {"id": 1}
    assert hub.claim(name, group="g").message.text == "waiting"


def test_retention_frees_every_copy_and_nats(pair, share, connect, other_home, new_home):
    ada, _, nats = pair
    name = "fleet.log"
    assert ada.claim(name, group="g", timeout=0) is None
    ada.open(name, retain_bytes=300_000)
    for _ in range(60):
        ada.send(name, LARGE)

    def stored_in_nats():
        streams = nats.jetstream(lambda jetstream: jetstream.streams_info())
        return sum(each.state.bytes for each in streams)

    def stored_at(home):
        with contextlib.suppress(FileNotFoundError):
            return sum(path.stat().st_size for path in (home / "channels" / name).glob("*.log"))
        return 0

    until(lambda: stored_in_nats() < 1_000_000 and 0 < stored_at(other_home) < 1_000_000)
    share(new_home, nats.url, channel=name)
    eve = connect("eve", home=new_home)
    counts, page = eve.jobs(name, group="g")["counts"], eve.pull(name, since=0)
    assert counts["expired"] + counts["waiting"] == 60 and counts["waiting"]
    assert [gap.reason for gap in page.gaps] == ["retention"] and page.messages[-1].id == 60


def test_a_machine_that_is_cut_off_grants_nothing_and_catches_up(
    start_nats, share, home, other_home, connect, free_ports
):
    nats, [port] = start_nats(), free_ports(1)
    with contextlib.closing(Wires()) as wires:
        wires.add(port, nats.port, {"bob"})
        share(home, nats.url)
        share(other_home, f"nats://127.0.0.1:{port}")
        ada, bob = connect("ada"), connect("bob", home=other_home)
        lock = bob.lock("fleet", "a", lease=2)
        wires.cut_off.add("bob")
        ada.send("fleet", "a job")
        with ada.lock("fleet", "a", timeout=DEADLINE):
            assert lock.lost
        until(lambda: not bob.list()[0]["shared"]["connected"])
        claim = in_thread(bob.claim, "fleet", group="g")
        for attempt in (
            lambda: bob.get("fleet", "n"),
            lambda: bob.lock("fleet", "b"),
            lambda: bob.claim("fleet", group="g", timeout=0),
        ):
            with fails("link_down"):
                attempt()
        wires.cut_off.clear()
        assert claim().message.text == "a job"


def test_what_is_made_while_a_server_is_away_gets_its_replicas_later(
    start_nats, share, home, connect
):
    nats, ada, stream = start_nats(3), connect("ada"), "HUBBUB_fleet~early"

    def replicas(prefix):
        with contextlib.suppress(*NATS_ERRORS):
            streams = nats.jetstream(lambda jetstream: jetstream.streams_info())
            return [x.config.num_replicas for x in streams if x.config.name.startswith(prefix)]

    def take_a_snapshot():
        first = nats.stream_info(stream).state.first_seq
        for _ in range(20):
            ada.put("fleet.early", "large", LARGE)
        until(lambda: nats.stream_info(stream).state.first_seq > first)

    share(home, nats.url, channel="fleet.*")
    ada.send("fleet.early", "made with three servers")
    until(lambda: replicas(stream) == [3])
    nats.stop(away := nats.follower(stream))
    ada.send("fleet.late", "made with two")
    take_a_snapshot()
    assert nats.stream_info("HUBBUB_fleet~late").config.num_replicas == 2
    nats.start(away)
    until(lambda: replicas("HUBBUB_") == [3, 3])
    take_a_snapshot()
    assert replicas("OBJ_") == [3]


def test_the_recipe_from_one_machine_to_three(tmp_path, free_ports):
    page = (Path(__file__).parents[2] / "docs" / "remote.md").read_text()
    section = page.partition("### From one machine to three")[2].partition("\n### ")[0]
    serve_nats, share, work, ask = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    look = "hubbub pull swarm.jobs --since 0"
    machines = ("n1", "n2", "n3")
    ports = {f"{name}:{port}": free_ports(1)[0] for name in machines for port in (4222, 6222)}
    path = os.pathsep.join([os.path.dirname(x) for x in (HUBBUB, require("nats-server"))])

    with contextlib.ExitStack() as stack:

        def start(machine, text, program="sh"):
            text = text.replace("$ME", machine)
            text = re.sub(r"n\d:\d{4}", lambda found: f"127.0.0.1:{ports[found[0]]}", text)
            (folder := tmp_path / machine).mkdir(exist_ok=True)
            variables = {"HUBBUB_HOME": str(folder / "home"), "PATH": f"{path}:{os.defpath}"}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
            options = {"cwd": folder, "env": os.environ | variables, **pipes}
            process = stack.enter_context(subprocess.Popen([program, "-c", text], **options))
            stack.callback(process.kill)
            return process

        for machine in machines:
            stack.callback(end_broker, tmp_path / machine / "home")
        servers = [start(machine, serve_nats) for machine in machines]
        for machine in machines:
            until(lambda machine=machine: json.load(start(machine, share).stdout)["ok"])
        workers = [start(machine, work, sys.executable) for machine in machines]
        assert "HELLO" in start("n1", ask).stdout.read()
        for machine in machines:
            until(lambda machine=machine: "HELLO" in start(machine, look).stdout.read())
        # A server that has only just started may get its replica late, as the page says.
        until(lambda: len([*tmp_path.glob("n?/nats-data/**/HUBBUB_swarm~jobs/meta.inf")]) == 3, 60)
        for process in servers[0], workers[0]:
            process.kill()
        end_broker(tmp_path / "n1" / "home")
        assert "HELLO" in start("n2", ask).stdout.read()


def test_a_stream_that_the_last_release_made_goes_on(start_nats, cli, connect):
    nats = start_nats()

    async def as_the_release_did(jetstream):
        await jetstream.add_stream(
            name="HUBBUB_fleet",
            description="Hubbub channel 0123456789abcdef",
            subjects=["hubbub.fleet"],
            discard="new",
            deny_delete=True,
            deny_purge=True,
            duplicate_window=3600,
        )
        await jetstream.publish("hubbub.fleet", packb((1, "ada", "k", 0, ["old job"], None)))

    nats.jetstream(as_the_release_did)
    assert "warning" not in cli("share", "fleet", "--nats", nats.url)
    ada = connect("ada")
    assert ada.send("fleet", "old job", key="k").id == 1
    assert ada.claim("fleet", group="g").finish("new answer") == {"id": 1, "reply": 2}
