"""A home's `config.json`: the alias under which the human joins, and a limit on wakes."""

import contextlib
import json
import os
import stat
import tempfile
from typing import Any

from hubbub.errors import HubbubError, Refused
from hubbub.home import CONFIG_FILE, Home
from hubbub.wire.names import alias_key

DEFAULT_MAX_WAKES = 20


def saved_alias(home: Home) -> str | None:
    alias: str | None = _load(home).get("alias")
    if alias is not None:
        try:
            alias_key(alias if isinstance(alias, str) else "")
        except Refused:
            raise _bad_file(home, f"{alias!r:.80} cannot be an alias") from None
    return alias


def max_wakes(home: Home) -> int:
    """How often messages may wake an agent before a person must write to it again."""
    limit = _load(home).get("max_wakes", DEFAULT_MAX_WAKES)
    if type(limit) is not int or limit < 0:
        raise _bad_file(home, f"max_wakes must be a whole number from 0 up, not {limit!r:.80}")
    return limit


def save_alias(home: Home, alias: str) -> None:
    """Other settings in the file are kept, and a reader sees the old file or the new one."""
    alias_key(alias)
    text = json.dumps(_load(home) | {"alias": alias}, ensure_ascii=False, indent=2)
    home.create()
    replace_file(home.file(CONFIG_FILE), f"{text}\n".encode())


def replace_file(path: str, content: bytes) -> None:
    """A reader sees the old file or the new one. A file keeps its mode; a new one is private."""
    folder, name = os.path.split(path)
    descriptor, draft = tempfile.mkstemp(prefix=f"{name}.", dir=folder)
    try:
        with open(descriptor, "wb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(descriptor, stat.S_IMODE(os.stat(path).st_mode))
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def _load(home: Home) -> dict[str, Any]:
    try:
        with open(home.file(CONFIG_FILE), encoding="utf-8-sig") as file:
            settings = json.loads(file.read().strip() or "{}")
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise _bad_file(home, f"it is not JSON in UTF-8 ({error})") from None
    if not isinstance(settings, dict):
        raise _bad_file(home, "it must hold a JSON object")
    return settings


def _bad_file(home: Home, cause: str) -> HubbubError:
    return HubbubError("bad_config", f"{home.file(CONFIG_FILE)}: {cause}; correct it or remove it")
