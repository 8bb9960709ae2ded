"""What `attractors` returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rnnstab import arguments
from rnnstab.budget import Budget
from rnnstab.dynamics.attractors import floquet
from rnnstab.dynamics.attractors.census import ESCAPED, UNSETTLED, Census
from rnnstab.dynamics.attractors.flow import Flow
from rnnstab.dynamics.attractors.scout import Scout
from rnnstab.dynamics.attractors.starts import joining_later
from rnnstab.dynamics.attractors.traps import Kind, Trap
from rnnstab.dynamics.fixed_points.result import by_modulus
from rnnstab.dynamics.measure.oscillation import Oscillation, oscillation_of
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.running.long_runs import repeating
from rnnstab.solvers.newton import Rows

_REPEATING = (Kind.POINT, Kind.CYCLE)
_SCOUTING = 64  # times the steps of one run, for all scouts together
_LEAST_STEPS = 2048  # for other starts, which may lie nearer to a boundary


@dataclass(frozen=True, eq=False, repr=False)
class Attractor:
    """One attractor of `network` under the periodic `input`, and its `share` of the runs.

    `states` has a row for each step of one period, or else of a stretch of a run; input k leads
    from row k to the next. For a continuum it has where each run ended. `period` is in steps: whole
    for a point or cycle, and None for chaos with no clear rhythm. The rest is worked out on first
    use.
    """

    network: Network
    input: Array
    kind: Kind
    states: Array
    period: float | None
    share: float
    _run: Array  # `states`, or for a continuum the widest run on it

    @property
    def repeats(self) -> bool:
        return self.kind in _REPEATING

    @property
    def moves(self) -> bool:
        return self.kind != Kind.POINT and len(self._run) > 1

    @cached_property
    def outputs(self) -> Array:
        """The output at each of the `states`."""
        if self.kind == Kind.CONTINUUM:
            return self.network.output(self.states, self.input[-1])
        return self._outputs_along(self.states)

    @property
    def swing(self) -> float:
        """From peak to peak, of the output that moves most."""
        return self._oscillation.swing

    @property
    def frequency(self) -> float | None:
        """Of the outputs' strongest tone, in cycles a step; None if they rest."""
        return self._oscillation.frequency

    @cached_property
    @quiet
    def multipliers(self) -> NDArray[np.complex128]:
        """The Floquet multipliers, largest first: how much each mode is left of after a period.

        On a circle or torus these are the sizes of the leading ones. Chaos has none.
        """
        if self._is_periodic:
            values = np.linalg.eigvals(floquet.period_map(self.network, self._run, self.input))
            return values[by_modulus(values)].astype(np.complex128)
        if self.kind == Kind.CHAOS or self.period is None:
            return np.zeros(0, dtype=np.complex128)
        return np.exp(self.exponents * self.period).astype(np.complex128)

    @cached_property
    @quiet
    def exponents(self) -> Array:
        """The Lyapunov exponents, a step: all of a point or cycle, and else the leading ones."""
        if self._is_periodic:
            exponents: Array = np.log(np.abs(self.multipliers)) / len(self._run)
            return exponents
        return floquet.leading_exponents(self.network, self._run[0], self.input)

    @cached_property
    def radii(self) -> Array | None:
        """Exactly one true orbit, of this period, is proved to lie within these of the `states`."""
        return floquet.enclosure(self.network, self.states, self.input) if self.repeats else None

    @cached_property
    def proved(self) -> bool:
        """Whether it is proved that the orbit exists and attracts all that is near it."""
        if self.radii is None:
            return False
        radius = float(abs(self.multipliers[0]))
        return floquet.is_attracting(self.network, self.states, self.radii, self.input, radius)

    @property
    def _is_periodic(self) -> bool:
        return self.period == len(self._run)

    @cached_property
    def _oscillation(self) -> Oscillation:
        return oscillation_of(self._outputs_along(self._run), self._is_periodic)

    def _outputs_along(self, path: Array) -> Array:
        return self.network.output(path, repeating(self.input)(-1, len(path) - 1))

    def __repr__(self) -> str:
        period = "" if self.period in (None, 1) else f", period {self.period:.6g}"
        return f"Attractor({self.kind}{period}, swing {self.swing:.3g}, share {self.share:.1%})"


@dataclass(frozen=True, eq=False, repr=False)
class Attractors(Sequence[Attractor]):
    """The attractors that the runs from `starts` showed, the most reached first.

    `input` is one period, (period, inputs). `ends` has for each start the index of its attractor,
    -1 if the run had not settled after `steps` steps, or -2 if it escaped; `growing` is the entry
    of the state that most of those escaped in. With `fast_tanh`, the `network` is a NAM model with
    its plug-in's curves.
    """

    network: Network
    input: Array
    starts: Array
    ends: Rows
    steps: int
    out_of_time: bool
    growing: int | None
    _items: tuple[Attractor, ...]
    _traps: tuple[Trap, ...]  # those of the items, then any that no run reached
    _limit: int
    _seconds: float
    fast_tanh: bool = False

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    @property
    def unsettled(self) -> float:
        return float(np.mean(self.ends == UNSETTLED))

    @property
    def escaped(self) -> float:
        """The share of runs that overflowed, or were far out and growing at a steady pace."""
        return float(np.mean(self.ends == ESCAPED))

    @property
    def census(self) -> Counter[Kind]:
        return Counter(attractor.kind for attractor in self)

    @cached_property
    @quiet
    def unreached(self) -> tuple[Attractor, ...]:
        """Attractors on which none of the runs ended, so that their share is 0.

        Newton's method finds some that are too slow to reach. And since a periodic input's first
        steps can decide where a run goes, new runs that join it at other phases are tried here.
        """
        net, traps = self.network, list(self._traps)
        if len(self.input) > 1:
            rng, budget = np.random.default_rng(0), Budget.lasting(self._seconds)
            starts = joining_later(net, self.input, self.starts, rng)
            traps = list(
                take_census(net, self.input, starts, self._limit, budget, rng, traps)._traps
            )
        own = {id(trap) for trap in self._traps[: len(self)]}
        others = (t for t in traps if id(t) not in own and t.kind != Kind.CONTINUUM)
        return tuple(Attractor(net, self.input, *trap[:3], 0.0, trap.states) for trap in others)

    @quiet
    def ends_from(self, starts: ArrayLike, *, time_limit: float = 20) -> Rows:
        """`ends`, for other starts. A run to an attractor that is not listed counts as -1."""
        rows = arguments.state_rows(self.network, starts, "starts")
        budget = Budget.lasting(arguments.time_limit(time_limit))
        flow = Flow(self.network, self.input, float(np.abs(rows).max()), budget)
        census = Census(
            flow, list(self._traps[: len(self)]), rows, max(2 * self.steps, _LEAST_STEPS), None
        )
        census.take()
        return census.ends

    def __repr__(self) -> str:
        found = [f"{count} {kind}" for kind, count in self.census.items()] or ["none"]
        others = {"escaped": self.escaped, "unsettled": self.unsettled}
        found += [f"{share:.0%} {name}" for name, share in others.items() if share]
        return f"Attractors({', '.join(found)})"


def take_census(
    net: Network,
    inputs: Array,
    starts: Array,
    limit: int,
    budget: Budget,
    rng: np.random.Generator,
    known: Sequence[Trap] = (),
) -> Attractors:
    """All neutral runs are listed as one continuum, and transient chaos is left out."""
    flow, traps = Flow(net, inputs, float(np.abs(starts).max()), budget), list(known)
    census = Census(flow, traps, starts, limit, Scout(flow, traps, _SCOUTING * limit, rng))
    census.take()
    ends, neutral = census.ends, [k for k, t in enumerate(traps) if t.kind == Kind.CONTINUUM]
    neutral.sort(key=lambda k: -np.ptp(traps[k].states, axis=0).max())
    # One neutral run among many is no sign of a continuum: it is stuck at a marginal point.
    is_continuum = len(neutral) >= min(2, len(starts))
    ends[np.isin(ends, neutral)] = neutral[0] if is_continuum else UNSETTLED
    shares = np.bincount(ends[ends >= 0], minlength=len(traps)) / len(ends)
    order = np.argsort(-shares, kind="stable")
    kept = [k for k in order if shares[k] or traps[k].kind not in (Kind.CHAOS, Kind.CONTINUUM)]
    items = []
    for k in kept[: np.count_nonzero(shares)]:
        kind, run, period = traps[k][:3]
        states = np.array([traps[j].states[0] for j in neutral]) if k in neutral else run
        items.append(Attractor(net, inputs, kind, states, period, float(shares[k]), run))
    ends[ends >= 0] = np.argsort(order)[ends[ends >= 0]]
    grown = np.bincount(census.largest[ends == ESCAPED])
    found = int(grown.argmax()) if len(grown) else None, tuple(items), tuple(traps[k] for k in kept)
    return Attractors(
        net, inputs, starts, ends, census.steps, budget.expired, *found, limit, budget.seconds
    )
