"""Brings a segment's file back to its invariant: a header, then only whole batches."""

import logging

from hubbub.wire.records import FILE_HEADER, batch_head, is_batch, stated_size
from hubbub.wire.scan import scan
from hubbub_broker.files.damage import set_aside
from hubbub_broker.files.disk import Disk
from hubbub_broker.log.index import Index

logger = logging.getLogger(__name__)


def index_tail(disk: Disk, path: str, index: Index, *, may_be_torn: bool) -> bool:
    """Extend an index to the end of its file. Return False if the file needs `salvage` instead."""
    size = disk.size(path)
    if size <= index.size:
        return size == index.size
    tail = disk.read(path, index.size, size - index.size)
    found = scan(tail, path)
    if found.damage or (found.torn_bytes and not may_be_torn):
        return False
    if found.torn_bytes:
        logger.warning("%s ended in %d bytes of an unfinished write", path, found.torn_bytes)
        disk.truncate(path, size - found.torn_bytes)
    index.size += len(tail) - len(found.records) - found.torn_bytes  # the header, if it is here
    index.add(found.records)
    return True


def salvage(disk: Disk, path: str) -> Index:
    """Set aside whatever in the file is not a whole batch, and rewrite it without that."""
    data = disk.read_all(path)
    found = scan(data, path)
    torn = [(len(data) - found.torn_bytes, len(data))] if found.torn_bytes else []
    if found.damage or torn:
        set_aside(disk, path, data, found.damage + torn)
    batches = _rising_batches(found.records)
    if data != FILE_HEADER + batches:
        disk.replace(path, FILE_HEADER + batches)
    index = Index()
    index.size = len(FILE_HEADER)
    index.add(batches)
    return index


def _rising_batches(records: bytes) -> bytes:
    """Keep the batches whose ids rise. Any other record was the text of a damaged message."""
    kept = []
    position = last_id = 0
    while position < len(records):
        end = position + stated_size(records, position)
        if is_batch(records, position):
            _, first_id, count, _ = batch_head(records, position)
            if first_id > last_id:
                kept.append(records[position:end])
                last_id = first_id + count - 1
        position = end
    return b"".join(kept)
