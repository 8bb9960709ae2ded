"""Periodic inputs that climb towards instability, on a network that is turned up to meet them.

Each candidate is an input of its own period and two runs under it. Runs that close in are held a
least distance apart, and runs that part are left free. The gradient of their separation over one
window comes from one backward pass over both.

Far from a witness that gradient leads to the slowest mode, which may never grow. So most candidates
have a gain on the weights. It rises until their runs stay apart and then falls while they do, which
follows a witness of the amplified network back to the real one.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.program.adjoint import pull_back
from rnnstab.program.evaluation import evaluate, result
from rnnstab.search.equilibria import affordable, solve_periodic
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.stiff import run_on, settled
from rnnstab.search.refute.witnesses import Refutation, refute_with
from rnnstab.solvers.newton import Rows

Mask: TypeAlias = NDArray[np.bool_]

CLIMBS_PER_ROUND = 10
# The least is wide enough for single precision, and the others feel basins that are farther off.
_SEPARATIONS = (1e-2, 1e-2, 0.1, 0.5)
# Changes of the log of a gap over one window. A slow mode is steady too, but does not get wide.
_GROWING, _STEADY, _CLOSING, _WIDE = 0.05, -0.02, -0.2, 2.0
_MOST_BOOST, _RISE = 1.5, 0.06  # of the log of the gain; the second is for one climb
_LEAST_FALL, _FALL = 0.01, 0.15  # for one climb, and the share of the boost that is added to it
_STRIDES = (2e-3, 0.1)  # as shares of the box's width
_LONGER, _SHORTER = 1.15, 0.7  # for a stride, as the gradient holds its course or turns back
_FEW = 2  # so many candidates may seem nearer than they are, while their runs settle
_PLAIN_SHARE = 0.3  # of the candidates, which stay on the real network
_RENEWED = 0.25  # the share of those that start afresh after a round
_NEWTON_FLOPS, _NEWTON_STEPS = 2e8, 64  # for one iteration on all those tried in a round
# Every so many rounds, some candidates up to this period get long runs, and some of those a solve.
_STIFF_ROUNDS, _LONGEST_STIFF, _LONG_RUNS, _STIFF_TRIES = 2, 4, 10, 3
_LEAST_GROWTH = -0.05  # an input under which gaps close faster than this is not worth solving


@dataclass
class _Candidates:
    """Every field has a row for each candidate."""

    periods: NDArray[np.int64]
    inputs: Array
    strides: Array
    momentum: Array
    x: Array
    offset: Array  # of the second run from the first
    floor: Array  # the least length of that
    boost: Array  # the log of the gain
    plain: Mask
    needed: Array  # the least boost at which its runs have stayed apart in this round
    growth: Array  # of the log of the gap, for each step

    def __getitem__(self, rows: Rows | Mask) -> "_Candidates":
        return _Candidates(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: Rows | Mask, other: "_Candidates") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)


class Lead(NamedTuple):
    """Two `states` whose runs stayed apart under the cycle of `inputs`, at this log of the gain."""

    inputs: Array
    states: Array
    boost: float


class Population:
    """`count` candidates, whose `periods` all divide `window`."""

    @quiet
    def __init__(self, space: SearchSpace, count: int, window: int, periods: list[int]) -> None:
        self._space, self.count, self.window, self._periods = space, count, window, periods
        self._now, self._rounds = self._fresh(np.resize(periods, count)), 0
        self.distance = np.inf  # the boost that the best few needed in the last round

    @quiet
    def round(self, budget: Budget) -> Refutation | None:
        """Climb, try to prove the best, and replace the worst."""
        if (best := self._climbed(budget)) is None:
            return None
        found, failed = self._refute(best, budget)
        self._now.needed[failed], self._now.growth[failed] = np.inf, -np.inf
        self._select()
        return found

    @quiet
    def scout(self, space: SearchSpace, budget: Budget) -> list[Lead]:
        """A round that proves nothing, on a network whose weights may have moved since the last.

        It gives the leads, nearest first.
        """
        self._space, now = space, self._now
        if (best := self._climbed(budget)) is None:
            return []
        boosted = best.needed > 0
        best[boosted] = now[boosted]
        rows = np.lexsort((-best.growth, best.needed))
        near = best[rows[np.isfinite(best.needed[rows])]]
        self._select()
        pairs = np.stack([near.x, near.x + near.offset], axis=1).astype(np.float64)
        return [
            Lead(inputs[:period], pair, float(boost))
            for inputs, period, pair, boost in zip(
                near.inputs, near.periods, pairs, near.needed, strict=True
            )
        ]

    def _climbed(self, budget: Budget) -> _Candidates | None:
        """Each candidate at its best on the real network, unless time runs out."""
        now = self._now
        best = now[np.arange(len(now.x))]
        now.needed[:], best.growth[:], best.needed[:] = np.inf, -np.inf, np.inf
        for _ in range(CLIMBS_PER_ROUND):
            if (outcome := self._separate(budget)) is None:
                return None
            gradient, apart, closing = outcome
            now.needed[apart] = np.minimum(now.needed, now.boost)[apart]
            better = (now.boost == 0) & (apart | (now.growth > best.growth) & (best.needed > 0))
            best[better] = now[better]
            self._climb(gradient)
            self._adjust_gains(apart, closing)
        return best

    def _fresh(self, periods: NDArray[np.int64]) -> _Candidates:
        space, rng, count = self._space, self._space.rng, len(periods)
        phases = np.arange(self.window) % periods[:, None]
        noise = rng.uniform(-1, 1, (count, self.window, space.net.input_size))
        shares = np.take_along_axis(noise, phases[..., None], axis=1)
        waves = np.sin(2 * np.pi * phases / periods[:, None] + 1.0)[..., None] * noise[:, :1]
        smooth = rng.random((count, 1, 1)) < 0.5
        shares = np.where(smooth, 2.0 * waves + 0.5 * noise[:, 1:2], shares)
        inputs = space.inputs(shares * rng.uniform(0.2, 1.5, (count, 1, 1)))
        x, floor = space.rough(space.starts(count + 1)[1:]), rng.choice(_SEPARATIONS, (count, 1))
        plain = rng.random(count) < _PLAIN_SHARE
        return _Candidates(
            periods,
            inputs,
            strides=10 ** rng.uniform(-2, -1, (count, 1, 1)),
            momentum=np.zeros_like(inputs),
            x=x,
            offset=space.rough(floor * self._directions(count)),
            floor=space.rough(floor),
            boost=np.where(plain, 0.0, rng.uniform(0, 0.4, count)),
            plain=plain,
            needed=np.full(count, np.inf),
            growth=np.full(count, -np.inf),
        )

    def _directions(self, count: int) -> Array:
        offsets = self._space.rng.standard_normal((count, self._space.net.state_size))
        return self._space.rough(offsets / _lengths(offsets))

    def _separate(self, budget: Budget) -> tuple[Array, Mask, Mask] | None:
        """Run one window: the gradient of each gap in the inputs, which runs stayed apart, and
        which closed in. None if time ran out.
        """
        space, now, count = self._space, self._now, len(self._now.x)
        program, x, tape = space.amplified_program, now.x, []
        # A little noise lets a fast mode overtake a slow one that merely decays the least.
        held = _lengths(now.offset) < 1.01 * now.floor
        offset = now.offset + 0.3 * held * now.floor * self._directions(count)
        length = np.where(held, now.floor, _lengths(offset))
        offset *= length / _lengths(offset)
        gains = np.broadcast_to(np.exp(now.boost)[:, None], (self.window, count, 1))
        inputs = space.rough(np.tile(np.dstack([now.inputs.swapaxes(0, 1), gains]), (1, 2, 1)))
        gap = length.astype(np.float64)  # what it would be, had it never been held
        gaps = [gap]
        for u in inputs:
            registers = evaluate(program, np.concatenate([x, x + offset]), u)
            both = result(program, registers)
            x, offset = both[:count], both[count:] - both[:count]
            reached = _lengths(offset)
            gaps.append(gap := gap * (reached / length))
            length = np.maximum(gap.astype(x.dtype), now.floor)
            offset *= (stretch := length / reached)
            tape.append((registers, stretch))
            if budget.expired:
                return None
        gradient, on_offset, on_state = np.empty_like(now.inputs), offset, np.zeros_like(x)
        for k, (registers, stretch) in reversed(list(enumerate(tape))):
            on_offset = on_offset * stretch
            dx, du = pull_back(
                program, registers, np.concatenate([on_state - on_offset, on_offset])
            )
            on_state, on_offset = dx[:count] + dx[count:], dx[count:]
            gradient[:, k] = du[:count, :-1] + du[count:, :-1]
            if budget.expired:
                return None
        sound = (np.abs(x).max(axis=1) < 1e6) & (length[:, 0] < 1e6)
        now.x, now.offset = (np.where(sound[:, None], a, 0) for a in (x, offset))
        levels, skipped = np.log(gaps)[..., 0], self.window // 3
        now.growth = np.where(sound, levels[-1] - levels[skipped], -np.inf)
        now.growth /= self.window - skipped
        change, width = levels[-1] - levels[0], (gap / now.floor)[:, 0]
        # The first growth of a gap that was held may be a passing one.
        apart = sound & ~held[:, 0] & (change > np.where(width > _WIDE, _STEADY, _GROWING))
        closing = (change < _CLOSING) | (width < _WIDE) & (change < _GROWING)
        now.boost[~sound] /= 2
        return np.where(np.isfinite(gradient), gradient, 0.0), apart, closing & sound

    def _climb(self, gradient: Array) -> None:
        space, now = self._space, self._now
        if space.is_point:
            return
        for period in self._periods:  # the mean over the steps of equal phase keeps it periodic
            own = gradient[rows := now.periods == period]
            turns = own.reshape(len(own), self.window // period, period, own.shape[-1])
            gradient[rows] = np.tile(turns.mean(axis=1), (1, self.window // period, 1))
        # Samples that press against the box would otherwise take up the whole stride.
        gradient[np.where(gradient > 0, now.inputs >= space.high, now.inputs <= space.low)] = 0.0
        gradient *= (widths := space.high - space.low)
        gradient /= np.sqrt((gradient**2).mean(axis=(1, 2), keepdims=True)) + 1e-300
        agrees = (gradient * now.momentum).sum(axis=(1, 2), keepdims=True) >= 0
        now.strides = np.clip(now.strides * np.where(agrees, _LONGER, _SHORTER), *_STRIDES)
        now.momentum = 0.5 * (now.momentum + gradient)
        now.inputs = space.clipped(now.inputs + now.strides * widths * now.momentum)

    def _adjust_gains(self, apart: Mask, closing: Mask) -> None:
        """A gain rises fast until it is near one that has been enough."""
        now = self._now
        fall = _LEAST_FALL + _FALL * now.boost
        rise = np.where(np.isfinite(now.needed) | (now.boost > self.distance), fall / 3, _RISE)
        moved = now.boost + np.select([apart, closing], [-fall, rise], 0.0)
        now.boost = np.where(now.plain, 0.0, np.clip(moved, 0.0, _MOST_BOOST))

    def _refute(self, best: _Candidates, budget: Budget) -> tuple[Refutation | None, Rows]:
        """Solve for orbits, short periods first. Runs that stayed apart in vain are named."""
        space, net, apart = self._space, self._space.net, best.needed == 0
        ranked = np.lexsort((-best.growth, np.where(apart, best.periods, np.inf)))
        ranked = ranked[apart[ranked] | (best.growth[ranked] > _LEAST_GROWTH)]
        most = min(affordable(net.program, 1, _NEWTON_FLOPS), _NEWTON_STEPS)
        chosen = ranked[: 2 + np.searchsorted(np.cumsum(best.periods[ranked] + 2), most)]
        unsolved = apart & (best.periods <= _LONGEST_STIFF)
        for period in np.unique(best.periods[chosen]):
            rows = chosen[best.periods[chosen] == period]
            rows = rows[np.argsort(np.abs(best.inputs[rows] - space.rest).max(axis=(1, 2)))]
            pairs = rows[apart[rows]]
            owners = np.r_[rows, pairs]
            points = np.vstack([best.x[rows], best.x[pairs] + best.offset[pairs]])
            for program in dict.fromkeys([space.leashed_program, net.program]):
                cycles = best.inputs[owners, :period]
                roots = solve_periodic(program, points, cycles, max_steps=10, budget=budget)
                points, owners = roots.points[roots.converged], owners[roots.converged]
            unsolved[owners] = False
            for row in rows:
                cycle = best.inputs[row, :period]
                if found := refute_with(net, points[owners == row], cycle, budget):
                    return found, chosen[:0]
        failed = chosen[apart[chosen]]
        self._rounds += 1
        is_due = space.leashed_program is not net.program and self._rounds % _STIFF_ROUNDS == 0
        if not (is_due and unsolved.any()):
            return None, failed
        found, more = self._refute_stiff(best, np.flatnonzero(unsolved), budget)
        return found, np.r_[failed, more]

    def _refute_stiff(
        self, best: _Candidates, rows: Rows, budget: Budget
    ) -> tuple[Refutation | None, Rows]:
        """`_refute`, by way of long runs. Their candidates go on from where those end."""
        space, net, now = self._space, self._space.net, self._now
        rows = rows[np.argsort(-_lengths(best.offset[rows])[:, 0])][:_LONG_RUNS]
        pairs = np.array([best.x[rows], best.x[rows] + best.offset[rows]])
        program = space.roughly(space.leashed_program)
        runs = run_on(program, pairs, space.rough(best.inputs[rows]), budget)
        now.inputs[rows], now.boost[rows] = best.inputs[rows], 0.0
        now.x[rows], now.offset[rows] = runs.ends[0], runs.ends[1] - runs.ends[0]
        tried = space.rng.permutation(np.flatnonzero(runs.lasts))[:_STIFF_TRIES]
        for k in tried:
            cycle = best.inputs[rows[k], : best.periods[rows[k]]]
            starts = [runs.centres[k]] if runs.swings[k] else runs.ends[:, k]
            ends = (settled(space.leashed_program, x, cycle, budget) for x in starts)
            points = np.reshape([x for x in ends if x is not None], (-1, net.state_size))
            roots = solve_periodic(net.program, points, cycle, max_steps=10, budget=budget)
            if found := refute_with(net, roots.points[roots.converged], cycle, budget):
                return found, rows[:0]
        return None, np.r_[rows[~runs.lasts], rows[tried]]

    def _select(self) -> None:
        """The worse half of those with a gain make way for new ones and variants of the best."""
        now, rng = self._now, self._space.rng
        self.distance = float(np.sort(now.needed)[_FEW])
        rows = np.flatnonzero(~now.plain)
        ranked = rows[np.lexsort((-now.growth[rows], now.needed[rows]))]
        worst = ranked[len(ranked) // 2 :]
        stale = np.flatnonzero(
            now.plain & ((rng.random(len(now.x)) < _RENEWED) | np.isinf(now.growth))
        )
        copies, others = worst[::2], np.r_[worst[1::2], stale]
        now[copies] = self._varied(now[rng.choice(ranked[: 1 + len(ranked) // 4], len(copies))])
        now[others] = self._fresh(rng.choice(self._periods, len(others)))
        now.plain[others] = np.isin(others, stale)
        now.boost[stale] = 0.0

    def _varied(self, parents: _Candidates) -> _Candidates:
        """Each with another stride, and often with its cycle stretched to another period."""
        rng, count = self._space.rng, len(parents.x)
        periods = np.where(
            rng.random(count) < 0.5, rng.choice(self._periods, count), parents.periods
        )
        phases = np.arange(self.window) % periods[:, None]
        repeated = (periods % parents.periods == 0) & (rng.random(count) < 0.5)
        sources = np.where(
            repeated[:, None], phases, phases * parents.periods[:, None] // periods[:, None]
        )
        inputs = np.take_along_axis(parents.inputs, sources[..., None], axis=1)
        noise = np.take_along_axis(rng.standard_normal(inputs.shape), phases[..., None], axis=1)
        least, most = np.log(_STRIDES)
        parents.strides = np.exp(rng.uniform(least, most, (count, 1, 1)))
        widths = self._space.high - self._space.low
        parents.inputs = self._space.clipped(inputs + parents.strides * widths * noise)
        parents.periods, parents.momentum = periods, np.zeros_like(inputs)
        return parents


def _lengths(rows: Array) -> Array:
    lengths: Array = np.sqrt(np.vecdot(rows, rows))[:, None] + 1e-12
    return lengths
