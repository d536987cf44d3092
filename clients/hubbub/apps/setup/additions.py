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
    found = _look_up(settings, addition.keys)
    if addition.kind == "item":
        return isinstance(found, list) and _identity(addition.value) in map(_identity, found)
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
    found = _look_up(settings, addition.keys)
    if addition.kind == "item" and isinstance(found, list):
        found[:] = [item for item in found if _identity(item) != _identity(addition.value)]
    elif addition.kind == "entry" and isinstance(found, dict):
        if addition.previous is None:
            # Options that were added since go too: a server with no command is an error.
            del _look_up(settings, addition.keys[:-1])[addition.keys[-1]]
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
        if _look_up(settings, keys) in ({}, []):
            del _look_up(settings, keys[:-1])[keys[-1]]
    return [keys for keys in made if _look_up(settings, keys) is not None]


def _look_up(settings: Settings, keys: list[str]) -> Any:
    found: Any = settings
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _identity(item: Any) -> Any:
    """A group of hooks is known by its commands, so a changed timeout does not make it another."""
    hooks = item.get("hooks") if isinstance(item, dict) else None
    if isinstance(hooks, list):
        return [hook.get("command") if isinstance(hook, dict) else hook for hook in hooks]
    return item
