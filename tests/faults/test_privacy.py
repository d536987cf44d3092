"""Private by default: files and sockets are the user's alone, and nothing listens on a network."""

import os
import stat
from pathlib import Path

import psutil
import pytest

import hubbub
from hubbub.home import DIRECT, ROLES, Home, _check_ours
from tests.support import end_broker


def open_to_others(folder):
    modes = {path: path.lstat().st_mode for path in [folder, *folder.rglob("*")]}
    return {str(path): stat.filemode(mode) for path, mode in modes.items() if mode & 0o077}


def test_nothing_in_a_home_is_open_to_others_whatever_the_umask(home, cli):
    for arguments in (
        ["alias", "ada"],
        ["send", "kept", "x" * 70_000, "--as", "ada"],  # enough for an index and a checkpoint
        ["pull", "kept", "--as", "bob"],
        ["open", "gone", "--topic", "soon"],
        ["close", "gone"],
    ):
        cli(*arguments, umask=0)
    assert all((home / "run" / role).is_socket() for role in (DIRECT, *ROLES))
    assert open_to_others(home) == {}
    cli("stop", umask=0)
    assert open_to_others(home) == {}


def test_a_home_that_others_may_enter_holds_nothing_that_they_may_use(home, cli):
    (home / "run").mkdir(parents=True)
    for folder in (home, home / "run"):
        folder.chmod(0o755)
    cli("send", "c", "secret", "--as", "ada", umask=0)
    assert open_to_others(home).keys() == {str(home)}


def test_sockets_outside_a_long_home_are_private(tmp_path, cli):
    home = tmp_path / ("long" * 30)
    try:
        cli("start", env={"HUBBUB_HOME": str(home)}, umask=0)
        folder = Path(Home(home).socket_folder())
        assert not folder.is_relative_to(home) and (folder / "verbs").is_socket()
        assert open_to_others(folder) == {}
        assert not folder.parent.stat().st_mode & 0o077
        cli("stop", env={"HUBBUB_HOME": str(home)})
        assert not folder.exists()
    finally:
        end_broker(home)


@pytest.mark.parametrize("fault", ["mode", "owner", "link"])
def test_a_socket_folder_that_is_not_the_users_own_is_refused(tmp_path, monkeypatch, fault):
    folder = tmp_path / "sockets"
    folder.mkdir(mode=0o700)
    _check_ours(folder)
    if fault == "mode":
        folder.chmod(0o750)
    elif fault == "owner":
        monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    else:
        folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    with pytest.raises(hubbub.Unavailable, match="not a private folder"):
        _check_ours(folder)


def test_the_broker_has_no_network_socket(connect):
    hub = connect("ada")
    with hub.subscribe("c"):
        hub.publish("c", "so that all three sockets are in use")
        hub.flush()
        broker = psutil.Process(hub.info()["pid"])
        assert broker.net_connections("inet") == []
        assert len(broker.net_connections("unix")) >= len(ROLES)
        assert broker.children() == []
