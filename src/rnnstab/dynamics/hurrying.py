"""The fast way to relax a large batch, for rows that settle steadily.

A row iterates in single precision until rounding stops it. What is left to go is then so small that
it obeys the linearised step, which single precision can follow again; only the residuals between
these stages need double precision. So the row goes where plain iteration does. A row whose
residual grows may be passing a saddle, where rounding could decide its fate, and is left alone.

Slow batches use a leap: the sum of the powers of their mean Jacobian, which takes many linearised
steps in one product. It is used from the start only if a certificate says that the limit is unique.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnstab.dynamics.plans import Plan, Precision, correction_plan, step_plan
from rnnstab.intervals import Array
from rnnstab.networks import evaluation
from rnnstab.networks.differentials import jacobian
from rnnstab.networks.program import Program

_FLOOR = 1e-6  # the relative residual that single precision reaches
_PILOT_STEPS = 16
_SLOW = 0.85  # a leap costs over two steps
_NEAR = 1e-2  # the largest correction that the linearised step is trusted with
_ROUNDS = 6
_MOST_LEAP_STATES = 2048


class Hurry:
    """Plans the work for `count` rows from a few of them. `is_unique` may take a while to ask."""

    def __init__(
        self,
        program: Program,
        x: Array,
        u: Array,
        count: int,
        tol: float,
        is_unique: Callable[[], bool],
    ) -> None:
        self.program, self.tol, self.single = program, tol, Precision(np.float32)
        self.leap: Any = None
        self.unique = False
        plan = step_plan(program, u, self.single)
        pilot, rate = _rate(plan, plan(x.astype(np.float32), _PILOT_STEPS // 2))
        if rate > _SLOW and program.state_size <= min(4 * count, _MOST_LEAP_STATES):
            pilot = plan(pilot, 4 * _PILOT_STEPS).astype(np.float64)
            self.leap = _sum_of_powers(program, pilot, u)
            self.unique = self.leap is not None and is_unique()
        halving = math.log(0.5) / math.log(min(max(rate, 0.5), 0.99))
        self.leap_patience = max(8, int(halving))

    def relax(self, x0: Array, u: Array, max_steps: int) -> tuple[Array, Array, NDArray[np.int64]]:
        """The states, residuals and steps. A row that was left alone has an infinite residual."""
        start: Any = x0.astype(np.float32)
        rough, steps, steady = self._settle(
            lambda rows: step_plan(self.program, u[rows], self.single),
            start,
            max_steps,
            max(_FLOOR, 0.2 * self.tol),
            self.unique,
        )
        # What rounding took from the start comes back, to tip a run that is balanced on a saddle.
        states, residuals = rough + (x0 - start), np.full(len(x0), np.inf)
        rows = np.flatnonzero(steady)
        for _ in range(_ROUNDS):
            x = states[rows]
            registers = evaluation.evaluate(self.program, x, u[rows])
            r = evaluation.result(self.program, registers) - x
            sizes = np.abs(r).max(axis=1)
            done = sizes <= self.tol
            residuals[rows[done]] = sizes[done]
            if done.all():
                break
            d, more, steady = self._correct(registers, r, ~done, max_steps - steps[rows].max())
            rows = rows[~done]
            states[rows] += d
            steps[rows] += more
            rows = rows[steady & (self.unique | (np.vecdot(d, d) < _NEAR**2 * d.shape[1]))]
        return states, residuals, steps

    def _correct(
        self, registers: list[Array], r: Array, wanted: NDArray[np.bool_], max_steps: int
    ) -> tuple[Array, NDArray[np.int64], NDArray[np.bool_]]:
        def plan(rows: Any) -> Plan:
            chosen = slice(None) if wanted.all() and isinstance(rows, slice) else index[rows]
            own = [register[chosen] if register.ndim == 2 else register for register in registers]
            return correction_plan(self.program, own, r[chosen], self.single)

        index = np.flatnonzero(wanted)
        first: Any = r[wanted].astype(np.float32)
        return self._settle(plan, first, max_steps, 0.2 * self.tol, self.leap is not None)

    def _settle(
        self, plan: Callable[[Any], Plan], x: Array, max_steps: int, goal: float, leaping: bool
    ) -> tuple[Array, NDArray[np.int64], NDArray[np.bool_]]:
        """Iterate until the residual's root mean square is `goal`; by leaps first, if `leaping`."""
        ends, steps, steady = self._iterate(plan(slice(None)), x, max_steps, goal, leaping)
        if leaping and not steady.all():
            rows = np.flatnonzero(~steady)
            again = self._iterate(plan(rows), x[rows], max_steps, goal, leaping=False)
            ends[rows], steps[rows], steady[rows] = again
        return ends, steps, steady

    def _iterate(
        self, plan: Plan, x: Array, max_steps: int, goal: float, leaping: bool
    ) -> tuple[Array, NDArray[np.int64], NDArray[np.bool_]]:
        ends, steps = x.copy(), np.zeros(len(x), dtype=np.int64)
        steady, rows = np.zeros(len(x), dtype=bool), np.arange(len(x))
        patience, growth = (self.leap_patience, 1e4) if leaping else (400, 4.0)
        # These hold squared norms. `mark` is the last one that was a real gain, at step `gained`.
        mark, gained = np.full(len(x), np.inf), np.zeros(len(x))
        least, lost = mark.copy(), steady.copy()
        before: tuple[Array, Array] | None = None
        for step in range(1, max_steps + 1):
            y = plan(x)
            r = y - x
            squares = np.vecdot(r, r)
            if step % 8 == 1 or leaping:
                target = np.maximum(goal**2 * x.shape[1], _FLOOR**2 * np.vecdot(y, y))
            done = squares <= target
            least = np.where(squares < least, squares, least)
            gains = squares < 0.25 * mark
            mark[gains], gained[gains] = squares[gains], step
            lost |= ~(done | ((squares <= growth * least) & (step - gained < patience)))
            lost |= ~np.isfinite(squares)
            over = done | lost
            if 8 * np.count_nonzero(over) >= len(rows):  # dropping rows takes a copy of the rest
                ends[rows[over]], steps[rows[over]], steady[rows[over]] = y[over], step, ~lost[over]
                if over.all():
                    break
                left = np.flatnonzero(~over)
                plan.keep(left)
                rows, y, target, least, mark, gained, lost = (
                    a[left] for a in (rows, y, target, least, mark, gained, lost)
                )
                if leaping:
                    x, r, before = x[left], r[left], before and (before[0][left], before[1][left])
            if leaping:
                move = r @ self.leap
                y = x + move
                y, before = _secant(y, move, before) if self.unique else y, (y, move)
            x = y
        return ends, steps, steady


def _secant(y: Array, move: Array, before: tuple[Array, Array] | None) -> Array:
    """Anderson's mixing of the last two leaps, which mends one that is too long or too short."""
    if before is None:
        return y
    change = move - before[1]
    share = np.vecdot(move, change) / (np.vecdot(change, change) + np.float32(1e-37))
    mixed: Array = y - share[:, None] * (y - before[0])
    return mixed


def _rate(plan: Plan, x: Any) -> tuple[Array, float]:
    """Where some more steps lead, and the typical factor by which each shrinks the residual."""
    first = plan(x) - x
    x = plan(x, _PILOT_STEPS)
    last = plan(x) - x
    ratios = np.nan_to_num(np.vecdot(last, last) / np.vecdot(first, first))
    return x, float(np.median(ratios)) ** (0.5 / _PILOT_STEPS)


def _sum_of_powers(program: Program, x: Array, u: Array) -> Any:
    """`I + J + J² + ...`, transposed, for the mean Jacobian J; None unless the powers die out."""
    finite = np.flatnonzero(np.isfinite(x).all(axis=1))
    if not len(finite):
        return None
    mean: Any = sum(jacobian(program, x[row], u[row]) for row in finite) / len(finite)
    power = mean.T.astype(np.float32, order="C")
    for _ in range(20):
        power = power @ power
        size = np.linalg.norm(power)
        if not 0.5 < size < 1e6:
            break
    return np.linalg.inv(np.eye(len(mean)) - mean.T).astype(np.float32) if size <= 0.5 else None
