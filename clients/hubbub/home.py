"""Where things are in a home folder, and the lock that gives a home one broker.

Paths are strings: importing `pathlib` would cost every `hubbub send` several milliseconds.
"""

import errno
import fcntl
import os
import stat

from hubbub.errors import Unavailable

# The names of the three libzmq sockets, and of the direct one, which plays all three roles.
ROLES = ("verbs", "publish", "subscribe")
DIRECT = "direct"
_MAX_SOCKET_PATH_BYTES = 103  # macOS's limit; Linux allows 107


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("HUBBUB_HOME") or "~/.hubbub"
        self.path = os.path.realpath(os.path.expanduser(chosen))
        self.lock_file = self.file("lock")
        # Present from a deliberate stop until the next start. Listeners do not undo such a stop.
        self.stopped_file = self.file("stopped")

    def file(self, *names: str) -> str:
        return os.path.join(self.path, *names)

    def create(self) -> None:
        os.makedirs(self.path, mode=0o700, exist_ok=True)

    def socket_folder(self) -> str:
        inside = self.file("run")
        if len(os.fsencode(os.path.join(inside, "subscribe"))) <= _MAX_SOCKET_PATH_BYTES:
            return inside
        # Not TMPDIR: shells differ in it, and all of them must find the same broker.
        shared = f"/tmp/hubbub-{os.getuid()}"
        _check_ours(shared)
        identity = os.stat(self.path)
        return f"{shared}/{identity.st_dev:x}-{identity.st_ino:x}"

    def socket(self, role: str) -> str:
        return os.path.join(self.socket_folder(), role)

    def try_lock(self) -> int | None:
        """Return a descriptor that holds the home's lock until closed, or None if it is held."""
        descriptor = os.open(self.lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def is_locked(self) -> bool:
        """Whether a broker runs here, or is starting. Writes nothing."""
        try:
            with open(self.lock_file, "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False


def _check_ours(folder: str) -> None:
    try:
        found = os.lstat(folder)
    except FileNotFoundError:
        return
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise Unavailable(
            "unsafe_folder",
            f"{folder} is not a private folder of this user; remove it, or use a shorter "
            "HUBBUB_HOME so that the sockets fit inside it",
        )


def access_error(error: OSError, action: str) -> Unavailable:
    """Explain a failure to use a home or its sockets. A denial says nothing about the broker."""
    if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
        return Unavailable("unavailable", f"cannot {action}: {error.strerror}")
    return Unavailable(
        "denied",
        f"not allowed to {action}: {error.strerror}. If this shell is sandboxed, use the MCP "
        "server (`hubbub mcp`), or allow Unix sockets and writes to the home in the runtime's "
        "sandbox settings (Claude Code: sandbox.network.allowAllUnixSockets and "
        "sandbox.filesystem.allowWrite; Codex: network_access and writable_roots in "
        "[sandbox_workspace_write])",
    )
