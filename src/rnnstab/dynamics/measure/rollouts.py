"""Where a forecaster's rollouts end, when they start from the user's data. All measured."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rnnstab import arguments
from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.data import open_data, read_data
from rnnstab.dynamics.measure.oscillation import oscillation_of
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.networks.closed_loop import ClosedLoop
from rnnstab.program.evaluation import step
from rnnstab.running.long_runs import affordable_steps, chunks, repeating, stages

_STARTS, _FEWEST_STARTS = 24, 4
_USUAL_STEPS = 2048  # that a rollout should be able to take; a slow model gets fewer starts
_WASHOUT = 0.25  # of the data, after which a model that keeps its state may be started
_FIRST_STEPS, _CYCLE_STEPS, _MOST_STEPS, _MOST_NUMBERS = 128, 1024, 2**15, 2**23
# In units of each channel's range in the data:
_OUTSIDE = 0.1  # beyond the data, since a fair forecast may pass its extremes a little
_ARRIVED = 0.01  # from where a rollout ends
_STILL = 1e-6  # the most that a flat rollout moves over a quarter of its length
_ALIKE = 2e-3  # between two endings that count as one
_HUGE = 1e12
# In units of a cycle's swing: how far it may change between quarters, and from turn to turn.
_STEADY, _REGULAR = 5e-3, 0.03


class RolloutEnd(NamedTuple):
    """How the rollouts that start after these numbers of steps of the data end.

    `kind` is "flat", "cycle", "leaves" (the data's range), "irregular" or "unsettled". `value` is
    the mean output in the end, or None after an overflow. `steps` has, for each rollout, the steps
    until it has arrived or has left; with neither, those that it was followed for.
    """

    kind: str
    value: Array | None
    period: float | None
    swing: float | None
    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Rollouts:
    """The `endings`, commonest first, and the `span` of the data in the channels that are fed."""

    endings: tuple[RolloutEnd, ...]
    span: Box
    input: Array

    @property
    def count(self) -> int:
        return sum(len(ending.starts) for ending in self.endings)

    def __str__(self) -> str:
        from rnnstab.report.text.rollouts import rollout_sentences

        return "\n".join(rollout_sentences(self, None))


def rollouts(loop: Network, data: Any, *, input: Any = None, time_limit: float = 30) -> Rollouts:
    """Run a forecaster on `data` up to several points, and from each on its own output.

    `loop` comes from `feed_back`, and `data` holds its plant's inputs. Inputs that are not fed back
    are then held at `input`: by default, the point of their range that is nearest zero.
    """
    if not isinstance(loop, ClosedLoop) or loop.controller is not None:
        raise InputError("Rollouts need a loop with no controller, as from rnnstab.feed_back(net).")
    box = arguments.input_box(loop, input, None)
    budget = Budget.lasting(arguments.time_limit(time_limit))
    return _roll_out(loop, _series(loop, data, box), box.nearest_zero, budget)


def split_data(
    net: object, data: Any, box: Box, u: Array, budget: Budget
) -> tuple[Rollouts | None, Any]:
    """If `data` is a forecaster's series: its rollouts, and what is left for the free inputs."""
    if data is None or not isinstance(net, ClosedLoop) or net.controller is not None:
        return None, data
    given = open_data(data)
    if given.samples.shape[-1] == net.input_size and not box.is_point:
        return None, given
    series = _series(net, given, box)
    return _roll_out(net, series, u, budget), series[:, net.free] if net.free else None


def _series(loop: ClosedLoop, data: Any, box: Box) -> Array:
    low, high = np.full((2, loop.plant.input_size), [[-np.inf], [np.inf]])
    low[loop.free], high[loop.free] = box.low, box.high
    return read_data(data, loop.plant, Box(low=low, high=high)).samples


@quiet
def _roll_out(loop: ClosedLoop, series: Array, u: Array, budget: Budget) -> Rollouts:
    first = loop.lookback or max(int(_WASHOUT * len(series)), 1)
    count = min(max(affordable_steps(loop, budget) // _USUAL_STEPS, _FEWEST_STARTS), _STARTS)
    spread = np.linspace(min(first, len(series)), len(series), count).round()
    going = np.unique(spread).astype(int)
    x, fed = loop.states_after(series, going.tolist()), series[:, loop.channels]
    judge, outputs = _Judge(fed.min(axis=0), fed.max(axis=0)), list(loop.outputs)
    most = min(_MOST_STEPS, _MOST_NUMBERS // (len(x) * len(outputs)))
    most = max(min(most, affordable_steps(loop, budget, len(x))), _FIRST_STEPS)
    paths, ended = x[None][..., outputs], list[RolloutEnd]()
    for start, stop in stages(most, _FIRST_STEPS, growth=2):
        parts = [paths]
        for _, states in chunks(loop, x, repeating(u[None]), start, stop, budget=budget):
            parts.append(states[..., outputs])
            x = states[-1]
            if budget.expired:
                break
        paths, last = np.concatenate(parts), stop == most or budget.expired
        moves = np.abs(step(loop.program, x, u) - x) / np.maximum(np.abs(x), judge.unit)
        found = [
            judge.ending(path, int(origin), rests=move.max() <= _STILL, last=last)
            for path, origin, move in zip(paths.swapaxes(0, 1), going, moves, strict=True)
        ]
        ended += filter(None, found)
        left = np.array([ending is None for ending in found])
        if not left.any():
            break
        x, paths, going = x[left], paths[:, left], going[left]
    return Rollouts(judge.grouped(ended), Box(low=judge.low, high=judge.high), u)


class _Judge:
    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high = low, high
        self.scale = np.where(high > low, high - low, np.maximum(np.abs(high), 1.0))
        self.unit = float(self.scale.min())

    def ending(self, path: Array, origin: int, *, rests: bool, last: bool) -> RolloutEnd | None:
        """How the outputs (steps, channels) end; None if more steps are to come and may tell."""
        scaled, quarter = (path - self.low) / self.scale, max(len(path) // 4, 1)
        top = (self.high - self.low) / self.scale
        outside: Any = ~((scaled >= -_OUTSIDE) & (scaled <= top + _OUTSIDE)).all(axis=1)
        if not np.abs(scaled).max() < _HUGE:
            return RolloutEnd("leaves", None, None, None, (origin,), (int(outside.argmax()),))
        before, tail = scaled[-2 * quarter : -quarter], scaled[-quarter:]
        swing, period, steps = np.ptp(tail, axis=0).max(), None, len(path) - 1
        change = np.abs([before.min(0) - tail.min(0), before.max(0) - tail.max(0)]).max()
        dying = last and swing <= min(_ALIKE / 10, 0.5 * np.ptp(before, axis=0).max())
        flat = dying or (swing <= _STILL and (rests or last))
        if flat:
            kind, steps = "flat", _after(np.abs(scaled - tail[-1]).max(axis=1) > _ARRIVED)
        elif (last or len(path) > _CYCLE_STEPS) and change <= _STEADY * swing:
            period = _period(scaled[-2 * quarter :], swing)
            if period is None and not last:
                return None
            kind, steps = (
                ("irregular", steps) if period is None else ("cycle", _onset(scaled, period))
            )
        elif last:
            travelled = np.abs(np.diff(tail, axis=0)).sum(axis=0).max()
            kind = "irregular" if travelled > 4 * swing and change < 0.2 * swing else "unsettled"
        else:
            return None
        if outside[-quarter:].any():
            kind, steps = "leaves", int(outside.argmax())
        end = path[-1:] if flat or kind == "unsettled" else path[-quarter:]
        size = 0.0 if flat else float(np.ptp(path[-quarter:], axis=0).max())
        return RolloutEnd(kind, end.mean(axis=0), period, size, (origin,), (steps,))

    def grouped(self, ended: list[RolloutEnd]) -> tuple[RolloutEnd, ...]:
        groups: list[RolloutEnd] = []
        for own in sorted(ended, key=lambda ending: ending.starts):
            same = next((k for k, other in enumerate(groups) if self._alike(own, other)), None)
            if same is None:
                groups.append(own)
            else:
                starts, steps = groups[same].starts + own.starts, groups[same].steps + own.steps
                groups[same] = groups[same]._replace(starts=starts, steps=steps)
        return tuple(sorted(groups, key=lambda ending: -len(ending.starts)))

    def _alike(self, a: RolloutEnd, b: RolloutEnd) -> bool:
        traits = [(e.kind, e.value is None, e.period is None, not e.swing) for e in (a, b)]
        if traits[0] != traits[1] or a.value is None or b.value is None:
            return traits[0] == traits[1]
        if a.period is not None and b.period is not None:
            near = (np.abs(a.value - b.value) <= 0.1 * (a.swing or 0.0)).all()
            return bool(near and abs(a.period - b.period) <= 0.01 * a.period)
        return bool(a.swing or (np.abs(a.value - b.value) <= _ALIKE * self.scale).all())


def _after(far: Any) -> int:
    """The first step from which `far` stays false."""
    return int(np.flatnonzero(far).max(initial=-1)) + 1


def _period(path: Array, swing: float) -> float | None:
    """The least multiple of the strongest tone's period after which the path repeats."""
    tone, steps = oscillation_of(path, repeats=False).period, np.arange(len(path))
    for period in (tone * turns for turns in range(1, 9)) if tone else ():
        early = steps[steps + period < len(path) - 1]
        later = np.column_stack([np.interp(early + period, steps, channel) for channel in path.T])
        # Interpolation itself errs by up to an eighth of the second difference.
        blur = np.abs(np.diff(path, 2, axis=0)).max() * (period % 1) * (1 - period % 1)
        if len(early) and np.abs(later - path[early]).max() <= _REGULAR * swing + blur:
            return period
    return None


def _onset(path: Array, period: float) -> int:
    """The steps after which each turn's extremes are those of the last turns."""
    length = int(np.ceil(period))
    turns = path[len(path) % length :].reshape(-1, length, path.shape[1])
    extremes = np.concatenate([turns.min(axis=1), turns.max(axis=1)], axis=1)
    late = extremes[-max(len(turns) // 4, 1) :]
    far = (extremes < late.min(axis=0) - _ARRIVED) | (extremes > late.max(axis=0) + _ARRIVED)
    return length * _after(far.any(axis=1))
