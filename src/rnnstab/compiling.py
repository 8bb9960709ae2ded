"""How the package calls Numba. Importing this loads Numba, so do it only when a loop is long."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F, **options: Any) -> F:
    """Compile `function` on first use. It releases the GIL and divides by zero as NumPy does."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return cast(F, numba.njit(**options)(function))


def inlined(function: F) -> F:
    """Let compiled code call `function`, at no cost."""
    return cast(F, register_jitable(forceinline=True, error_model="numpy")(function))
