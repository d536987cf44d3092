"""The files in which the crash harness's clients record what they send and see.

Each process has a file of JSON lines, which it writes unbuffered, so that a kill can cost only the
end of the last line. A command-line reader's file is simply its standard output.
"""

import json
import os
import re
import zlib

from tests.soak.history import Attempt, Stored

# `listen` prints text: a status line before each page, and a header before each message.
_LISTEN_STATUS = b"[wait]"
_LISTEN_ENTRY = re.compile(rb"\*\*\[#(\d+)\].*\n(?:.+\n)*\n(.+)\n")


def text_of(number, padding=0):
    return f"{number} " + "x" * padding


def digest(text):
    return zlib.crc32(text.encode())


def as_stored(message):
    number = int(message.text.partition(" ")[0])
    return Stored(message.id, message.sender, number, digest(message.text))


def new_file(folder, name):
    """Open the file for a client's next life."""
    return open(folder / f"{name}.{len(_files(folder, name)):06}", "xb", buffering=0)


def record(**entry):
    os.write(1, json.dumps(entry).encode() + b"\n")


def _files(folder, name):
    return sorted(folder.glob(f"{name}.*"))


def _entries(path, order=iter):
    data = path.read_bytes()
    if data.startswith(_LISTEN_STATUS):
        for page in order(data.split(_LISTEN_STATUS)):
            found = _LISTEN_ENTRY.findall(page)
            yield {"page": [(int(id), digest(text.decode())) for id, text in found]}
    else:
        yield from map(json.loads, order(data.split(b"\n")[:-1]))


def entries(folder, name):
    """For each life of a client, all that it recorded."""
    return [list(_entries(path)) for path in _files(folder, name)]


def attempts(folder, name, channel):
    found = []
    for path in _files(folder, name):
        for entry in _entries(path):
            if "first" in entry:
                numbers = range(entry["first"], entry["first"] + entry["count"])
                found.append(Attempt(name, channel, numbers, entry["atomic"], False))
            else:
                found[-1] = found[-1]._replace(acknowledged=True, first_id=entry["id"])
    return found


def _page(entry):
    if "page" in entry:
        return entry["page"]
    messages = entry.get("messages", [entry] if "from" in entry else [])
    return [(message["id"], digest(message["text"])) for message in messages]


def lives(folder, name):
    return (map(_page, _entries(path)) for path in _files(folder, name))


def last_id_seen(folder, name):
    for path in reversed(_files(folder, name)):
        for entry in _entries(path, reversed):
            if page := _page(entry):
                return page[-1][0]
    return 0
