"""What a disk would hold after power loss, going only by the fsyncs that it has seen.

An fsync of a file saves its bytes, and one of a folder saves which files its names refer to.
Neither implies the other. An *image* is a tree of dicts, with bytes for files.
"""

import os
import stat


class Platter:
    def __init__(self, root):
        # Every inode that was seen stays open, so that its number is never used again.
        self._held = {}
        self._synced = {}
        self._root = self._hold(root)

    def _hold(self, name, folder=None):
        inode = os.stat(name, dir_fd=folder).st_ino
        if inode not in self._held:
            self._held[inode] = os.open(name, os.O_RDONLY, dir_fd=folder)
        return inode

    def _present(self, descriptor):
        """A file's bytes, or a folder's inodes by name."""
        if not stat.S_ISDIR((found := os.fstat(descriptor)).st_mode):
            return os.pread(descriptor, found.st_size, 0)
        names = [each.name for each in os.scandir(descriptor) if each.is_file() or each.is_dir()]
        return {name: self._hold(name, descriptor) for name in names}

    def flush(self, descriptor):
        self._synced[os.fstat(descriptor).st_ino] = self._present(descriptor)

    def image(self, luck=None, inode=None):
        """Only what was fsynced or, given a `Random`, also any part of the rest."""
        inode = inode or self._root
        present = self._present(self._held[inode])
        synced = self._synced.get(inode, type(present)())
        if isinstance(present, bytes):
            return _partly_written(synced, present, luck) if luck else synced
        names = sorted(synced | present)
        entries = {x: (luck.choice([synced, present]) if luck else synced).get(x) for x in names}
        return {name: self.image(luck, child) for name, child in entries.items() if child}

    def close(self):
        for descriptor in self._held.values():
            os.close(descriptor)


def _partly_written(synced, present, luck):
    if not present.startswith(synced):
        return luck.choice([synced, present])
    start, end = sorted(luck.randint(len(synced), len(present)) for _ in range(2))
    with_hole = present[:start] + bytes(end - start) + present[end:]
    zero_filled = present[:start].ljust(len(present), b"\0")
    return luck.choice([synced, present, present[:start], zero_filled, with_hole])


def restore(image, path):
    path.mkdir(mode=0o700)
    for name, content in image.items():
        if isinstance(content, dict):
            restore(content, path / name)
        else:
            (path / name).write_bytes(content)
    return path
