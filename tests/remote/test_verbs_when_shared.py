"""The library's tests of queues, locks, state, limits and streams, with every channel shared."""

import contextlib
import importlib
import inspect

import pytest

from hubbub.home import SHARED_PATTERNS_FILE
from hubbub_broker.files import record_file
from tests.clients.verbs.test_job_endings import ada, boss, pool  # noqa: F401
from tests.clients.verbs.test_serve_streams import serve  # noqa: F401
from tests.harness import channel, join, python  # noqa: F401
from tests.remote.cluster import Cluster, port_chooser
from tests.support import end_broker

MODULES = "queues job_endings patient_queues locks state shared_limits streams serve_streams"
# These are left out, each by a part of its name.
LEFT_OUT = {
    "they close, reset, archive or import, which a shared channel refuses": """
        its_channel_or_client_is_closed  a_reset_empties  a_snapshot_keeps  learns_of_each_loss
        in_use_is_not_wiped  closes_a_channel_with_a_lock  closing_the_channel  told_of_a_refusal
    """,
    "a shared channel claims no job ahead": """
        claimed_ahead  claim_that_goes_with_it  does_not_wait_for_strands  one_request_a_job
    """,
    "a message must fit NATS's max_payload": "slow_follower_of_a_pattern  the_size_of_a_message",
    "a member of a pattern is made by any request that its stream must order": "create_nothing",
    "broker.toml has no say in a shared channel": "retention_removes",
    "they run many programs or a proxy, and test those": """
        the_command  lost_request_or_reply  eight_processes
    """,
}


@contextlib.contextmanager
def sharing_everything(home, folder):
    nats = Cluster(folder, port_chooser(), 1)
    home.mkdir(mode=0o700, exist_ok=True)
    link = {"url": nats.url, "stream": "", "identity": ""}
    (home / SHARED_PATTERNS_FILE).write_bytes(record_file.encode({"*": link}))
    try:
        nats.start()
        yield home
    finally:
        end_broker(home)
        nats.kill()


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    with sharing_everything(folder / "home", folder) as home:
        yield home


@pytest.fixture(autouse=True)
def own_home(request, home, tmp_path):
    is_used = "shared_home" not in request.fixturenames
    with sharing_everything(home, tmp_path) if is_used else contextlib.nullcontext():
        yield


# The broker is what differs, so one front over one transport is enough.
@pytest.fixture
def transport():
    return "local"


@pytest.fixture
def front(connect):
    return connect


@pytest.fixture
def agent(join):  # noqa: F811
    return join


@pytest.fixture
def hub(connect):
    return connect("ada")


def _tests():
    left_out = " ".join(LEFT_OUT.values()).split()
    for name in MODULES.split():
        module = importlib.import_module(f"tests.clients.verbs.test_{name}")
        for title, test in inspect.getmembers(module, inspect.isfunction):
            if title.startswith("test_") and not any(part in title for part in left_out):
                yield f"test_{name}_{title.removeprefix('test_')}", test


globals().update(_tests())
