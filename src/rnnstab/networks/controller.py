"""A discrete linear controller, from matrices or from a python-control or SciPy system."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.program.operations import Builder, Value

_CLEARLY_STABLE = 0.9999  # past this a pole may be an integrator's, which must not be rounded
_SAME_TIME = 1e-3  # the relative gap between sample times that were typed to a few digits


@dataclass(frozen=True, eq=False)
class Controller(arrays.Immutable):
    """`v[k] = C s[k] + D e[k]` and `s[k+1] = A s[k] + B e[k]`, for the error e."""

    A: Any
    B: Any
    C: Any
    D: Any

    def __post_init__(self) -> None:
        A, B, C, D = (arrays.numbers(getattr(self, n), f"The controller's {n}") for n in "ABCD")
        A = np.atleast_2d(A) if A.size else np.zeros((0, 0))
        size = len(A)
        if size:
            B, C = B.reshape(-1, 1) if B.ndim < 2 and size > 1 else B, np.atleast_2d(C)
            B = np.atleast_2d(B)
            D = np.zeros((len(C), B.shape[1])) if not D.ndim and not D else D
        D = np.atleast_2d(D)
        if not (size or B.size or C.size):
            B, C = np.zeros((0, D.shape[1])), np.zeros((len(D), 0))
        shapes = A.shape, B.shape, C.shape, D.shape
        rows, columns = D.shape[:2]
        if not D.size or shapes != ((size, size), (size, columns), (rows, size), (rows, columns)):
            raise InputError(
                f"The controller's A, B, C and D have shapes {', '.join(map(str, shapes))}. With n "
                "states, p errors and m commands they must be (n, n), (n, p), (m, n) and (m, p)."
            )
        arrays.settle(self, **dict(zip("ABCD", map(arrays.frozen, (A, B, C, D)), strict=True)))

    @staticmethod
    def of(given: Any, sample_rate: float | None) -> "Controller":
        """From a gain, (A, B, C, D) with or without a sample time, or a system object."""
        if isinstance(given, Controller):
            return given
        if hasattr(given, "dt"):
            given = *_matrices(given), given.dt
        if not isinstance(given, tuple | list):
            return Controller((), (), (), arrays.numbers(given, "The controller's gain"))
        if len(given) not in (4, 5):
            raise InputError(
                "controller must be (A, B, C, D), a discrete python-control system, or a gain "
                "as a number or a NumPy array."
            )
        controller = Controller(*given[:4])
        if len(given) == 5 and len(controller.A):  # a plain gain is the same in any time
            _check_time(given[4], sample_rate)
        return controller

    def equations(self, ops: Builder, s: Value, e: Value) -> list[Value]:
        """The command, and the next state."""
        command = ops.affine((self.C, s), (self.D, e))
        if not len(s):
            return [command]
        # Written as a leak, the diagonal lets the proofs bound the state.
        poles = np.array(self.A.diagonal())
        others = self.A - np.diag(poles)
        driven = ops.affine(*([(others, s)] if others.any() else []), (self.B, e))
        return [command, ops.product(ops.constant(poles), s, driven)]


def _matrices(system: Any) -> tuple[Any, ...]:
    """A system's own matrices or, for a transfer function, a realisation that proofs can use."""
    if all(hasattr(system, name) for name in "ABCD"):
        return system.A, system.B, system.C, system.D
    try:
        A, B, C, D = _matrices(system.to_ss())
    except (AttributeError, ValueError, TypeError, NotImplementedError) as error:
        raise InputError(
            f"The controller has no state-space form ({error!s:.100}). Give a proper linear "
            "system, or its matrices (A, B, C, D)."
        ) from error
    if (
        len(A) < 2
        or not np.isfinite(A).all()
        or np.abs(np.linalg.eigvals(A)).max() > _CLEARLY_STABLE
    ):
        return A, B, C, D
    from scipy.linalg import schur

    # A companion form can map no box into itself, where a triangular one does.
    triangular, Q = schur(A)
    return triangular, Q.T @ B, C @ Q, D


def _check_time(dt: Any, sample_rate: float | None) -> None:
    if not dt:
        raise InputError(
            "The controller is in continuous time, or does not say that it is not, and a network "
            "takes discrete steps. Discretise it at the model's sample time, as with "
            "control.c2d(K, dt)."
        )
    if dt is True or sample_rate is None:
        return
    seconds = arrays.number(dt, "The controller's sample time")
    if not math.isclose(seconds * sample_rate, 1.0, rel_tol=_SAME_TIME):
        raise InputError(
            f"The controller's sample time is {seconds:g} s, but the model's is "
            f"{1 / sample_rate:g} s. Discretise it at the model's."
        )
