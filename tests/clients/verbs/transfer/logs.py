"""Builders of files to import."""

import json


def record(id, text=None, **fields):
    text = f"message {id}" if text is None else text
    known = {
        "id": id,
        "channel": "notes",
        "from": "ada",
        "text": text,
        "ts": 1_700_000_000_000 + id,
    }
    return known | {"kind": "message"} | fields


def lines(records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records)


def write_log(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(lines(records), encoding="utf-8")
    return path


def parse(text):
    return [json.loads(line) for line in text.split("\n") if line]


def flip_byte_in(folder, needle):
    """Damage the stored message that holds `needle`, and return its segment."""
    segment = next(path for path in folder.glob("*.log") if needle in path.read_bytes())
    segment.write_bytes(segment.read_bytes().replace(needle, b"#" + needle[1:]))
    return segment
