"""The tests of the page share one broker and one server, whose channels each test removes.

A test that stops either of them asks for `own_server`, and gets both to itself.
"""

import pytest

import hubbub
from hubbub.apps.watch.control import ensure_server, stop_server
from hubbub.home import CONFIG_FILE, Home
from tests.support import end_broker


def end_server(home):
    """Ends the server before the broker, which an open page would start again."""
    stop_server(Home(home))
    end_broker(home)
    if (log := home / "watch" / "log").exists():
        assert "Traceback" not in log.read_text()


@pytest.fixture(scope="session")
def page_home(tmp_path_factory):
    path = tmp_path_factory.mktemp("the page")  # with a space, which a command must quote
    yield path
    end_server(path)


@pytest.fixture
def own_server():
    """Asking for this is all that counts."""


@pytest.fixture
def home(request, home, monkeypatch):
    if "own_server" in request.fixturenames:
        yield home
        end_server(home)
        return
    shared = request.getfixturevalue("page_home")
    monkeypatch.setenv("HUBBUB_HOME", str(shared))
    yield shared
    (shared / CONFIG_FILE).unlink(missing_ok=True)
    with hubbub.connect() as hub:
        for channel in hub.list():
            hub.close_channel(channel["name"], purge=True)


@pytest.fixture
def hub(connect):
    return connect("builder")


@pytest.fixture
def address(home, hub):
    return ensure_server(Home(home))
