"""The one builder of records: plain values that strict JSON can hold."""

import math
import os
from collections.abc import Mapping
from enum import Enum
from typing import Any, TypeAlias

Record: TypeAlias = dict[str, Any]

RECORD_VERSION = 1


def record(source: object = None, *names: str, **values: Any) -> Record:
    """The attributes of `source` that have these `names`, and then the `values`."""
    entries = {name: getattr(source, name) for name in names} | values
    return {key: _plain(value) for key, value in entries.items()}


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null and "inf"."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
