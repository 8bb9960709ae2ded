"""Refute with a periodic input: climb the growth of a perturbation, then solve for the orbit.

Each candidate is an input of its own period, a state, and a second run held a small distance away.
The gradient of their separation over one window comes from one backward pass over both runs.
"""

from collections.abc import Iterator

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.program.adjoint import pull_back
from rnnstab.program.evaluation import evaluate, result
from rnnstab.search.equilibria import affordable, solve_periodic
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.witnesses import Refutation, refute_with

_WINDOW = 48
_PERIODS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 48)  # each divides the window
_SEPARATION = 1e-2  # wide enough for single precision, and to feel a nearby basin
_CLIMBS_PER_ROUND = 10
_ROUNDS_PER_POPULATION = 4
_NEWTON_FLOPS = 2e8  # for one step on all the candidates
_LEAST_GROWTH = -0.05  # an input under which gaps close faster than this is not worth solving
_PROOF_FLOPS = 1e10  # verifying an orbit costs period² n³, so large networks get short periods


def refute_periodic(space: SearchSpace, rounds: int, budget: Budget) -> Iterator[Refutation | None]:
    """The outcome of each round, so that the caller can show progress and stop."""
    for number in range(rounds):
        if number % _ROUNDS_PER_POPULATION == 0:
            population = _Population(space)
        for _ in range(_CLIMBS_PER_ROUND):
            if not population.climb(budget):
                return
        yield population.refute(budget)


class _Population:
    @quiet
    def __init__(self, space: SearchSpace) -> None:
        self._space, net, rng = space, space.net, space.rng
        periods = [p for p in _PERIODS if p == 1 or p * p * net.state_size**3 <= _PROOF_FLOPS]
        self._periods = np.sort(np.resize(periods, 40 if net.state_size <= 128 else 20))
        count, steps = len(self._periods), np.arange(_WINDOW)
        # Averaging over the steps of equal phase keeps each input periodic.
        same_phase = (steps[:, None] - steps) % self._periods[:, None, None] == 0
        self._fold = same_phase * (self._periods / _WINDOW)[:, None, None]
        phases = steps % self._periods[:, None]
        noise = rng.uniform(-1, 1, (count, _WINDOW, net.input_size))
        shares = np.take_along_axis(noise, phases[..., None], axis=1)
        waves = np.sin(2 * np.pi * phases / self._periods[:, None] + 1.0)[..., None] * noise[:, :1]
        shares[::2] = (2.0 * waves + 0.5 * noise[:, 1:2])[::2]
        self._inputs = space.inputs(shares * rng.uniform(0.2, 1.5, (count, 1, 1)))
        self._stride = 0.1 * 10 ** rng.uniform(-1, 0, (count, 1, 1)) * (space.high - space.low)
        self._momentum = np.zeros_like(self._inputs)
        self._x = space.rough(space.starts(count + 1)[1:])
        self._offset = self._fresh_offsets()
        self._best = (np.full(count, -np.inf), self._inputs, self._x)

    def _fresh_offsets(self) -> Array:
        offsets = self._space.rng.standard_normal(self._x.shape)
        return self._space.rough(offsets / np.linalg.norm(offsets, axis=1, keepdims=True))

    @quiet
    def climb(self, budget: Budget) -> bool:
        """One step of gradient ascent on every input; False if time ran out."""
        space, count = self._space, len(self._x)
        program, x, tape = space.rough_program, self._x, []
        # A little noise lets a fast mode overtake a slow one that merely decays the least.
        offset = self._offset + 0.3 * self._fresh_offsets()
        inputs = space.rough(np.tile(self._inputs.swapaxes(0, 1), (1, 2, 1)))
        for u in inputs:
            registers = evaluate(program, np.concatenate([x, x + _SEPARATION * offset]), u)
            both = result(program, registers)
            x, offset = both[:count], both[count:] - both[:count]
            length = np.sqrt(np.vecdot(offset, offset))[:, None] + 1e-12
            offset /= length
            tape.append((registers, length / _SEPARATION))
            if budget.expired:
                return False
        growth = np.log([factor[:, 0] for _, factor in tape[_WINDOW // 3 :]]).mean(axis=0)
        gradient, on_offset, on_state = np.empty_like(self._inputs), offset, np.zeros_like(x)
        for k, (registers, factor) in reversed(list(enumerate(tape))):
            on_offset = on_offset / factor
            dx, du = pull_back(
                program, registers, np.concatenate([on_state - on_offset, on_offset])
            )
            on_state, on_offset = dx[:count] + dx[count:], dx[count:]
            gradient[:, k] = du[:count] + du[count:]
        self._advance(x, offset, growth, self._fold @ gradient)
        return True

    def _advance(self, x: Array, offset: Array, growth: Array, gradient: Array) -> None:
        sound = (np.abs(x).max(axis=1) < 1e6) & np.isfinite(gradient.sum(axis=(1, 2)))
        sound &= np.isfinite(offset.sum(axis=1))
        self._x = np.where(sound[:, None], x, 0 * self._x)
        self._offset = np.where(sound[:, None], offset, 0 * self._offset)
        better = sound & (growth > self._best[0])
        self._best = (
            np.where(better, growth, self._best[0]),
            np.where(better[:, None, None], self._inputs, self._best[1]),
            np.where(better[:, None], x, self._best[2]),
        )
        gradient = np.where(sound[:, None, None], gradient, 0.0) * self._stride
        gradient /= np.sqrt((gradient**2).mean(axis=(1, 2), keepdims=True)) + 1e-300
        self._momentum = 0.5 * (self._momentum + gradient)
        self._inputs = self._space.clipped(self._inputs + self._stride * self._momentum)

    @quiet
    def refute(self, budget: Budget) -> Refutation | None:
        """Solve for the orbits of the best inputs since the last call, short periods first."""
        space, net, (growth, inputs, x) = self._space, self._space.net, self._best
        self._best = (np.full(len(x), -np.inf), inputs, x)
        ranked = np.argsort(-growth)
        ranked = ranked[growth[ranked] > _LEAST_GROWTH]
        spent = np.cumsum(self._periods[ranked] + 2)
        chosen = ranked[: 2 + np.searchsorted(spent, affordable(net.program, 1, _NEWTON_FLOPS))]
        for period in np.unique(self._periods[chosen]):
            rows = chosen[self._periods[chosen] == period]
            cycles, starts = inputs[rows, :period], x[rows].astype(np.float64)
            roots = solve_periodic(net.program, starts, cycles, max_steps=10, budget=budget)
            for row in np.argsort(np.abs(cycles - space.rest).max(axis=(1, 2))):
                if budget.expired:
                    return None
                if not roots.converged[row]:
                    continue
                if found := refute_with(net, roots.points[row, None], cycles[row], budget):
                    return found
        return None
