"""Help for the tests of programs that use Hubbub."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hubbub.home import Home
from hubbub.verbs.stopping import stop_broker

__all__ = ["broker"]


@contextlib.contextmanager
def broker() -> Iterator[Path]:
    """Give a temporary home. When the block ends, stop its broker and delete it.

    The broker starts on first use, so a `broker.toml` written before that applies. Within the block
    the home is HUBBUB_HOME, and HUBBUB_URL is unset. So a plain `connect`, and any command that the
    test runs, use it in place of the user's own.
    """
    with contextlib.ExitStack() as cleanup:
        home = Home(tempfile.mkdtemp(prefix="hubbub-"))
        cleanup.callback(_delete, home)
        for name in ("HUBBUB_HOME", "HUBBUB_URL"):
            cleanup.callback(_restore, name, os.environ.pop(name, None))
        os.environ["HUBBUB_HOME"] = home.path
        cleanup.callback(_stop_for_good, home)
        yield Path(home.path)


def _restore(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _stop_for_good(home: Home) -> None:
    # If the test has killed the broker, this file keeps a listener from starting another.
    Path(home.stopped_file).touch()
    stop_broker(home)


def _delete(home: Home) -> None:
    # A listener would take a home that has lost only some files for one whose broker has crashed.
    with contextlib.suppress(FileNotFoundError):
        os.rename(home.path, aside := f"{home.path}.deleted")
        shutil.rmtree(aside)
