"""Shortening a text by taking out its middle."""


def size(text: str) -> int:
    return len(text.encode())


def clip(text: str, max_bytes: int, mark: str) -> str:
    """Return the text if it fits, else its start and end around `mark`, which must itself fit."""
    data = text.encode()
    if len(data) <= max_bytes:
        return text
    room = max_bytes - size(mark)
    start, end = data[: room - room // 2], data[len(data) - room // 2 :]
    # Only a character that the cut went through can be invalid.
    return start.decode(errors="ignore") + mark + end.decode(errors="ignore")


def cut_mark(channel: str, id: int) -> str:
    return f" [… cut; `hubbub read {channel} {id}` has it all …] "
