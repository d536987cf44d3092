"""`import_log`. The work is in `importer`, whose imports are too slow to load with every client."""

import os
from typing import Any

from hubbub.core.arguments import file_path
from hubbub.core.session import Session
from hubbub.steps import Steps


def import_log(
    session: Session, path: str | os.PathLike[str], *, into: str | None = None
) -> Steps[dict[str, Any]]:
    """Store the messages of a JSON Lines file, a snapshot or a Grapevine home, with their own ids.

    `into` sends a file or a snapshot to a channel other than the one that it names. Nothing is
    stored if a record is bad (`bad_record`) or its id has named another message (`id_used`).
    Records that are there already are skipped, so an interrupted import can be run again.

    Returns `imported` and `skipped`, the same for each of `channels`, and perhaps the `alias` that
    was saved and a `warning`.
    """
    from hubbub.verbs.transfer.importer import run_import

    return run_import(session, file_path("path", path), into, lambda stage, done, total: None)
