"""What macOS and its sandboxes may deny a broker. The denials are simulated."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest

from hubbub_broker.channels import ids
from hubbub_broker.files.disk import Disk

read_boot_id = ids.boot_id


def test_without_a_boot_id_sends_work_and_no_id_is_reused(rig, home, monkeypatch, request):
    def deny(command, **_):
        raise subprocess.CalledProcessError(1, command)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(subprocess, "check_output", deny)
    monkeypatch.setattr(ids, "boot_id", read_boot_id)
    request.addfinalizer(read_boot_id.cache_clear)
    read_boot_id.cache_clear()
    assert rig.start(home).send("a", "one") == 1
    rig.stop()
    read_boot_id.cache_clear()
    assert rig.restart().send("a", "two") == 2
    read_boot_id.cache_clear()
    assert rig.restart().send("a", "after a kill") > 3


@pytest.mark.parametrize("number", [errno.ENOTSUP, errno.EIO])
def test_fsync_stands_in_for_a_full_one_that_is_unsupported_but_not_failed(monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    synced = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    monkeypatch.setattr(os, "fsync", synced.append)
    if number == errno.EIO:
        with pytest.raises(OSError, match="Input/output"):
            Disk().flush(99)
    else:
        Disk().flush(99)
    assert synced == ([] if number == errno.EIO else [99])
