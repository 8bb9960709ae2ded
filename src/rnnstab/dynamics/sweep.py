"""`sweep`: equilibria, attractors and verdicts along a parameter."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rnnstab import arguments, arrays
from rnnstab.arguments import input_box, start_count, state_rows, whole
from rnnstab.budget import MAX_SWEEP_VALUES, Budget
from rnnstab.dynamics.attractors.branches import Branch, branches
from rnnstab.dynamics.attractors.finder import attractors
from rnnstab.dynamics.attractors.result import Attractor, Attractors
from rnnstab.dynamics.fixed_points.finder import check_size, default_count, extended, fixed_points
from rnnstab.dynamics.fixed_points.result import FixedPoints, Kind
from rnnstab.dynamics.fixed_points.velocity import Velocity
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.proofs import Box
from rnnstab.search import Verdict, certify
from rnnstab.search.certify import refuted
from rnnstab.search.refute.witnesses import refute_with
from rnnstab.solvers.parallel import parallel_map

PARAMETERS = ("slope", "scale", "input")
_MOST_STARTS = 256  # by default; fewer than for one search, since neighbours help each other
_RUNS, _RUN_STEPS = 64, 4096  # to look for attractors with, at each value


class Station(NamedTuple):
    """One value of the parameter. If the work there failed, only `error` says anything."""

    value: float
    points: FixedPoints | None
    verdict: Verdict | None
    error: Exception | None = None
    attractors: Attractors | None = None

    @property
    def status(self) -> str:
        return "failed" if self.verdict is None else str(self.verdict.status)

    @property
    def moving(self) -> list[Attractor]:
        """The attractors that are not fixed points."""
        return [attractor for attractor in self.attractors or () if attractor.moves]

    @property
    def census(self) -> Counter[Kind]:
        return Counter([] if self.points is None else self.points.kinds)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """A `Station` for each value, in the order given. `channel` is that of a swept input."""

    network: Network
    parameter: str
    channel: int | None
    stations: tuple[Station, ...]

    def __len__(self) -> int:
        return len(self.stations)

    def __iter__(self) -> Iterator[Station]:
        return iter(self.stations)

    def __getitem__(self, index: int) -> Station:
        return self.stations[index]

    @property
    def name(self) -> str:
        return self.parameter if self.channel is None else f"input {self.channel}"

    @property
    def values(self) -> Array:
        return np.array([station.value for station in self])

    @property
    def statuses(self) -> NDArray[np.str_]:
        return np.array([station.status for station in self])

    @property
    def counts(self) -> NDArray[np.intp]:
        """How many fixed points were found at each value."""
        return np.array([station.census.total() for station in self])

    @property
    def bifurcations(self) -> list[tuple[float, float]]:
        """The neighbouring values between which the number or the kinds of points change."""
        pairs = itertools.pairwise(station for station in self if station.error is None)
        return [(a.value, b.value) for a, b in pairs if a.census != b.census]

    @cached_property
    def branches(self) -> list[Branch]:
        """Each attractor, followed through rising values for as long as it lasts."""
        ordered = sorted(self, key=lambda station: station.value)
        return branches([(station.value, station.attractors or ()) for station in ordered])

    def __repr__(self) -> str:
        return f"Sweep({self.name}, {len(self)} values, {len(self.bifurcations)} bifurcations)"


class _Task(NamedTuple):
    """All that a worker needs. The network is varied there, which keeps copies off the wire."""

    net: Network
    parameter: str
    value: float
    u: Array
    box: Box
    starts: Any
    seed: int
    seconds: float


def sweep(
    net: Network,
    parameter: str,
    values: ArrayLike,
    *,
    channel: int | None = None,
    input: ArrayLike | None = None,
    input_range: Any = None,
    starts: ArrayLike | int | None = None,
    time_limit: float = 5,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Sweep:
    """Find fixed points and attractors, and decide stability, at each of a parameter's `values`.

    "slope" sets the activation's slope, "scale" multiplies the recurrent weights, and "input" holds
    the input `channel` at the value. Fixed points are under the constant `input`, and so are the
    verdicts, unless an `input_range` is given for them. `time_limit` is for each proof. The work
    runs in `jobs` processes, one for each core by default, or on the Dask cluster at `scheduler`.
    """
    u, box = _inputs(net, input, input_range)
    check_size(net)
    channel, grid = _channel(net, parameter, channel), _grid(values)
    point, allowed = _held(u, box, channel, 0.0)
    if not allowed.holds(point):
        raise InputError("The constant input lies outside the input range. Move it, or widen that.")
    for extreme in grid.min(), grid.max():
        _varied(net, parameter, extreme)  # refuses what would fail in every worker
    if starts is None:
        starts = min(default_count(Velocity(net, u)), _MOST_STARTS)
    starts = start_count(net, starts) if np.isscalar(starts) else state_rows(net, starts, "starts")
    seed, seconds = arguments.seed(seed), arguments.time_limit(time_limit)
    tasks = [
        _Task(net, parameter, v, *_held(u, box, channel, v), starts, seed, seconds)
        for v in grid.tolist()
    ]

    def each(function: Callable[[Any], Any], work: Sequence[Any], doing: str) -> list[Any]:
        outcomes = []
        for outcome in parallel_map(function, work, jobs=jobs, scheduler=scheduler):
            outcomes.append(outcome)
            if progress:
                progress(f"{doing}: {len(outcomes)} of {len(work)} values done")
        return outcomes

    # The search at each value is then topped up from its neighbours', which mends broken branches.
    found = each(_search, tasks, "Finding fixed points")
    rows = [int(k) for k in np.argsort(grid, kind="stable") if isinstance(found[k], FixedPoints)]
    work = [
        (tasks[k], found[k], np.vstack([found[j].states for j in rows[max(i - 2, 0) : i + 3]]))
        for i, k in enumerate(rows)
    ]
    for k, outcome in zip(rows, each(_decide, work, "Deciding stability"), strict=True):
        found[k] = outcome
    stations = (
        Station(task.value, None, None, outcome) if isinstance(outcome, Exception) else outcome
        for task, outcome in zip(tasks, found, strict=True)
    )
    return Sweep(net, parameter, channel, tuple(stations))


def _inputs(net: Network, input: Any, input_range: Any) -> tuple[Array, Box]:
    point = input_box(net, 0.0 if input is None else input)
    box = point if input_range is None else input_box(net, None, input_range)
    return box.nearest_zero if input is None else point.low, box


def _channel(net: Network, parameter: str, channel: int | None) -> int | None:
    if not isinstance(parameter, str) or parameter not in PARAMETERS:
        raise InputError(f"Cannot sweep {parameter!r:.40}. Choose from {', '.join(PARAMETERS)}.")
    if parameter != "input":
        if channel is not None:
            raise InputError(f"A channel is for a sweep of the input, not of the {parameter}.")
        return None
    if not net.input_size:
        raise InputError("The network takes no input. Sweep its slope or its scale.")
    channel = 0 if channel is None and net.input_size == 1 else channel
    if channel is None or whole(channel, "The channel") >= net.input_size:
        raise InputError(f"Say which input to sweep: a channel from 0 to {net.input_size - 1}.")
    return int(channel)


def _grid(values: ArrayLike) -> Array:
    grid = np.atleast_1d(arrays.numbers(values, "values"))
    if grid.ndim > 1 or not 0 < len(grid) <= MAX_SWEEP_VALUES:
        raise InputError(
            f"values must list 1 to {MAX_SWEEP_VALUES:,} numbers, not shape {grid.shape}."
        )
    return grid


def _varied(net: Network, parameter: str, value: float) -> Network:
    if parameter == "input":
        return net
    return net.with_slope(value) if parameter == "slope" else net.with_scale(value)


def _held(u: Array, box: Box, channel: int | None, value: float) -> tuple[Array, Box]:
    """The input and the box, with the channel at the value."""
    knob = np.arange(len(u)) == channel
    u, low, high = (np.where(knob, value, side) for side in (u, box.low, box.high))
    return u, Box(low, high)


def _search(task: _Task) -> FixedPoints:
    net = _varied(task.net, task.parameter, task.value)
    found = fixed_points(net, task.u, starts=task.starts, seed=task.seed, time_limit=task.seconds)
    return replace(found, starts=found.starts[:64])


def _decide(work: tuple[_Task, FixedPoints, Array]) -> Station:
    task, found, guesses = work
    found = extended(found, guesses, task.seed)
    net, witness = found.network, None
    if len(found) > 1 or found.unstable_modes.any():
        telling = np.lexsort((~found.attracting, ~found.verified))
        budget = Budget.lasting(task.seconds)
        witness = refute_with(net, found.states[telling], task.u[None], budget)
    verdict = (
        refuted(task.box, witness)
        if witness
        else certify(net, input_range=task.box, time_limit=task.seconds, seed=task.seed)
    )
    found.kinds  # noqa: B018  (worked out here, on the worker, and kept)
    # Where the network is proved stable, one run from its one point shows all that there is.
    starts = found.states if verdict.status == "stable" and len(found) == 1 else _RUNS
    ends = attractors(
        net,
        task.u[None],
        starts=starts,
        max_steps=_RUN_STEPS,
        seed=task.seed,
        time_limit=task.seconds,
    )
    return Station(task.value, found, verdict, attractors=ends)
