"""How much a latch or an oscillation matters: where it is worst, and what brings it on."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.dynamics.measure.effects import Effect, Outcome, outcome
from rnnstab.dynamics.measure.trigger import Trigger, find_trigger, nudged
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.running.long_runs import (
    Model,
    Stretch,
    affordable_steps,
    follow,
    mix,
    playing,
    random_starts,
    repeating,
)

_POSITIONS = 11  # of a knob, as marked from 0 to 10
_MOST_SETTINGS = 48  # of all the knobs together
_LEVELS, _FINER = 20, 4  # of a constant input: from rest to each end, and below the weakest hit
_MILDER = 2  # settings at which a trigger is sought, if the worst has none
_RANDOM_STARTS, _CARRIED = 2, 3  # at each setting: fresh runs, and those from the last setting
_FEWEST_STEPS, _MOST_STEPS = 256, 2**16  # to wait for a run to settle
_NEAR = 0.025  # data is at a held input if within this share of each channel's range
_DWELL = 16  # steps that data must stay there, or two turns of an oscillation if that is longer
_PUSHES = ((0.25, 8), (1.0, 8), (1.0, 256))  # towards an escape: a share of the box, and periods
_MOMENTS = 12  # in the data, from which runs are tried


class Scan(NamedTuple):
    """The size of an effect at each of `inputs`, (count, input_size); 0 where none was seen."""

    inputs: Array
    sizes: Array

    @property
    def hits(self) -> Array:
        return self.inputs[self.sizes > 0]


@dataclass(frozen=True, eq=False)
class Severity:
    """An `effect`, and the `trigger` that brings it on from reset.

    It is at the worst knob setting at which a trigger was found, and `milder` has the next worst.
    `settings` has its size over the knobs, and `levels` over weaker and stronger constant inputs.
    `in_data` is the step of the user's data at which it came on.
    """

    effect: Effect
    trigger: Trigger | None = None
    settings: Scan | None = None
    levels: Scan | None = None
    in_data: int | None = None
    milder: tuple[Effect, ...] = ()


class Survey:
    """Measures effects in a bounded `box`, around the input `rest`. `knobs` marks those channels.

    Each method plans its work from the budget that it is given, so that a seed repeats.
    `cut_short` says that a deadline ended the search for an effect.
    """

    def __init__(
        self,
        net: Model,
        box: Box,
        rest: Array,
        knobs: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> None:
        self.net, self.box, self.rest, self.knobs, self.rng = net, box, rest, knobs, rng
        self.cut_short = False

    def effects(self, hold: Array, hints: Array, budget: Budget) -> list[Severity]:
        """What lasts under `hold`, from reset or from beside the `hints`, over all the knobs."""
        if budget.expired:
            self.cut_short = True
            return []
        starts = np.vstack([self.net.reset_state, nudged(hints, self.rng)])
        alone = not self.knobs.any() or len(hold) > 1
        own = self._outcome(hold, starts, budget if alone else budget.part(0.5, work=0.3))
        settings = hold[:0] if alone else self._settings(hold)
        seeds = np.vstack([own.ends[1:], hints])[:_CARRIED]
        others = self._swept(settings, seeds, budget.part(1.0, work=0.7))
        found = []
        for kind in ("latch", "oscillation", "drift"):
            seen = [effect for each in (own, *others) if (effect := each.of_kind(kind))]
            if seen:
                effect, *milder = _one_for_each_hold(sorted(seen, key=lambda e: -e.size))
                scan = _scan(kind, settings, others) if others else None
                found.append(Severity(effect, settings=scan, milder=(*milder[:_MILDER],)))
        return found

    def with_levels(self, found: Severity, budget: Budget) -> Severity:
        """Try other sizes of a constant input, of both signs, at the same knob setting."""
        hold = found.effect.hold
        direction = np.where(self.knobs, 0.0, hold[0] - self.rest)
        if len(hold) > 1 or not direction.any() or found.effect.kind == "drift":
            return found
        base, moved = hold[0] - direction, direction != 0
        room = (np.array([self.box.low, self.box.high]) - base)[:, moved] / direction[moved]
        least, most = min(room.min(axis=0).max(), 0.0), room.max(axis=0).min()
        sizes = {1.0: found.effect.size}

        def at(shares: Array) -> Array:
            inputs: Array = np.clip(base + np.outer(shares, direction), self.box.low, self.box.high)
            return inputs

        def measure(shares: Array, work: float) -> None:
            seeds, part = found.effect.state[None], budget.part(1.0, work=work)
            outcomes = self._swept(at(shares), seeds, part, thorough=False)
            seen = _scan(found.effect.kind, at(shares), outcomes).sizes
            sizes.update(dict(zip(shares, seen, strict=False)) | {1.0: found.effect.size})

        measure(np.union1d(*(np.linspace(0, end, _LEVELS + 1) for end in (least, most))), 0.8)
        if len(sizes) == 1:
            return found
        weakest = min((share for share in sizes if sizes[share]), key=abs)
        below = max((s for s in sizes if 0 <= s * weakest < weakest**2), key=abs, default=weakest)
        measure(np.linspace(below, weakest, _FINER + 2)[1:-1], 0.2)
        shares = sorted(sizes)
        return replace(
            found, levels=Scan(at(np.array(shares)), np.array([sizes[s] for s in shares]))
        )

    def with_trigger(self, found: Severity, budget: Budget) -> Severity:
        """The knobs are left alone, unless only turning them does it."""
        tries = [(effect, self.knobs) for effect in (found.effect, *found.milder)]
        tries += [(found.effect, np.zeros_like(self.knobs))] * bool(self.knobs.any())
        for effect, fixed in tries if self.net.input_size else ():
            part = budget.part(1.0, work=1 / len(tries))
            if trigger := self._trigger(effect, fixed, part):
                return replace(found, effect=effect, trigger=trigger)
        return found

    def _trigger(self, effect: Effect, fixed: NDArray[np.bool_], budget: Budget) -> Trigger | None:
        net, hold = self.net, effect.hold
        if effect.from_reset:
            end = Stretch.between(0, effect.steps, net.reset_state, effect.state)
            return Trigger(hold[:0], hold, effect.steps, end, end)
        low = np.minimum(np.where(fixed, np.inf, self.box.low), hold.min(axis=0))
        high = np.maximum(np.where(fixed, -np.inf, self.box.high), hold.max(axis=0))
        if effect.kind == "drift":
            return self._escape_trigger(effect, low, high, budget)
        hints = effect.state[None]
        found = find_trigger(
            net, hold, hints, low, high, budget=budget, rng=self.rng, to_hints=True
        )
        if found is None or effect.kind != "oscillation":
            return found
        return replace(found, hold_steps=found.hold_steps + effect.steps)  # long enough to measure

    def _escape_trigger(
        self, effect: Effect, low: Array, high: Array, budget: Budget
    ) -> Trigger | None:
        """An escape never settles, so corners of the box are tried, weak ones first."""
        net, hold = self.net, effect.hold
        corners = np.vstack([low, high, mix(low, high, self.rng.random((6, len(low))).round())])
        steps = self._steps(budget, len(corners) * len(_PUSHES))
        for share, turns in _PUSHES:
            level = repeating(hold)(0, turns * len(hold))[:, None]
            pulses = level + share * (corners - level)
            x = np.tile(net.reset_state, (len(corners), 1))
            after = follow(net, x, playing(pulses), 0, len(pulses), budget).last
            if lost := outcome(net, hold, after, steps, budget).of_kind("drift"):
                row = next(k for k, x in enumerate(after) if np.array_equal(x, lost.state, True))
                end = Stretch.between(0, lost.steps, net.reset_state, lost.state)
                return Trigger(pulses[:, row], hold, lost.steps, end, end)
        return None

    @quiet
    def with_data(
        self, found: Severity, data: Array, free: NDArray[np.bool_], budget: Budget, *, pauses: bool
    ) -> Severity:
        """Whether the data comes to the held input in a state from which the effect follows.

        The `free` channels are set as the effect needs. Data that `pauses` may stop anywhere.
        """
        effect, net = found.effect, self.net
        data = np.where(free, effect.hold[0], data[: affordable_steps(net, budget) // 2])
        silent = pauses and bool((self.knobs | (effect.hold == self.rest)).all())
        moments = np.arange(1, len(data) + 1) if silent else self._dwelling(found, data)
        chosen = moments[np.linspace(0, len(moments) - 1, min(len(moments), _MOMENTS)).astype(int)]
        steps = self._steps(budget.part(1.0, work=0.5 / max(len(chosen), 1)), 2)
        x, done = net.reset_state, 0
        for moment in chosen.tolist():
            x, done = follow(net, x, playing(data), done, moment, budget).last, moment
            # The data may be at another level or setting than the effect was measured at.
            hold = data[moment - 1 : moment] if len(effect.hold) == 1 else effect.hold
            hold = np.where(self.knobs, hold, self.rest) if silent else hold
            if not budget.expired and _follows(effect, net, hold, x, steps, budget):
                return replace(found, in_data=moment)
        return found

    def _dwelling(self, found: Severity, data: Array) -> NDArray[np.intp]:
        """The counts of steps after which the data has just stayed at an input with the effect."""
        effect, hold = found.effect, found.effect.hold
        slack, period = _NEAR * (self.box.high - self.box.low) + 1e-6, len(hold)
        dwell = max(_DWELL, round(2 / effect.frequency) if effect.frequency else 0)
        dwell = period * -(-dwell // period)
        ends = np.arange(dwell, len(data) + 1)
        if period > 1:
            for back in range(1, dwell + 1):
                ends = ends[(np.abs(data[ends - back] - hold[-back % period]) <= slack).all(axis=1)]
            return ends
        scans = [scan.hits for scan in (found.settings, found.levels) if scan is not None]
        near = [(np.abs(data - u) <= slack).all(axis=1) for u in np.vstack([hold, *scans])]
        counts = np.concatenate([[0], np.cumsum(np.any(near, axis=0))])
        return np.extract(counts[ends] - counts[ends - dwell] == dwell, ends)

    def _steps(self, budget: Budget, runs: int) -> int:
        return min(affordable_steps(self.net, budget, runs), _MOST_STEPS)

    def _outcome(self, hold: Array, starts: Array, budget: Budget) -> Outcome:
        found = outcome(self.net, hold, starts, self._steps(budget, len(starts)), budget)
        self.cut_short |= budget.expired
        return found

    def _settings(self, hold: Array) -> Array:
        """The input with each knob turned through its range, the rest midway; then others."""
        knobs, low, high = np.flatnonzero(self.knobs), self.box.low, self.box.high
        lines = np.full((len(knobs), _POSITIONS, len(knobs)), 0.5)
        for knob, line in enumerate(lines):
            line[:, knob] = np.arange(_POSITIONS) / (_POSITIONS - 1)
        shares = list(np.concatenate(lines))
        if len(knobs) > 1:
            corners = itertools.product([0.0, 1.0], repeat=len(knobs))
            spare = max(_MOST_SETTINGS - len(shares), _POSITIONS)
            extra = [np.array(corner) for corner in itertools.islice(corners, spare // 2)]
            shares += [*extra, *self.rng.random((spare - len(extra), len(knobs))).round(1)]
        settings = np.tile(hold, (len(shares), 1))
        settings[:, knobs] = mix(low[knobs], high[knobs], np.array(shares))
        return settings

    def _swept(
        self, inputs: Array, seeds: Array, budget: Budget, *, thorough: bool = True
    ) -> list[Outcome]:
        """Each constant input in turn; nothing if the budget does not cover them all.

        Runs are carried from one to the next, down and then up, since an attractor with a small
        basin is most easily entered from a setting where it is the only one.
        """
        net, work = self.net, affordable_steps(self.net, budget)
        runs = 2 + thorough * (_RANDOM_STARTS + 3) + _CARRIED
        if not len(inputs) or work < _FEWEST_STEPS * runs * len(inputs):
            return []
        expected, downward = work // runs, []
        steps = min(work // (runs * len(inputs)), _MOST_STEPS)
        x = net.reset_state
        for u in inputs[::-1] if thorough else ():
            after = follow(net, x, repeating(u[None]), 0, min(steps, 4096), budget, expected).last
            x = after if np.isfinite(after).all() else net.reset_state
            downward.append(x)
        outcomes: list[Outcome] = []
        for number, u in enumerate(inputs):
            starts = [
                net.reset_state,
                seeds,
                outcomes[-1].ends[-_CARRIED:] if outcomes else seeds[:0],
            ]
            if thorough:
                fresh = random_starts(net, _RANDOM_STARTS, net.reset_state, self.rng)
                starts += [fresh, downward.pop()]
            # What the quick settings leave goes to the slow ones.
            steps = min(2 * work // (runs * (len(inputs) - number)), _MOST_STEPS)
            found = outcome(
                net, u[None], np.vstack(starts), max(steps, _FEWEST_STEPS), budget, expected
            )
            outcomes.append(found)
            work -= found.work
            if budget.expired:
                break
        self.cut_short |= thorough and budget.expired
        return [] if budget.expired else outcomes


def _one_for_each_hold(effects: Iterable[Effect]) -> Iterable[Effect]:
    first: dict[bytes, Effect] = {}
    for effect in effects:
        first.setdefault(effect.hold.tobytes(), effect)
    return first.values()


def _scan(kind: str, inputs: Array, outcomes: Iterable[Outcome]) -> Scan:
    effects = (each.of_kind(kind) for each in outcomes)
    return Scan(inputs, np.array([0.0 if effect is None else effect.size for effect in effects]))


def _follows(effect: Effect, net: Model, hold: Array, x: Array, steps: int, budget: Budget) -> bool:
    """Whether the run from `x` under `hold` has an effect of this kind."""
    if effect.kind == "drift" and effect.from_reset:
        return True
    starts = np.array([net.reset_state, x] if effect.kind == "latch" else [x])
    return outcome(net, hold, starts, steps, budget).of_kind(effect.kind) is not None
