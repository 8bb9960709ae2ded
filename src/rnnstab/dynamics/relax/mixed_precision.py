"""The fast way to relax a large batch, for rows that settle steadily.

A row iterates in single precision until rounding stops it. What is left to go is then so small that
it obeys the linearised step, which single precision can follow again; only the residuals between
these stages need double precision. So the row goes where plain iteration does. A row whose
residual grows may be passing a saddle, where rounding could decide its fate, and is left alone.

A shortcut, one of the `preconditioners`, serves for the linearised stage. It is taken from the
start only if the limit is unique.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.dynamics.plans import Plan, premultiplied
from rnnstab.dynamics.relax.preconditioners import (
    Folded,
    MeanNewton,
    Plain,
    Route,
    can_fold,
    plainly_contracts,
)
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.program import evaluation
from rnnstab.solvers.spectra import powers_die_out

PILOT_ROWS = 24
_FLOOR = 1e-6  # the relative residual that single precision reaches
_PILOT_STEPS = 8
_SLOW = 0.85  # a rate that `MeanNewton`, which costs over two steps, can beat
_NEAR = 1e-2  # the largest correction that the linearised step is trusted with
_ROUNDS = 6  # of correction; each gains about five digits
_STRIDE, _FAR = 3, 100.0  # steps between looks at a squared residual this many times its goal
_MOST_SHORTCUT_STATES = 2048
# What a shortcut and a certificate must have a chance to save, in steps of as many rows as states.
_SHORTCUT_COST, _CERTIFICATE_COST = 20, 800

# Where the rows ended, their steps, and which ones settled steadily.
_Ends: TypeAlias = tuple[Any, NDArray[np.int64], NDArray[np.bool_]]


class MixedPrecision:
    """Plans the work for `count` rows from a few of them. `is_unique` may take a while to ask."""

    def __init__(
        self,
        net: Network,
        x: Array,
        u: Array,
        count: int,
        tol: float,
        is_unique: Callable[[], bool],
    ) -> None:
        self.program, self.drives = premultiplied(net.program)
        self.plain, self.tol, u = Plain(self.program), tol, self.drives(u)
        self.shortcut: Plain | None = None
        self.unique = False
        plan, start, *_ = self.plain.approach(x, u)
        pilot, rate = _rate(plan, plan(start, _PILOT_STEPS))
        if rate > _SLOW:
            pilot, rate = _rate(plan, plan(pilot, 4 * _PILOT_STEPS))
        self.slow, decay = rate > _SLOW, math.log(min(max(rate, 0.01), 0.999))
        self.patience = int(np.clip(math.log(0.5) / decay, 8, 70))
        self.slack = 1.0 / max(rate, 0.6) ** 2  # a stage ends a step or two past its last residual
        work = math.log(_FLOOR) / decay * count / net.state_size
        finite = np.isfinite(pilot).all(axis=1)
        if work > _SHORTCUT_COST and net.state_size <= _MOST_SHORTCUT_STATES and finite.any():
            self._choose(net, pilot[finite].astype(np.float64), u[finite])
        if self.shortcut and not self.unique and work > _CERTIFICATE_COST:
            self.unique = is_unique()

    def _choose(self, net: Network, x: Array, u: Array) -> None:
        shortcut: Folded | MeanNewton
        try:
            if can_fold(net):
                shortcut, self.unique = Folded(net, self.program, x, u), plainly_contracts(net)
            elif self.slow:
                shortcut = MeanNewton(self.program, x, u)
            else:
                return
        except np.linalg.LinAlgError:
            return
        usable = self.unique or powers_die_out(shortcut.mean.astype(np.float32), squarings=20)
        self.shortcut = shortcut if usable else None

    def relax(self, x0: Array, u: Array, max_steps: int) -> tuple[Array, Array, NDArray[np.int64]]:
        """The states, residuals and steps. A row that was left alone has an infinite residual."""
        u = self.drives(u)
        rough, steps, steady = self._settle(
            lambda way, rows: way.approach(x0[rows], u[rows]),
            self.shortcut if self.unique else None,
            max_steps,
            max(_FLOOR, 0.2 * self.tol) * self.slack,
        )
        # What rounding took from the start comes back, to tip a run that is balanced on a saddle.
        states = rough + (x0 - x0.astype(np.float32))
        rows, residuals = np.flatnonzero(steady), np.full(len(x0), np.inf)
        for _ in range(_ROUNDS):
            own = slice(None) if len(rows) == len(x0) else rows
            registers = evaluation.evaluate(self.program, states[own], u[own])
            r = evaluation.result(self.program, registers) - registers[0]
            sizes = np.abs(r).max(axis=1)
            done = sizes <= self.tol
            residuals[rows[done]] = sizes[done]
            if done.all():
                break
            if done.any():
                rows, r, registers = rows[~done], r[~done], _select(registers, ~done)
            d, more, steady = self._correct(registers, r, max_steps - steps[rows].max())
            states[slice(None) if len(rows) == len(x0) else rows] += d
            steps[rows] += more
            rows = rows[steady & (self.unique | (np.vecdot(d, d) < _NEAR**2 * d.shape[1]))]
        return states, residuals, steps

    def _correct(self, registers: list[Array], r: Array, max_steps: int) -> _Ends:
        def route(way: Plain, rows: Any) -> Route:
            return way.correction(_select(registers, rows), r[rows])

        return self._settle(route, self.shortcut, max_steps, 0.2 * self.tol * self.slack)

    def _settle(
        self, route: Callable[[Plain, Any], Route], shortcut: Plain | None, most: int, goal: float
    ) -> _Ends:
        """Iterate until the residual's root mean square is `goal`; by `shortcut` if it works."""
        first = route(shortcut or self.plain, slice(None))
        ends, steps, steady = self._iterate(first, most, goal, hasty=shortcut is not None)
        if shortcut and not steady.all():
            rows = np.flatnonzero(~steady)
            again = self._iterate(route(self.plain, rows), most, goal, hasty=False)
            ends[rows], steps[rows], steady[rows] = again
        return ends, steps, steady

    def _iterate(self, route: Route, max_steps: int, goal: float, hasty: bool) -> _Ends:
        plan, x, finish, inverse = route
        ends, steps = np.zeros_like(x), np.zeros(len(x), dtype=np.int64)
        steady = np.zeros(len(x), dtype=bool)
        patience, growth = (self.patience, 1e4) if hasty else (400, 4.0)
        mixing = hasty and self.slow and self.unique
        # These hold squared norms. `mark` is the last one that was a real gain, at step `gained`.
        mark: Any = np.full(len(x), np.inf)
        least, gained, lost = mark.copy(), np.zeros_like(mark), steady.copy()
        rows: Any = np.arange(len(x))
        before: tuple[Array, Array] | None = None
        step, stride = 0, 1
        while (step := step + stride) <= max_steps:
            x = plan(x, stride - 1)
            y = plan(x)
            r = y - x
            squares = np.vecdot(r, r)
            target = np.maximum(goal**2 * x.shape[1], _FLOOR**2 * np.vecdot(y, y))
            if inverse is None and not mixing:  # looking at the residual costs a third of a step
                far = 2 * np.count_nonzero(squares > _FAR * target) > len(x)
                stride = _STRIDE if far or (self.slow and not hasty) else 1
            done = squares <= target
            least = np.fmin(squares, least)
            gains = squares < 0.25 * mark
            mark[gains], gained[gains] = squares[gains], step
            lost |= ~(done | ((squares <= growth * least) & (step - gained < patience)))
            lost |= ~np.isfinite(squares)
            over = done | lost
            if 4 * np.count_nonzero(over) >= len(rows):  # dropping rows takes a copy of the rest
                ends[rows[over]], steps[rows[over]], steady[rows[over]] = y[over], step, ~lost[over]
                if over.all():
                    break
                left = np.flatnonzero(~over)
                plan.keep(left)
                rows, y, least, mark, gained, lost = (
                    a[left] for a in (rows, y, least, mark, gained, lost)
                )
                if inverse is not None or mixing:
                    x, r, before = x[left], r[left], before and (before[0][left], before[1][left])
            if inverse is not None:
                r = r @ inverse
                y = x + r
            x, before = (_secant(y, r, before), (y, r)) if mixing else (y, None)
        return finish(ends), steps, steady


def _select(registers: list[Array], rows: Any) -> list[Array]:
    return [register[rows] if register.ndim == 2 else register for register in registers]


def _secant(y: Array, move: Array, before: tuple[Array, Array] | None) -> Array:
    """Anderson's mixing of the last two moves, which mends one that is too long or too short."""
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
