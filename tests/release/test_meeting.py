"""The released code, taken from the repository's history, meets the present code."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import hubbub
from tests.harness import fails, output_of
from tests.support import DEADLINE, broker_pid, kill_broker, until

ROOT = Path(__file__).parents[2]
RELEASE, COMMIT = "0.1.0", "d96f7f6"
PACKAGES = ("clients/hubbub", "broker/hubbub_broker")

# It uses only what the release has, and must behave the same whichever side is the older.
TOUR = """
import hubbub

with hubbub.connect("ada") as ada, hubbub.connect("bob") as bob:
    with bob.subscribe("talk") as live:
        assert ada.send("talk", "hello @bob", data={"raw": b"1"}, key="k").recipients == 1
        assert ada.send("talk", "hello @bob", data={"raw": b"1"}, key="k").id == 1
        message = live.recv(30)
        assert (message.mentions, message.data) == (["bob"], {"raw": b"1"})
        ada.publish("talk", "two")
        ada.flush()
        assert next(live).text == "two"
    assert [each.id for each in bob.wait("talk").messages] == [1, 2]
    assert bob.wait("talk", timeout=0.01).timed_out
    bob.commit()
    assert [each.id for each in ada.grep("talk", "two")] == [2]
    assert "hello" in ada.context("talk").text

    try:
        ada.ask("talk", "why?", to="bob", timeout=0)
    except hubbub.Timeout as timeout:
        bob.send("talk", "because", in_reply_to=timeout.id)
        assert ada.ask("talk", resume=timeout.id).text == "because"

    ada.send_many("jobs", ["a", "b", "c"])
    bob.claim("jobs", group="g").nack()
    for job in bob.work("jobs", group="g", timeout=0):
        job.extend()
        job.ack()
    assert ada.jobs("jobs", group="g")["counts"]["done"] == 3
    assert [each["name"] for each in ada.list()] == ["jobs", "talk"]
    assert ada.who("jobs")["channel"] == "jobs" and ada.stats()["messages"] == 7
    print(hubbub.__version__, ada.info()["version"])
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder that holds the release's two packages."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "-C", ROOT, "archive", COMMIT, *PACKAGES]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if not archive or archive.returncode:
        pytest.skip(f"this copy has no git history with commit {COMMIT}")
    unpack = ["tar", "-xf", "-", "--strip-components=1", "-C", folder]
    subprocess.run(unpack, input=archive.stdout, check=True)
    return folder


@pytest.fixture
def site(release, tmp_path, monkeypatch):
    """Installs the release for the processes that the test starts, and returns where."""
    folder = shutil.copytree(release, tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder


def upgrade(site):
    """Replace the files under the processes that are running, as pip does."""
    for package in map(ROOT.joinpath, PACKAGES):
        shutil.rmtree(site / package.name)
        shutil.copytree(package, site / package.name)


def test_a_released_client_works_with_this_broker(connect, release, python, monkeypatch):
    connect()
    monkeypatch.setenv("PYTHONPATH", str(release))
    assert output_of(python(TOUR)).split() == [RELEASE, hubbub.__version__]


def test_this_client_works_with_a_released_broker(site, connect, python, cli, monkeypatch):
    ada = connect("ada")
    monkeypatch.delenv("PYTHONPATH")
    output, complaint = python(TOUR).communicate(timeout=DEADLINE)
    assert output.split() == [hubbub.__version__, RELEASE], complaint
    assert "older than this client" in complaint

    for new_feature in (
        lambda: ada.put("talk", "key", 1),
        lambda: ada.lock("talk", "file"),
        lambda: ada.pull("run.*"),
        lambda: ada.send("jobs", "later", delay=1),
        lambda: ada.claim("jobs", group="g", backoff=1),
        ada.unread,
    ):
        with fails("unsupported", "hubbub restart"):
            new_feature()
    assert f"the broker is {RELEASE}" in cli.run("doctor").stdout


@pytest.mark.parametrize("ending", ["restart", "crash"])
def test_an_upgrade_in_place_under_a_blocked_wait(ending, site, home, connect, cli, python):
    ada = connect("ada")
    assert ada.info()["version"] == RELEASE
    ada.send("talk", "before")
    assert len(cli("pull", "talk", "--as", "bob")["messages"]) == 1
    waiting = cli.start("wait", "talk", "--as", "bob", "--timeout", DEADLINE)
    answering = python(
        "import hubbub\n"
        "with hubbub.connect('cy') as cy:\n"
        "    [message] = cy.wait('other', timeout=None).messages\n"
        "    print(hubbub.__version__, cy.send('other', f'@{message.sender} yes').id)\n"
    )
    until(lambda: len(ada.who()["channels"]) == 2)

    upgrade(site)
    if ending == "restart":
        cli("restart")
    else:
        ada.close()
        kill_broker(home)
        until(lambda: waiting.poll() is not None or broker_pid(home))  # the waiters start it
        ada = connect("ada")
    assert ada.info()["version"] == hubbub.__version__

    ada.send("talk", "after")
    ada.send("other", "still there?")
    output, complaint = waiting.communicate(timeout=DEADLINE)
    assert waiting.returncode == 0, complaint
    assert [each["text"] for each in json.loads(output)["messages"]] == ["after"]
    assert output_of(answering).split() == [RELEASE, "2"]
    assert ada.read("other", 2).mentions == ["ada"]
