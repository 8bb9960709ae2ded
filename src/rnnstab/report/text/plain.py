"""Users' text and numbers, made fit to print."""

import math
from collections.abc import Mapping
from typing import Any


def printable(text: object) -> str:
    """One line that cannot steer a terminal: control characters are spelt out, as in `\\x1b`."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def jsonable(value: Any) -> Any:
    """Plain lists, dicts and numbers. JSON has no NaN or infinity: they become null and "inf"."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, complex):
        return jsonable([value.real, value.imag])
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
