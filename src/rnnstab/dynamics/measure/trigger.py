"""Search for an input that takes a network from its reset state to another attractor."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.running.long_runs import (
    Feed,
    Model,
    Runs,
    Stretch,
    affordable_steps,
    follow,
    mix,
    playing,
    repeating,
    resolution,
    stages,
)

_POPULATION, _FINALISTS = 48, 4  # pulses tried at once, and those followed until they settle
_PULSES = (8, 64, 512, 4096)  # lengths, in steps
_GENERATIONS = 12  # for each length of pulse
_MOST_SAMPLES = 2**23  # in one population of pulses: 64 MB
# Two stretches fill the same box if its sides differ by less than this share of its width, and
# different boxes if by more than that one. In between, a run is followed further.
_SAME_BOX, _OTHER_BOX = 0.01, 0.1
_SURE = 0.25  # a pulse that gets this near a target, for its distance from home, should work
_VOLUMES = 2.0 ** (-np.arange(1, 21) / 2)  # shares of a pulse that works, 3 dB apart, to -60 dB


@dataclass(frozen=True, eq=False)
class Trigger:
    """From the reset state, `pulse` and then `hold`, repeated, end in `other` rather than `home`.

    `home` is where `hold` alone leads. Each is the last stretch of a run that has settled. The
    pulse is empty if the hold alone brings on what was sought, and then the two are the same.
    """

    pulse: Array
    hold: Array
    hold_steps: int
    home: Stretch
    other: Stretch

    @property
    def channels(self) -> list[int]:
        """The inputs that the pulse moves. The others follow the hold."""
        moved = ~np.isclose(self.pulse, repeating(self.hold)(0, len(self.pulse)), 1e-6, 0)
        return [int(channel) for channel in np.flatnonzero(moved.any(axis=0))]

    @property
    def signal(self) -> Array:
        """The input to play, (steps, input_size): the pulse, then the hold until all settles."""
        return np.concatenate([self.pulse, repeating(self.hold)(0, self.hold_steps)])


@quiet
def find_trigger(
    net: Model,
    hold: Array,
    hints: Array,
    low: Array,
    high: Array,
    *,
    budget: Budget,
    rng: np.random.Generator,
    to_hints: bool = False,
) -> Trigger | None:
    """A pulse within `low` and `high` after which the periodic input `hold` leads somewhere new.

    `hints` are states that may lie in the basin of another attractor. With `to_hints`, only the
    attractors that they lead to count. The pulse is then turned down as far as it safely goes.
    """
    search = _Search(net, hold, budget, to_hints)
    if not search.find_attractors(hints, rng):
        return None
    lengths = [-(-length // len(hold)) * len(hold) for length in _PULSES]
    populations = {length: _simple_pulses(hold, low, high, length, rng) for length in lengths}
    elites: dict[int, Array] = {}
    # Plain pulses of every length come first: they are the easiest to understand and to replay.
    for _, length in itertools.product(range(_GENERATIONS), lengths):
        if search.work < length * _POPULATION or budget.expired:
            continue
        if length * _POPULATION * net.input_size > _MOST_SAMPLES:
            continue
        pulses = next(populations[length])
        if length in elites:
            mutants = _mutated(elites[length], low, high, rng)
            pulses = np.concatenate([mutants, pulses[:, : _POPULATION // 4]], axis=1)
        pulses = _in_single_precision(pulses, low, high)
        trigger, elites[length] = search.try_pulses(pulses)
        if trigger is not None:
            return search.turned_down(trigger, low, high)
    return None


def held(
    net: Model, x: Array, hold: Array, steps: int, budget: Budget, expected: int = 0
) -> Iterator[tuple[Stretch, NDArray[np.bool_]]]:
    """Stretches of runs under the periodic `hold`, and whether each repeated its last stretch."""
    period, before = len(hold), None
    periods = steps // period
    turns = stages(periods, first=-(-32 // period), growth=1.5)
    # The last span is left out: it is short, and would look steady.
    spans = ((start * period, stop * period) for start, stop in turns if stop < periods)
    runs = Runs.of(net, x, repeating(hold), spans, budget, expected)
    for last in runs:
        if before is not None and not runs.out_of_time:
            slack = _SAME_BOX * last.width + 1e-6 * np.abs(last.first).max(axis=1, initial=1.0)
            slack = slack + resolution(net, last.last).max(axis=-1)
            yield last, _distance(before, last) <= slack
        before = last


def is_elsewhere(ends: Stretch, home: Stretch) -> NDArray[np.bool_]:
    """Whether each run fills another box than the home run does, whatever its phase."""
    return _distance(ends, home) > _OTHER_BOX * np.maximum(ends.width, home.width) + 1e-4


def nudged(hints: Array, rng: np.random.Generator) -> Array:
    """Starts on both sides of each hint, which may be a saddle with a basin on each."""
    nudge = rng.choice([-1e-3, 1e-3], hints.shape)
    return np.concatenate([hints + nudge, hints - nudge])


class _Search:
    def __init__(self, net: Model, hold: Array, budget: Budget, to_hints: bool) -> None:
        self.net, self.hold, self.budget, self.to_hints = net, hold, budget, to_hints
        self.work = affordable_steps(net, budget)
        self.settling_steps = 0

    @property
    def expected(self) -> int:
        """Steps in all, once the attractors are known: each population has to settle."""
        return _GENERATIONS * self.settling_steps

    def run(self, x: Array, feed: Feed, steps: int) -> Array:
        self.work -= steps * len(x)
        return follow(self.net, x, feed, 0, steps, self.budget, self.expected).last

    def held(self, x: Array, steps: int) -> Iterator[tuple[Stretch, NDArray[np.bool_]]]:
        for last, steady in held(self.net, x, self.hold, steps, self.budget, self.expected):
            self.work -= (last.stop - last.start) * len(x)
            yield last, steady

    def find_attractors(self, hints: Array, rng: np.random.Generator) -> bool:
        """Whether the home run and some run from beside a hint settle in different places."""
        starts = np.vstack([self.net.reset_state, nudged(hints, rng)])
        for ends, steady in self.held(starts, self.work // (2 * len(starts))):
            self.home = one_run(ends, 0)
            found = steady & is_elsewhere(ends, self.home)
            if steady[0] and found.any():
                self.targets, self.settling_steps = ends.last[found], ends.stop
                self.wanted = [one_run(ends, int(row)) for row in np.flatnonzero(found)]
                return True
            if steady.all():
                break
        return False

    def try_pulses(self, pulses: Array) -> tuple[Trigger | None, Array]:
        """The first of the most promising pulses that works, and those pulses."""
        starts = np.tile(self.net.reset_state, (pulses.shape[1], 1))
        after = self.run(starts, playing(pulses), len(pulses))
        # The fast part of the transient would hide the slow part, which decides the outcome.
        glimpse = len(self.hold) * max(1, self.settling_steps // len(self.hold) // 32)
        x = self.run(after, repeating(self.hold), glimpse)
        to_target = np.linalg.norm(x[:, None] - self.targets, axis=2).min(axis=1)
        scores = to_target / (to_target + np.linalg.norm(x - self.home.last, axis=1))
        # Among pulses that all look sure to work, the simplest, which come first, are kept.
        best = np.argsort(np.maximum(scores, _SURE), kind="stable")[:_FINALISTS]
        for ends, steady in self.held(after[best], 4 * self.settling_steps):
            elsewhere = is_elsewhere(ends, self.home)
            if not elsewhere.any():
                break
            if ends.stop >= self.settling_steps and (arrived := self.arrived(ends, steady)).any():
                row = int(arrived.argmax())
                pulse, other = pulses[:, best[row]].copy(), one_run(ends, row)
                return Trigger(pulse, self.hold, ends.stop, self.home, other), pulses[:, best]
        return None, pulses[:, best]

    def arrived(self, ends: Stretch, steady: NDArray[np.bool_]) -> NDArray[np.bool_]:
        if self.to_hints:
            steady = steady & np.any([~is_elsewhere(ends, aim) for aim in self.wanted], axis=0)
        return steady & is_elsewhere(ends, self.home)

    def turned_down(self, trigger: Trigger, low: Array, high: Array) -> Trigger:
        """The pulse at the least of the `_VOLUMES` that works, as do all above it and the next.

        The one below is kept in hand, so that a runtime which rounds differently agrees.
        """
        self.work = max(self.work, affordable_steps(self.net, self.budget) // 2)
        level = repeating(self.hold)(0, len(trigger.pulse))[:, None]
        pulses = level + _VOLUMES[:, None] * (trigger.pulse[:, None] - level)
        pulses, found = _in_single_precision(pulses, low, high), [trigger]
        for pulse in pulses.swapaxes(0, 1):
            if self.work < 0 or not (quieter := self.replayed(pulse, trigger.other)):
                break
            found.append(quieter)
        return found[-2:][0]

    def replayed(self, pulse: Array, aim: Stretch) -> Trigger | None:
        after = self.run(self.net.reset_state[None], playing(pulse), len(pulse))
        for ends, steady in self.held(after, 8 * self.settling_steps):
            if steady[0] and not is_elsewhere(ends, aim)[0]:
                return Trigger(pulse, self.hold, ends.stop, self.home, one_run(ends, 0))
            if not is_elsewhere(ends, self.home)[0]:
                break
        return None


def one_run(batch: Stretch, row: int) -> Stretch:
    return Stretch(batch.start, batch.stop, *(part[row] for part in batch[2:]))


def _distance(a: Stretch, b: Stretch) -> Array:
    distance: Array = np.maximum(np.abs(a.low - b.low), np.abs(a.high - b.high)).max(axis=-1)
    return distance


def _simple_pulses(
    hold: Array, low: Array, high: Array, length: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Populations (length, pulses, inputs) of constants, square waves and held noise.

    Those that move a single channel come first, since the other channels may be knobs.
    """
    channels, times = len(low), np.arange(length)
    while True:
        pulses = np.repeat(repeating(hold)(0, length)[:, None], _POPULATION, axis=1)
        for k in range(_POPULATION):
            one_channel = k < _POPULATION // 2
            moved = [k // 6 % channels] if one_channel else list(range(channels))
            dwell = length if k % 6 < 3 else max(1, int(length ** rng.random() / 2))
            shares = rng.random((-(-length // dwell), len(moved)))
            if k % 6 < 2:
                shares = np.full_like(shares, k % 2) if one_channel else shares.round()
            elif k % 6 == 3:
                shares = (shares[0].round() + np.arange(len(shares))[:, None]) % 2
            pulses[:, k, moved] = mix(low[moved], high[moved], shares[times // dwell])
        yield pulses


def _mutated(elites: Array, low: Array, high: Array, rng: np.random.Generator) -> Array:
    """The elites, then copies with one span moved; spans near the end matter most."""
    length = len(elites)
    pulses = np.tile(elites, (1, 3 * _POPULATION // 4 // _FINALISTS, 1))
    for k in range(_FINALISTS, pulses.shape[1]):
        start = length - int((length + 1) ** rng.random())
        stop = start + int((length - start + 1) ** rng.random())
        step = (high / 2 - low / 2) * rng.standard_normal(len(low)) * 2 ** rng.uniform(-2, 1)
        pulses[start:stop, k] += step
    return pulses


def _in_single_precision(pulses: Array, low: Array, high: Array) -> Array:
    """What is tested is what a float32 file will hold, unless that would leave the box."""
    return np.clip(pulses.astype(np.float32).astype(np.float64), low, high)
