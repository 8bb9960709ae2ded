"""What runs under one held input go on doing to the output: a shift, or a swing. All measured."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.dynamics.measure.oscillation import oscillation_of
from rnnstab.dynamics.measure.trigger import held, is_elsewhere, one_run
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.running.long_runs import (
    Model,
    Stretch,
    affordable_steps,
    follow,
    play,
    repeating,
    resolution,
)

_STILL = 1e-4  # a state that moves less than this is at rest, as for `is_elsewhere`
_LASTING = 0.9  # a swing that keeps less of itself than this over a window is dying away
_WINDOW, _FEWEST_TURNS = 2048, 32  # the least steps, and periods of the hold, to measure one on
_UNBOUNDED = 1e38  # a state that moves this far has overflowed in float32
_KEPT_NUMBERS = 2**21  # of the outputs in a window


@dataclass(frozen=True, eq=False)
class Effect:
    """Under the periodic `hold`, the run from `state` differs for good from a calm one.

    A latch's `size` is the largest gap from the run that starts at reset, and `outputs` has both
    runs' outputs there. An oscillation's is its swing, peak to peak, beyond what the hold's own
    period explains, and `outputs` has its ends. `power` is the mean square of either. A drift
    has no bound. `from_reset` says that the hold alone brings it on, within `steps` steps.
    `calm` is a state that stays calm under the same hold, if one was found.
    """

    kind: Literal["latch", "oscillation", "drift"]
    hold: Array
    state: Array
    size: float
    power: float
    outputs: Array
    frequency: float | None
    from_reset: bool
    steps: int
    calm: Array | None = None


class Outcome(NamedTuple):
    """The largest effect of each kind, and the distinct places where runs ended."""

    effects: list[Effect]
    ends: Array
    work: int  # steps, over all the runs

    def of_kind(self, kind: str) -> Effect | None:
        return next((effect for effect in self.effects if effect.kind == kind), None)


@quiet
def outcome(
    net: Model, hold: Array, x: Array, steps: int, budget: Budget, expected: int = 0
) -> Outcome:
    """Follow the states `x` for up to `steps` steps each. The first stands for the reset state."""
    ends = None
    for ends, steady in held(net, x, hold, steps, budget, expected):
        if (steady | ~(ends.width < _UNBOUNDED)).all():
            break
    if ends is None or budget.expired:
        return Outcome([], x[:0], 0)
    # Chaos never repeats its box, nor does a swing beside a cell that drifts. But both turn back.
    turning = (np.abs(ends.last - ends.first) + _STILL < _LASTING * (ends.high - ends.low)).any(1)
    rows = _distinct(ends, (ends.width < _UNBOUNDED) & (steady | turning))
    effects, calm = [], []
    for row in rows:
        run = one_run(ends, row)
        if swing := _swing(net, hold, run, row == 0, budget):
            effects.append(swing)
        elif steady[row] and _repeats(net, hold, run.last, budget):
            calm.append(run.last)
    effects = sorted(effects, key=lambda effect: (not effect.from_reset, -effect.size))[:1]
    if (lost := ~(ends.width < _UNBOUNDED)).any():
        row, outputs = int(lost.argmax()), np.zeros((0, net.output_size))
        effects += [
            Effect("drift", hold, x[row], np.inf, np.inf, outputs, None, not row, ends.stop)
        ]
    if len(calm) > 1:
        effects.append(_latch(net, hold, np.array(calm), ends.stop, budget))
    effects = [replace(effect, calm=calm[0] if calm else None) for effect in effects]
    return Outcome(effects, ends.last[rows], ends.stop * len(x))


def _distinct(ends: Stretch, settled: NDArray[np.bool_]) -> list[int]:
    """The first of the settled runs to fill each box."""
    rows = []
    while settled.any():
        rows.append(int(settled.argmax()))
        settled = settled & is_elsewhere(ends, one_run(ends, rows[-1]))
    return rows


def _repeats(net: Model, hold: Array, x: Array, budget: Budget) -> bool:
    """Whether the state comes back after a period, or as good as."""
    moved = np.abs(_after(net, hold, x, len(hold), budget) - x)
    return bool((moved < _STILL + resolution(net, x)).all())


def _after(net: Model, hold: Array, x: Array, steps: int, budget: Budget) -> Array:
    return follow(net, x, repeating(hold), 0, steps, budget).last


def _periods(net: Model, hold: Array, x: Array, count: int, budget: Budget) -> Array:
    """Outputs, as (count, period, outputs)."""
    pieces = play(net, x, repeating(hold), 0, count * len(hold), budget)
    return np.concatenate([piece.outputs for piece in pieces]).reshape(count, len(hold), -1)


def _swing(
    net: Model, hold: Array, run: Stretch, from_reset: bool, budget: Budget
) -> Effect | None:
    period = len(hold)
    still = (run.high - run.low < _STILL + resolution(net, run.last)).all()
    if still or (period > 1 and _repeats(net, hold, run.last, budget)):
        return None
    # A steady stretch holds a turn, so a few of them hold enough for a spectrum.
    steps = min(max(_WINDOW, 4 * (run.stop - run.start)), _KEPT_NUMBERS // net.output_size)
    steps = min(steps, affordable_steps(net, budget))
    count = max(steps // period, _FEWEST_TURNS) // 2 * 2
    outputs = _periods(net, hold, run.last, count, budget)
    early, late = (float(np.ptp(half, axis=0).max()) for half in np.split(outputs, 2))
    ripple = (outputs - outputs.mean(axis=0)).reshape(count * period, -1)
    trend = np.abs(np.subtract(*(half.mean(axis=0) for half in np.split(outputs, 2)))).max()
    if not (0 < _LASTING * early < late < np.inf and trend < late / 2):
        return None
    frequency = oscillation_of(ripple, repeats=False).frequency
    if frequency is None:
        return None
    outputs = outputs[count // 2 :]
    phase = int(np.ptp(outputs, axis=0).max(axis=1).argmax())
    ends = np.array([outputs[:, phase].min(axis=0), outputs[:, phase].max(axis=0)])
    power, steps = float(np.mean(ripple**2)), run.stop + count * period
    return Effect("oscillation", hold, run.last, late, power, ends, frequency, from_reset, steps)


def _latch(net: Model, hold: Array, calm: Array, steps: int, budget: Budget) -> Effect:
    """Between the first of the calm runs, and the one whose output is farthest from it."""
    outputs = np.array([_periods(net, hold, x, 1, budget)[0] for x in calm])
    gaps = np.abs(outputs - outputs[0])
    far = 1 + int(gaps[1:].max(axis=(1, 2)).argmax())
    pair = outputs[[0, far], int(gaps[far].max(axis=1).argmax())]
    size, power = float(gaps[far].max()), float(np.mean(gaps[far] ** 2))
    return Effect("latch", hold, calm[far], size, power, pair, None, False, steps)


@quiet
def runaway(net: Model, hold: Array, start: Array, steps: int, budget: Budget) -> Effect:
    """The effect of a run from `start` that is proved to grow without bound."""
    steps = max(steps // 2 // len(hold), 1) * len(hold)
    x = np.array([net.reset_state, start])
    half = _after(net, hold, x, steps, budget)
    last = _after(net, hold, half, steps, budget)
    # What grows by a constant a step, the slowest that is proved, doubles as the run does.
    grows = ~(np.abs(last - x).max(axis=1) <= 1.5 * np.abs(half - x).max(axis=1))
    outputs = [_periods(net, hold, states[1], 1, budget)[-1, -1] for states in (half, last)]
    size = 0.0 if np.allclose(*outputs) and np.isfinite(outputs).all() else np.inf
    return Effect(
        "drift", hold, start, size, size, np.array(outputs), None, bool(grows[0]), 2 * steps
    )
