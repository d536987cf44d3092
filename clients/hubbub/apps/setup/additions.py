"""What `setup` adds to a runtime's files, and how each addition is made and undone. No I/O."""

from dataclasses import dataclass, field
from typing import Any, Literal

Settings = dict[str, Any]


@dataclass
class Addition:
    """A whole file, a named entry in a file of settings, or an item of a list there."""

    part: str  # what a person would call it, such as "hooks"
    file: str  # relative to the runtime's folder
    kind: Literal["file", "entry", "item"]
    keys: list[str]  # the way to the entry or the list
    value: Any
    # What the person had in its place, which removal brings back.
    previous: Any = field(default=None, compare=False)


class WrongShape(Exception):
    """A setting holds another type of value than the runtime documents."""


def is_present(addition: Addition, settings: Settings) -> bool:
    found = look_up(settings, addition.keys)
    if addition.kind == "item":
        return isinstance(found, list) and _without(addition.value, found) != found
    # The person may have added options of their own to an entry.
    return isinstance(found, dict) and found | addition.value == found


def add(addition: Addition, settings: Settings) -> list[list[str]]:
    """Return the keys of the tables and lists that had to be made."""
    holder: Any = settings
    made = []
    for depth, key in enumerate(addition.keys, 1):
        is_last = depth == len(addition.keys)
        kind = list if is_last and addition.kind == "item" else dict
        if key not in holder:
            holder[key] = kind()
            made.append(addition.keys[:depth])
        elif not isinstance(holder[key], kind):
            expected = "a list" if kind is list else "a table of settings"
            raise WrongShape(f"{'.'.join(addition.keys[:depth])} must be {expected}")
        holder = holder[key]
    if addition.kind == "item":
        holder.append(addition.value)
    else:
        if not made:
            addition.previous = {key: holder[key] for key in addition.value if key in holder}
        holder.update(addition.value)
    return made


def undo(addition: Addition, settings: Settings) -> None:
    found = look_up(settings, addition.keys)
    if addition.kind == "item" and isinstance(found, list):
        found[:] = _without(addition.value, found)
    elif addition.kind == "entry" and isinstance(found, dict):
        if addition.previous is None:
            # Options that were added since go too: a server with no command is an error.
            del look_up(settings, addition.keys[:-1])[addition.keys[-1]]
            return
        for key, value in addition.value.items():
            if found.get(key) != value:
                continue
            if key in addition.previous:
                found[key] = addition.previous[key]
            else:
                del found[key]


def prune(made: list[list[str]], settings: Settings) -> list[list[str]]:
    """Delete those of the tables and lists in `made` that are empty, and return the others."""
    for keys in sorted(made, key=len, reverse=True):
        if look_up(settings, keys) in ({}, []):
            del look_up(settings, keys[:-1])[keys[-1]]
    return [keys for keys in made if look_up(settings, keys) is not None]


def look_up(settings: Settings, keys: list[str]) -> Any:
    found: Any = settings
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _without(ours: Any, items: list[Any]) -> list[Any]:
    """The items of a list, less one that `setup` adds.

    A hook is known by its command alone, since the person may have changed its timeout, or have put
    hooks of their own into its group.
    """
    commands = [_command(hook) for hook in _hooks(ours)]
    kept = []
    for item in items:
        others = [hook for hook in _hooks(item) if _command(hook) not in commands]
        if others == _hooks(item):
            if item != ours:
                kept.append(item)
        elif others:
            kept.append(item | {"hooks": others})
    return kept


def _hooks(item: Any) -> list[Any]:
    hooks = look_up(item, ["hooks"])
    return hooks if isinstance(hooks, list) else []


def _command(hook: Any) -> Any:
    return look_up(hook, ["command"])
