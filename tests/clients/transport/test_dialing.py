import pytest

import hubbub
from tests.harness import fails, in_thread
from tests.support import broker_pid, end_broker


def test_without_autostart_a_missing_broker_is_unavailable(transport, home):
    with fails("unavailable", "not running", hubbub.Unavailable):
        hubbub.connect(autostart=False)
    assert not home.exists()


def test_clients_that_start_at_once_get_one_broker(connect, home):
    results = [in_thread(lambda: connect().info()["pid"]) for _ in range(8)]
    assert {result() for result in results} == {broker_pid(home)}


def test_a_home_may_be_too_deep_for_a_socket_s_path(connect, tmp_path):
    deep = tmp_path / ("a long name, with spaces and é " * 4)
    try:
        hub = connect("ada", home=deep)
        assert hub.send("talk", "x").id == 1
        assert hub.info()["data_dir"] == str(deep.resolve())
    finally:
        end_broker(deep)


def test_a_broker_that_cannot_start_says_why(configure):
    configure('fsync = "sometimes"')
    with fails("cannot_start", "broker.toml: fsync", hubbub.Unavailable):
        hubbub.connect()


def test_a_home_that_is_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    with fails("unavailable", "file: Not a directory", hubbub.Unavailable):
        hubbub.connect(home=tmp_path / "file")


@pytest.mark.parametrize("alias", ["", " ", "a\tb", 5])
def test_a_bad_alias_starts_no_broker(home, alias):
    with fails("bad_name"):
        hubbub.connect(alias)
    assert not home.exists()


def test_an_unknown_transport_is_named(monkeypatch):
    monkeypatch.setenv("HUBBUB_TRANSPORT", "pigeon")
    with fails("bad_request", "'pigeon'"):
        hubbub.connect()
