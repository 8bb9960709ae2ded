"""Where the run from the reset state ends up under a constant input, and how long it takes."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.running.long_runs import (
    Feed,
    Model,
    Runs,
    Stretch,
    affordable_steps,
    chunks,
    play,
    precision,
    repeating,
    resolution,
    stages,
)
from rnnstab.search.equilibria import solve_periodic

_ROUNDING = 1e-13  # a relative motion below this is rounding error
_MOST_PATIENCE = 2**18  # steps to wait for a run that shows no sign of slowing down
_FEWEST_STEPS = 256  # before a run is said to drift or oscillate
# Another runtime rounds differently, so the count is for a slightly smaller tolerance.
_MARGIN = 1 - 1e-4
_BRAKING = 0.9  # a unit is slowing down if it keeps less of its speed than this over two stages
_STEADY = 1e-3  # and it has a steady speed if that changes by less than this
_NUDGE, _PARTED = 1e-15, 1e-3  # a rounding error, and a gap that it should never grow to
_FEWEST_TO_PART = 32  # steps; a gap that doubles at each takes 40


class Ending(StrEnum):
    """What a run was doing when the measurement stopped."""

    RESTS = "rests"
    DRIFTS = "drifts"
    OSCILLATES = "oscillates"
    OVERFLOWS = "overflows"
    UNFINISHED = "unfinished"  # the run was too short to tell, or was still closing in


class Drift(NamedTuple):
    """Entries of the state that were still moving one way after `steps` steps, fastest first."""

    units: NDArray[np.intp]
    values: Array
    per_step: Array
    steps: int

    @classmethod
    def of(cls, moving: NDArray[np.bool_], x: Array, per_step: Array, steps: int) -> "Drift | None":
        units = np.flatnonzero(moving)
        units = units[np.argsort(-np.abs(per_step[units]), kind="stable")]
        return cls(units, x[units], per_step[units], steps) if len(units) else None


@dataclass(frozen=True, eq=False)
class Settling:
    """A measured run. `state` is the rest state; it and `warmup_steps` are None if not found.

    `rounding_decides` says that a run which was rounded differently went somewhere else.
    """

    ending: Ending
    last: Stretch
    state: Array | None = None
    warmup_steps: int | None = None
    slowest_unit: int | None = None
    drift: Drift | None = None
    rounding_decides: bool = False


@quiet
def settle(net: Model, u: Array, *, tol: float, budget: Budget) -> Settling:
    """Follow the run from the reset state until it stops moving."""
    found = _run_from_reset(net, u, tol, budget.part(0.8))
    steps = found.last.stop if found.warmup_steps is None else found.warmup_steps
    steps = min(steps, affordable_steps(net, budget, streams=2) // 4)
    return replace(found, rounding_decides=_rounding_decides(net, u, steps, tol, budget))


@quiet
def with_only_equilibrium(net: Model, u: Array, found: Settling, budget: Budget) -> Settling:
    """Where every run is proved to reach one equilibrium, find it before the run does."""
    if found.state is not None or found.ending == Ending.OVERFLOWS:
        return found
    return replace(found, state=_equilibrium_near(net, u, found.last.last, budget))


def _run_from_reset(net: Model, u: Array, tol: float, budget: Budget) -> Settling:
    feed, limit = repeating(u[None]), affordable_steps(net, budget)
    patience = max(min(limit // 8, _MOST_PATIENCE), _FEWEST_STEPS)
    history: list[Stretch] = []
    runs = Runs.of(net, net.reset_state, feed, stages(limit), budget)
    for last in runs:
        if not np.isfinite(last.width):
            return Settling(Ending.OVERFLOWS, last)
        history.append(last)
        if _is_still(history, tol, resolution(net, runs.x)):
            tol = max(tol, 2 * float(last.width))  # a stream rests only to within its rounding
            return _at_rest(net, feed, history, _polished(net, u, runs.x, tol, budget), tol, budget)
        if last.stop > patience and not _is_slowing(history):
            break

    target = _equilibrium_near(net, u, runs.x, budget) if last.width < 2 * tol else None
    if target is not None and last.reach(target) < _MARGIN * tol:
        return _at_rest(net, feed, history, target, tol, budget)
    noticeable = last.high - last.low > min(tol, float(last.width) / 2)
    noticeable &= last.high - last.low > resolution(net, runs.x)
    moving = noticeable & _one_way(history[-2:][0], last)
    drift = Drift.of(moving, runs.x, last.velocity, last.stop)
    if drift is None:
        unfinished = _is_slowing(history)
    else:
        whole = history[:-1]  # the last stretch may be short
        unfinished = _is_closing_in(whole, cut_short=last.stop < patience)
    if unfinished or last.stop < _FEWEST_STEPS:
        return Settling(Ending.UNFINISHED, last)
    return Settling(Ending.DRIFTS if drift else Ending.OSCILLATES, last, drift=drift)


def _rounding_decides(net: Model, u: Array, steps: int, tol: float, budget: Budget) -> bool:
    """Whether two runs from the reset state part, when one gets a rounding error now and then."""
    if steps < _FEWEST_TO_PART:
        return False
    twins = np.tile(net.reset_state, (2, 1))
    nudge, parted = max(_NUDGE, precision(net)), max(tol, _PARTED, 30 * precision(net) ** 0.5)
    errors = 1 + nudge * np.random.default_rng(0).uniform(-1, 1, net.state_size)
    runs = Runs.of(net, twins, repeating(u[None]), stages(steps), budget, steps)
    for stretch in runs:
        own, other = stretch.last
        gaps = np.abs(own - other) / np.maximum(np.abs(own), 1.0)
        if parted < gaps.max() < np.inf:
            return True
        runs.x = np.array([own, other * errors])
    return False


@quiet
def output_span(net: Model, x: Array, u: Array, steps: int, budget: Budget) -> Array | None:
    """The least and the greatest value of each output over a run from `x`; None if time ran out."""
    span = np.array([[np.inf], [-np.inf]])
    for _, seen, _ in play(net, x, repeating(u[None]), 0, steps, budget):
        if budget.expired:
            return None
        span = np.array([np.minimum(span[0], seen.min(0)), np.maximum(span[1], seen.max(0))])
    return span


def _is_still(history: list[Stretch], tol: float, resolved: Array) -> bool:
    last = history[-1]
    if last.width == 0:
        return True
    rounding = _ROUNDING * np.abs(last.last).max()
    unseen = np.maximum(resolved, max(min(rounding, 1e-3 * tol), 1e-6 * tol))
    if len(history) < 2 or (last.high - last.low > unseen).any():
        return False
    # A run that leaves a saddle also moves very little, and so does a unit with a tiny leak.
    before = history[-2]
    creeping = _one_way(before, last, 1.0) & (np.abs(last.velocity) > np.abs(before.velocity) / 2)
    return bool(last.width <= before.width and not creeping.any())


def _one_way(before: Stretch, last: Stretch, share: float = 0.8) -> NDArray[np.bool_]:
    """The units that crossed this share of their span in both stretches, in one direction."""
    crossed = [np.abs(s.last - s.first) >= share * (s.high - s.low) for s in (before, last)]
    same_way = np.sign(before.velocity) * np.sign(last.velocity) > 0
    return np.logical_and(same_way, crossed[0] & crossed[1])


def _is_slowing(history: list[Stretch]) -> bool:
    if len(history) < 3:
        return True
    before, last = history[-3], history[-1]
    fastest = np.abs(last.velocity).argmax()
    braking = abs(last.velocity[fastest]) < _BRAKING * abs(before.velocity[fastest])
    return bool(last.width < 0.99 * before.width or (braking and _one_way(before, last)[fastest]))


def _is_closing_in(history: list[Stretch], *, cut_short: bool) -> bool:
    """Whether the fastest unit, which moves one way, may have only so far to go.

    Stages grow by a fixed share. So a speed like k^-p falls by the same factor over each, and goes
    on for ever unless p > 1, while a geometric decay falls by ever larger factors. Early on, any
    change of speed may be the start of such a decay.
    """
    if len(history) < 5:
        return True
    fastest = np.abs(history[-1].velocity).argmax()
    stretches = history[-5::2]
    earlier, later = -np.diff(np.log([abs(s.velocity[fastest]) for s in stretches]))
    if cut_short:
        return not abs(later) < _STEADY
    power = later / np.log(stretches[-1].stop / stretches[-2].stop)
    return bool(later > -np.log(_BRAKING) and (later > 1.25 * earlier or power > 1.1))


def _polished(net: Model, u: Array, x: Array, tol: float, budget: Budget) -> Array:
    """The equilibrium that the run has all but reached, so that a rest state of 0 reads as 0."""
    origin = np.zeros_like(x)
    if np.abs(x).max() < 1e-3 * tol and not net.step(origin, u).any():
        return origin
    target = _equilibrium_near(net, u, x, budget.part(1.0, work=0.01))
    return x if target is None or np.abs(target - x).max() > 1e-3 * tol else target


def _equilibrium_near(net: Model, u: Array, x: Array, budget: Budget) -> Array | None:
    if not isinstance(net, Network) or not budget.affords_eigenvalues(net.state_size):
        return None
    tol = np.finfo(float).eps * np.abs(x).max()
    roots = solve_periodic(net.program, x[None], u[None], tol=tol, max_steps=50, budget=budget)
    point: Array = roots.points[0]
    return point if roots.residuals[0] <= 1e-14 * max(1.0, np.abs(point).max()) else None


def _at_rest(
    net: Model, feed: Feed, history: list[Stretch], state: Array, tol: float, budget: Budget
) -> Settling:
    """Replay the last stretch that strayed from `state`, to find the step at which it last did."""
    strayed = [stretch for stretch in history if stretch.reach(state) > _MARGIN * tol]
    if not strayed:
        return Settling(Ending.RESTS, history[-1], state, 0)
    start, stop, x = strayed[-1][:3]
    warmup, gaps = start + 1, np.abs(x - state)
    for _, states in chunks(net, x, feed, start, stop, budget=budget):
        distances = np.abs(states - state)
        outside = np.flatnonzero(distances.max(axis=1) > _MARGIN * tol)
        if len(outside):
            warmup, gaps = start + int(outside[-1]) + 2, distances[outside[-1]]
        start += len(states)
    return Settling(Ending.RESTS, history[-1], state, warmup, int(gaps.argmax()))
