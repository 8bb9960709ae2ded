"""Fixed-point iteration of any map, with the bounds of the contraction mapping theorem."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arguments
from rnnstab.errors import InputError
from rnnstab.solvers import convergence
from rnnstab.solvers.convergence import Array

_EPS = float(np.finfo(np.float64).eps)
# Covers the rounding of the few operations that make up a bound.
_SLACK = 1 + 16 * _EPS
# A NaN that follows an iterate of this size is put down to overflow.
_HUGE = 1e100


class Outcome(StrEnum):
    """How an iteration ended."""

    CONVERGED = "converged"
    CYCLE = "cycle"
    DIVERGED = "diverged"  # it overflowed, or was still growing steadily at the last step
    SUBLINEAR = "sublinear"  # it closes in, but more slowly than any geometric sequence
    STALLED = "stalled"  # rounding keeps the bound above the tolerance
    UNFINISHED = "unfinished"  # it needs more steps, or is chaotic


@dataclass(frozen=True, eq=False)
class Iteration:
    """The result of `iterate`. `iterates[k]` is x(k), so the start comes first.

    `order` and `rate` are the measured r and c of `e(k+1) ≈ c e(k)^r`, or None with no limit in
    sight. `error_estimate` is measured too. The bounds, one for each iterate, rest on `lipschitz`
    and are infinite without it. `period` is that of a cycle.
    """

    outcome: Outcome
    iterates: Array = field(repr=False)
    order: float | None
    rate: float | None
    period: int | None
    error_estimate: float
    a_priori_bounds: Array = field(repr=False)
    a_posteriori_bounds: Array = field(repr=False)

    @property
    def value(self) -> Any:
        """The last iterate: a float, or an array shaped like the start."""
        return float(self.iterates[-1]) if self.iterates.ndim == 1 else self.iterates[-1]

    @property
    def converged(self) -> bool:
        return self.outcome is Outcome.CONVERGED

    @property
    def steps(self) -> int:
        return len(self.iterates) - 1

    @property
    def error_bound(self) -> float:
        """A bound on the distance from `value` to the fixed point."""
        return float(min(self.a_priori_bounds[-1], self.a_posteriori_bounds[-1]))

    @property
    def errors(self) -> Array:
        """Each iterate's distance from `value`, in the max norm."""
        gaps = np.abs(self.iterates - self.iterates[-1])
        result: Array = gaps.reshape(len(gaps), -1).max(axis=1)
        return result

    def steps_to(self, tol: float) -> int | None:
        """The step from which the iterates stay within `tol` of the limit, as measured.

        None if the iteration did not get well within `tol`.
        """
        if not min(self.error_estimate, self.error_bound) < arguments.positive(tol, "tol"):
            return None
        return int(np.flatnonzero(np.append(True, self.errors > tol))[-1])

    def __repr__(self) -> str:
        shown = ("value", "steps", "period", "order", "rate", "error_estimate", "error_bound")
        parts = [f"{name}={value}" for name in shown if (value := getattr(self, name)) is not None]
        return f"Iteration({self.outcome}, {', '.join(parts)})"


def steps_needed(lipschitz: float, first_step: float, tol: float) -> int:
    """The steps after which the a priori bound, `γ^k / (1-γ) ‖x(1) - x(0)‖`, is within `tol`."""
    gamma = _contraction(lipschitz)
    first_step = arguments.between(first_step, "first_step", 0, math.inf, below=True)
    if first_step / (1 - gamma) <= arguments.positive(tol, "tol"):
        return 0
    shortfall = math.log(tol) + math.log1p(-gamma) - math.log(first_step)
    return max(1, math.ceil(_SLACK * shortfall / math.log(gamma))) if gamma else 1


def iterate(
    function: Callable[[Any], ArrayLike],
    x0: ArrayLike,
    *,
    tol: float = 1e-12,
    lipschitz: float | None = None,
    max_steps: int = 10_000,
    norm: float | None = None,
    noise: float | None = None,
) -> Iteration:
    """Iterate `x = function(x)` from `x0`, a number or an array, until the error is within `tol`.

    With `lipschitz`, a constant below 1 that holds on a set containing every iterate, the error is
    bounded. Without it the error is estimated from how the steps shrink; a small step is never
    enough. Where rounding keeps a large value from getting within `tol`, `tol` is relative.

    `norm` (1, 2 or inf) is the norm of `lipschitz` and of the bounds; by default they hold for both
    2 and inf. The bounds allow each entry of each evaluation to be off by `noise`, by default four
    machine epsilons of the largest entry or of 1.
    """
    tol = arguments.positive(tol, "tol")
    max_steps = arguments.whole(max_steps, "max_steps", 1)
    norm = None if norm is None else arguments.norm(norm)
    noise = None if noise is None else arguments.positive(noise, "noise")
    run = _Run(function, x0)
    bounds = None if lipschitz is None else _Bounds(_contraction(lipschitz), norm, noise)
    with np.errstate(all="ignore"):
        return _conclude(run, bounds, _advance(run, bounds, tol, max_steps))


def _contraction(lipschitz: float) -> float:
    try:
        return arguments.between(lipschitz, "lipschitz", 0, 1, below=True)
    except InputError as error:
        raise InputError(f"{error} Leave it out for a map not known to contract.") from None


def _largest(x: Any) -> float:
    return float(abs(x) if isinstance(x, float) else np.abs(x).max())


class _Run:
    """The iterates so far. Scalars are kept as NumPy floats, which overflow without raising."""

    def __init__(self, function: Callable[[Any], ArrayLike], x0: ArrayLike) -> None:
        if not callable(function):
            raise InputError(f"The map must be a function, not {type(function).__name__}.")
        self.function, self.eps = function, _EPS
        start = self._real(x0, "x0 must be")
        if not (start.size and np.isfinite(start).all()):
            raise InputError("x0 must be one or more finite numbers.")
        self.points: list[Any] = [start]
        self.eps, self.size = _EPS, _largest(start)  # the map's precision counts, not the start's

    def _real(self, value: Any, subject: str) -> Any:
        if isinstance(value, float):
            return np.float64(value)
        try:
            array = np.asarray(value)
            if array.dtype.kind not in "biufO" or value is None:
                raise TypeError
            if array.dtype.kind == "f" and array.itemsize < 8:
                self.eps = float(np.finfo(array.dtype).eps)
            return array.astype(np.float64)[()]
        except (TypeError, ValueError):
            raise InputError(f"{subject} real numbers, not {value!r:.40}.") from None

    @property
    def steps(self) -> int:
        return len(self.points) - 1

    def step(self) -> bool:
        """Add an iterate, unless it overflows."""
        x = self.points[-1]
        try:
            y = self._real(self.function(x.copy() if x.ndim else x), "The map must return")
        except OverflowError:
            return False
        if y.shape != x.shape:
            raise InputError(
                f"The map changed shape at step {self.steps + 1}, from {x.shape} to {y.shape}; "
                "it must return the shape it is given."
            )
        size = _largest(y)
        if math.isnan(size) and self.size < _HUGE:
            raise InputError(
                f"The map returned NaN at step {self.steps + 1}; start where it is defined, "
                "in a region that it does not leave."
            )
        if not math.isfinite(size):
            return False
        self.points.append(y)
        self.size = size
        return True

    def path(self, first: int = 0) -> Array:
        points = np.array(self.points[first:])
        return points.reshape(len(points), -1)

    def recent(self) -> Array:
        return self.path(-3 * convergence.window(self.steps) - 1)

    def distance_left(self) -> float:
        return convergence.distance_left(self.recent(), self.eps) if self.steps >= 3 else math.inf


class _Bounds:
    """Eqs. 7.17 to 7.19, for a map that is evaluated with a small error."""

    def __init__(self, lipschitz: float, norm: float | None, noise: float | None) -> None:
        self.gamma, self.noise = lipschitz, noise
        self.norms = (2, math.inf) if norm is None else (norm,)
        self.a_priori: list[float] = []
        self.a_posteriori: list[float] = []
        self.allowed = dict.fromkeys(self.norms, math.inf)

    def add(self, run: _Run, move: Any, length: float, size: float) -> None:
        """Take in the last step, whose largest entry is `length`, between points up to `size`."""
        gamma, noise = self.gamma, self.noise or 4 * run.eps * max(size, 1.0)
        lengths = {p: _norm(move, length, p) for p in self.norms}
        noises = {p: noise * move.size ** (1 / p) for p in self.norms}
        # A norm in which the steps once shrank too little cannot be the one that was meant.
        self.allowed = {
            p: gamma * lengths[p] * (1 + 1e-9) + noises[p]
            for p, most in self.allowed.items()
            if lengths[p] - noises[p] <= most
        }
        if not self.allowed:
            raise InputError(
                f"lipschitz={gamma:g} does not hold: step {run.steps} is more than {gamma:g} times "
                "the one before. Give the steepest slope on a set that holds every iterate, not "
                "the slope at the fixed point, and its norm."
            )
        step, error = lengths[self.norms[0]], noises[self.norms[0]]
        if not self.a_priori:
            self.a_priori.append(_SLACK * (step + error) / (1 - gamma))
            self.a_posteriori.append(self.a_priori[0])
        self.a_priori.append(_SLACK * (gamma * self.a_priori[-1] + error))
        self.a_posteriori.append(_SLACK * (gamma * step + error) / (1 - gamma))

    @property
    def last(self) -> float:
        return min(self.a_priori[-1], self.a_posteriori[-1])


def _norm(move: Any, largest: float, p: float) -> float:
    if p == math.inf or move.size == 1 or not 0 < largest < math.inf:
        return largest
    return largest * float(np.linalg.norm(move.ravel() / largest, p) * (1 + move.size * _EPS))


def _advance(run: _Run, bounds: _Bounds | None, tol: float, max_steps: int) -> Outcome | None:
    """Iterate until the outcome is clear. None if the steps run out."""
    next_estimate, next_search = 3, 32
    for k in range(1, max_steps + 1):
        size_before = run.size
        if not run.step():
            return Outcome.DIVERGED
        move = run.points[-1] - run.points[-2]
        length, floor = _largest(move), 64 * run.eps * run.size
        at_rest = length == 0
        if bounds:
            bounds.add(run, move, length, max(run.size, size_before))
            if bounds.last <= tol:
                return Outcome.CONVERGED
        if k >= next_estimate and length <= (floor if bounds else max(tol, floor)):
            next_estimate = k + 1 + k // 32
            at_rest |= k > 32 and np.ptp(run.recent(), axis=0).max() <= floor
            at_rest |= not bounds and run.distance_left() <= tol
        if not at_rest and k in (next_search, max_steps):
            next_search *= 2
            if (turn := convergence.find_cycle(run.path(k // 2))) is not None:
                if not bounds and np.ptp(turn, axis=0).max() > max(tol, 16 * floor):
                    return Outcome.CYCLE
                at_rest = True  # rounding makes the iterates circle the fixed point
        if at_rest:
            too_far = bounds and bounds.last > tol * max(run.size, 1.0)
            return Outcome.STALLED if too_far else Outcome.CONVERGED
    return None


def _conclude(run: _Run, bounds: _Bounds | None, outcome: Outcome | None) -> Iteration:
    path, period, estimate, fit = run.path(), None, math.inf, None
    if outcome is None:
        outcome = Outcome.UNFINISHED
        if not bounds and run.steps >= 3:
            if convergence.runs_away(run.recent()):
                outcome = Outcome.DIVERGED
            elif convergence.crawls(run.recent()):
                outcome = Outcome.SUBLINEAR
    if outcome is Outcome.CYCLE:
        turn = convergence.find_cycle(path[run.steps // 2 :])
        period = None if turn is None else len(turn)
    elif outcome is not Outcome.DIVERGED:
        estimate, settled = run.distance_left(), outcome in (Outcome.CONVERGED, Outcome.STALLED)
        if outcome is Outcome.SUBLINEAR:
            fit = (1.0, 1.0)
        elif settled or estimate < math.inf:
            fit = convergence.order_and_constant(path, run.eps)
        if settled:
            # Steps lost in rounding say nothing, but the rate says how much a step can hide.
            rate = fit[1] if fit and fit[0] == 1 and fit[1] < 1 else 0.0
            last_step = _largest(path[-1] - path[-2])
            if estimate == math.inf or not last_step:
                estimate = last_step / (1 - rate)
            estimate = max(estimate, run.eps * run.size / (1 - rate))
    known = bounds if bounds and bounds.a_priori and outcome is not Outcome.DIVERGED else None
    order, constant = fit or (None, None)
    return Iteration(
        outcome,
        path.reshape(len(path), *run.points[0].shape),
        order,
        constant,
        period,
        estimate,
        np.array(known.a_priori) if known else np.full(len(path), np.inf),
        np.array(known.a_posteriori) if known else np.full(len(path), np.inf),
    )
