"""The files that `setup` edits. Each is read once, changed in memory, and then replaced whole."""

import codecs
import os
import stat
from pathlib import Path
from typing import Any

from hubbub.apps.setup.json_edits import JsonDocument, Keys
from hubbub.apps.setup.toml_edits import TomlDocument
from hubbub.config import replace_file
from hubbub.errors import HubbubError

Document = JsonDocument | TomlDocument


class File:
    """`text` is None for a file that does not exist, or that is to be deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._bytes = self._read()
        self._encoding = "utf-8-sig" if (self._bytes or b"")[:3] == codecs.BOM_UTF8 else "utf-8"
        try:
            self.old_text = None if self._bytes is None else self._bytes.decode(self._encoding)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise self.refusal(f"line {line} is not UTF-8 text") from None
        self.text = self.old_text

    def _read(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None

    def refusal(self, cause: str) -> HubbubError:
        return HubbubError("bad_config", f"{self.path}: {cause}. Nothing was changed")

    def is_changed(self) -> bool:
        return self.text != self.old_text

    def settings(self) -> dict[str, Any]:
        settings = self._document().data()
        if not isinstance(settings, dict):
            raise self.refusal("it must hold an object")
        return settings

    def lacks_braces(self) -> bool:
        """Whether this is a JSON file with nothing in it, or only comments."""
        document = self._document()
        return isinstance(document, JsonDocument) and document.text() != self.text

    def change_settings(self, settings: dict[str, Any]) -> None:
        """Make the text say `settings`, editing only the entries that differ."""
        document = self._document()
        _edit(document, (), document.data(), settings)
        self.text = document.text()
        try:
            is_faithful = self.settings() == settings
        except HubbubError:
            is_faithful = False
        if not is_faithful:
            raise self.refusal("its layout cannot be edited without changing other settings")

    def _document(self) -> Document:
        kind = TomlDocument if self.path.suffix == ".toml" else JsonDocument
        try:
            return kind(self.text or "")
        except ValueError as error:
            raise self.refusal(f"cannot parse it: {error}") from None

    def check_writable(self) -> None:
        """Replacing a file needs only its folder, but a read-only file was made so on purpose."""
        target = self.path.resolve()
        if target.exists() and not target.stat().st_mode & stat.S_IWUSR:
            raise self.refusal("it is read-only")
        folder = next(each for each in target.parents if each.exists())
        if not os.access(folder, os.W_OK):
            raise self.refusal(f"this shell may not write to {folder}")
        if self._read() != self._bytes:
            raise self.refusal("another program has just written to it, so try again")

    def save(self) -> None:
        # A link into a folder of dotfiles stays a link.
        target = self.path.resolve()
        if self.text is None:
            target.unlink(missing_ok=True)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            replace_file(str(target), self.text.encode(self._encoding))


def _edit(document: Document, keys: Keys, old: Any, new: Any) -> None:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in new.items():
            if key in old:
                _edit(document, (*keys, key), old[key], value)
            else:
                document.put((*keys, key), value)
        for key in [key for key in old if key not in new]:
            document.delete((*keys, key))
    elif isinstance(old, list) and isinstance(new, list):
        _edit_list(document, keys, old, new)
    else:
        document.put(keys, new)


def _edit_list(document: Document, keys: Keys, old: list[Any], new: list[Any]) -> None:
    if len(old) == len(new):
        changed = [index for index, item in enumerate(old) if item != new[index]]
        if len(changed) == 1 and isinstance(old[index := changed[0]], dict):
            _edit(document, (*keys, index), old[index], new[index])
            return
    # The items that `new` begins with stay in place. The rest of `new` is appended.
    kept = 0
    for item in old:
        if new[kept : kept + 1] == [item]:
            kept += 1
        else:
            document.delete((*keys, kept))
    for index in range(kept, len(new)):
        document.put((*keys, index), new[index])
