"""Finds the outside programs that some tests run."""

import os
import shutil
from typing import NoReturn

import pytest


def require(name: str) -> str:
    """Return the path of a program, or skip the test if it is not installed.

    In CI a missing program fails the test instead, so that a broken set-up cannot pass as green.
    """
    # Debian puts nats-server in /usr/sbin, which is not on an ordinary user's PATH.
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if path is None:
        lacking(f"{name} is not installed")
    return path


def lacking(reason: str) -> NoReturn:
    """Skip the test for want of something that CI installs, and fail it there."""
    if "CI" in os.environ:
        pytest.fail(reason)
    pytest.skip(reason)
