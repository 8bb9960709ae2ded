"""The names of the arithmetics that a network may be run in."""

from typing import Any

from rnnstab.errors import InputError

FLOAT64, FLOAT32, FLOAT16, BFLOAT16 = "float64", "float32", "float16", "bfloat16"
INT8_STATE, FAST_TANH = "int8-state", "fast-tanh"
NAMES = (FLOAT64, FLOAT32, FLOAT16, BFLOAT16, INT8_STATE, FAST_TANH)


def named(name: Any) -> str:
    """The name as it is spelt here, from one in any letter case, or a NumPy or torch dtype."""
    text = str(getattr(name, "__name__", name)).removeprefix("torch.")
    if (found := text.strip().lower().replace("_", "-")) not in NAMES:
        raise InputError(f"Unknown arithmetic {name!r:.60}; use one of {', '.join(NAMES)}.")
    return found


def stored_in(*weights: Any) -> tuple[str, ...]:
    """The half precisions among the dtypes of these arrays. None is passed over."""
    stored = {array.dtype.name for array in weights if array is not None}
    return tuple(name for name in (FLOAT16, BFLOAT16) if name in stored)
