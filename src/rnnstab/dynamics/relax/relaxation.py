"""`relax`: the equilibrium that each of many constant inputs leads to."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rnnstab import arguments, arrays
from rnnstab.arguments import whole
from rnnstab.budget import Budget
from rnnstab.dynamics.plans import step_plan
from rnnstab.dynamics.relax.accuracy import (
    PROOF_SECONDS,
    certificate_for,
    newton_steps,
    proved_errors,
)
from rnnstab.dynamics.relax.mixed_precision import PILOT_ROWS, MixedPrecision
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs import Certificate, verify
from rnnstab.solvers.newton import Rows

OUTCOMES = ("converged", "unfinished", "cycle", "diverged", "stalled", "invalid")
_CONVERGED, _UNFINISHED, _CYCLE, _DIVERGED, _STALLED, _INVALID = range(len(OUTCOMES))

_CHUNK_ENTRIES = 2**16
_MIXED_STATES, _MIXED_ENTRIES = 32, 2**12  # below these, single precision saves nothing
_PLAIN_STEPS = 2048  # after which a certificate and Newton's method are worth their cost
_MOST_NEWTON_STATES = 2048
_STRIDE = 4  # steps between looks at the residual of a small network
_RETURNED = 1e-10  # a run that comes back this near, for the size of its steps, is in a cycle
_LONGEST_CYCLE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class Relaxation:
    """Where each row ended, its `max|step(x) - x|` there, and how many steps it took."""

    network: Network
    inputs: Array
    states: Array
    residuals: Array
    steps: NDArray[np.int64]
    _codes: NDArray[np.int8]
    _tol: float
    _certificates: list[Certificate] = field(default_factory=list)

    @property
    def converged(self) -> NDArray[np.bool_]:
        converged: NDArray[np.bool_] = self._codes == _CONVERGED
        return converged

    @property
    def outcomes(self) -> NDArray[np.str_]:
        """For each row "converged"; "unfinished", if it ran out of steps; "cycle"; "diverged";
        "stalled", if rounding keeps it above the tolerance; or "invalid", for NaN or inf in it."""
        return np.array(OUTCOMES)[self._codes]

    @cached_property
    def error_bounds(self) -> Array:
        """A proved bound on each state's max-norm distance to the equilibrium that it rests at.

        It is inf where no proof is found. The proofs are made on first use.
        """
        bounds = np.full(len(self.states), np.inf)
        at_rest = np.isin(self._codes, (_CONVERGED, _STALLED))
        rows = np.flatnonzero(at_rest | (self._codes == _UNFINISHED))
        x, u, known = self.states[rows], self.inputs[rows], self._certificates
        bounds[rows] = proved_errors(self.network, x, u, at_rest[rows], self._tol, known)
        return bounds

    def __repr__(self) -> str:
        counts = zip(np.bincount(self._codes), OUTCOMES, strict=False)
        return f"Relaxation({', '.join(f'{count} {name}' for count, name in counts if count)})"


class _Batch(NamedTuple):
    u: Array
    x: Array
    residuals: Array
    steps: NDArray[np.int64]
    codes: NDArray[np.int8]

    @property
    def unfinished(self) -> Rows:
        return np.flatnonzero(self.codes == _UNFINISHED)


@quiet
def relax(
    net: Network,
    inputs: ArrayLike | None = None,
    *,
    x0: ArrayLike | None = None,
    tol: float = 1e-10,
    max_steps: int = 30_000,
    certificate: Certificate | None = None,
) -> Relaxation:
    """Hold each row of `inputs` constant, and run from `x0` until `max|step(x) - x| <= tol`.

    `x0` is one state or a row for each input, and defaults to the reset state. Each row ends where
    plain iteration takes it. A `certificate` for the inputs saves the search for one.
    """
    net, tol = arguments.network(net), arguments.positive(tol, "tol")
    max_steps, known = whole(max_steps, "max_steps"), []
    if certificate is not None:
        if verify(net, certificate).kind != "contraction":
            raise InputError("certificate must be the proof of a stable verdict.")
        known.append(certificate)
    u = _rows(0.0 if inputs is None else inputs, net.input_size, "inputs")
    x = _rows(net.reset_state if x0 is None else x0, net.state_size, "x0")
    if len(u) == len(x) == 1 and (quick := _single(net, x[0], u[0], tol, max_steps)):
        return Relaxation(net, u, *quick, np.zeros(1, np.int8), tol, known)
    if len(u) != len(x) and 1 not in (len(u), len(x)):
        raise InputError(f"There are {len(u)} rows of inputs, but x0 has {len(x)}.")
    count = len(x) if len(u) == 1 else len(u)
    u = np.broadcast_to(u, (count, net.input_size))
    x = x if len(x) == count else np.repeat(x, count, axis=0)
    valid = np.isfinite(u).all(axis=1) & np.isfinite(x).all(axis=1)
    x[~valid] = np.nan
    codes = np.where(valid, _UNFINISHED, _INVALID).astype(np.int8)
    batch = _Batch(u, x, np.full(count, np.inf), np.zeros(count, np.int64), codes)
    _relax(net, batch, tol, max_steps, known)
    return Relaxation(net, u, x, batch.residuals, batch.steps, codes, tol, known)


def _rows(value: Any, width: int, name: str) -> Array:
    """A copy, as rows. Unlike elsewhere NaN is let through, since it spoils only its own row."""
    array = None
    with suppress(ValueError, TypeError, RuntimeError):
        array = np.asarray(value).copy()
    if array is None or array.dtype != np.float64:
        is_float = array is not None and array.dtype.kind == "f"
        array = np.array(array if is_float else arrays.numbers(value, name), np.float64)
    if array.ndim == 0:
        return np.full((1, width), array)
    array = array if array.ndim > 1 else array[:, None] if width == 1 else array[None]
    if array.ndim > 2 or array.shape[1] != width:
        raise InputError(f"{name} must have shape (rows, {width}), not {np.shape(value)}.")
    return array


def _single(
    net: Network, x: Array, u: Array, tol: float, max_steps: int
) -> tuple[Array, Array, NDArray[np.int64]] | None:
    """One row that converges soon, without the cost of a batch's bookkeeping."""
    if not np.isfinite(u.dot(u)):
        return None
    plan, limit = step_plan(net.program, u), len(x) * tol * tol
    steps, earlier, stride = 0, np.inf, 1
    while steps <= min(max_steps, _PLAIN_STEPS):
        y = plan(x)
        r = y - x
        square = float(r.dot(r))
        if square <= limit and (residual := np.abs(r).max(keepdims=True))[0] <= tol:
            return x[None], residual, np.array([steps])
        if not square < np.inf or square == earlier:
            return None
        # The next look is after about as many steps as the present rate needs.
        shrinks = 0 < square < earlier < np.inf and limit > 0
        needed = stride * np.log(0.3 * limit / square) / np.log(square / earlier) if shrinks else 6
        stride = max(1, min(int(needed + 0.7), 4 * steps + 6, max_steps - steps))
        x, steps, earlier = plan(y, stride - 1), steps + stride, square
    return None


def _relax(
    net: Network, batch: _Batch, tol: float, max_steps: int, known: list[Certificate]
) -> None:
    @cache
    def is_unique() -> bool:
        rows = batch.unfinished
        if not Interval.of(batch.x[rows]).within(net.domain).all():
            return False
        if any(certificate.box.holds(batch.u[rows]) for certificate in known):
            return True
        found = certificate_for(net, batch.u[rows], Budget.lasting(PROOF_SECONDS))
        known[:0] = [found] if found else []
        return found is not None

    def chunks() -> list[Rows]:
        rows = batch.unfinished
        count = -(-len(rows) * net.state_size // _CHUNK_ENTRIES)
        return np.array_split(rows, min(count, len(rows))) if count else []

    rows = batch.unfinished
    if net.state_size >= _MIXED_STATES and len(rows) * net.state_size >= _MIXED_ENTRIES:
        sample = rows[:: max(len(rows) // PILOT_ROWS, 1)]
        mixed = MixedPrecision(net, batch.x[sample], batch.u[sample], len(rows), tol, is_unique)
        for rows in chunks():
            _accept(batch, rows, *mixed.relax(batch.x[rows], batch.u[rows], max_steps), tol)
    for rows in chunks():
        _iterate(net, batch, rows, tol, min(max_steps, _PLAIN_STEPS))
    if max_steps <= _PLAIN_STEPS or not len(batch.unfinished):
        return
    if net.state_size <= _MOST_NEWTON_STATES and is_unique():
        rows = batch.unfinished
        roots, taken = newton_steps(net, batch.x[rows], batch.u[rows], tol)
        _accept(batch, rows, roots.points, roots.residuals, taken, tol)
    for rows in chunks():
        _iterate(net, batch, rows, tol, max_steps - _PLAIN_STEPS)


def _accept(batch: _Batch, rows: Rows, x: Array, residuals: Array, steps: Any, tol: float) -> None:
    good = residuals <= tol
    done = rows[good]
    batch.x[done], batch.residuals[done], batch.codes[done] = x[good], residuals[good], _CONVERGED
    batch.steps[done] += steps[good]


def _iterate(net: Network, batch: _Batch, rows: Rows, tol: float, max_steps: int) -> None:
    """Plain iteration. A cycle is a return to an anchor, which moves ever more rarely (Brent)."""
    plan, x = step_plan(net.program, batch.u[rows]), batch.x[rows]
    anchor, anchored, steps = np.full_like(x, np.inf), 0, 0
    while len(rows):
        y = plan(x)
        residuals = np.abs(y - x).max(axis=1)
        returned = np.abs(x - anchor).max(axis=1) <= _RETURNED * residuals
        over = ~((tol < residuals) & (residuals < np.inf)) | returned | (steps == max_steps)
        if steps >= anchored + min(anchored, _LONGEST_CYCLE):
            anchor, anchored = x, steps
        if over.any():
            done, last = rows[over], residuals[over]
            rounding = last < 1e-13 * np.abs(x[over]).max(axis=1)
            cases = [last <= tol, ~np.isfinite(last), returned[over] & rounding, returned[over]]
            codes = np.select(cases, [_CONVERGED, _DIVERGED, _STALLED, _CYCLE], _UNFINISHED)
            batch.x[done], batch.codes[done] = x[over], codes
            batch.residuals[done] = np.fmin(last, np.inf)
            batch.steps[done] += steps
            rows, y, anchor = rows[~over], y[~over], anchor[~over]
            plan.keep(~over)
        stride = min(_STRIDE, max_steps - steps)
        x, steps = plan(y, stride - 1), steps + stride
