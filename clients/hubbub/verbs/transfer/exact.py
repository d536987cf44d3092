"""Carries through JSON the values that it lacks: bytes, NaN and the infinities.

An exported message shows them as every other output does, as base64 text and as null. One more
field, which has the shape of the message, names the type at each such place:

    "data": {"raw": "/wA=", "loss": [0.5, null]},
    "hubbub_types": {"data": {"raw": "bytes", "loss": {"1": "nan"}}}
"""

import math
from base64 import b64decode
from typing import Any

TYPES_FIELD = "hubbub_types"
_FLOATS = ("nan", "inf", "-inf")


def types_in(value: Any) -> Any:
    """What `restore` needs to know of a value. It is empty if JSON holds the value exactly."""
    if isinstance(value, bytes):
        return "bytes"
    if isinstance(value, float):
        return None if math.isfinite(value) else str(value)
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {str(place): found for place, item in items if (found := types_in(item))}
    return None


def restore(value: Any, types: Any, where: str = "") -> Any:
    """Return the value as it was before the export. Raises ValueError if `types` does not fit."""
    try:
        if types == "bytes" and isinstance(value, str):
            return b64decode(value, validate=True)
    except ValueError:
        raise ValueError(f"{where} is not base64, though {TYPES_FIELD} says it is bytes") from None
    if types in _FLOATS and value is None:
        return float(types)
    if isinstance(types, dict) and isinstance(value, dict | list):
        places = value if isinstance(value, dict) else {str(n): x for n, x in enumerate(value)}
        if types.keys() <= places.keys():
            for place, inner in types.items():
                places[place] = restore(places[place], inner, f"{where}.{place}".lstrip("."))
            return places if isinstance(value, dict) else list(places.values())
    raise ValueError(f"{TYPES_FIELD} does not fit {where or 'the message'}; correct or remove it")
