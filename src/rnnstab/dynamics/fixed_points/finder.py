"""`fixed_points`: search, verify, and try to prove that none was missed."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rnnstab import arguments
from rnnstab.arguments import input_box, start_count, state_rows
from rnnstab.bounds.completeness import MAX_DIMENSION, Coordinates, WholeState, cover
from rnnstab.bounds.distances import error_bounds
from rnnstab.bounds.gated_reduction import GatedReduced, resting_cell
from rnnstab.bounds.reduction import Reduced, feedback
from rnnstab.budget import MAX_DENSE_STATES, Budget
from rnnstab.data import open_data, read_data
from rnnstab.dynamics.fixed_points import continua
from rnnstab.dynamics.fixed_points.multistart import Multistart
from rnnstab.dynamics.fixed_points.result import FixedPoints
from rnnstab.dynamics.fixed_points.starts import data_starts, default_starts, typical_size
from rnnstab.dynamics.fixed_points.velocity import Velocity, distinct, magnitude
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs import Box
from rnnstab.proofs.unstable.orbits import enclose_equilibria
from rnnstab.search.equilibria import unrolling_cost
from rnnstab.search.prove.prover import Prover
from rnnstab.solvers.low_rank import low_rank_factors

_PILOT = 8  # starts that are tried before a certificate is
_MOST_SUSPECTS = 1024  # states that one failed subdivision may add to the search
_FARTHEST = 1e-6  # from a verified point to the true one, relative to its size
_WORK = 2**33  # default starts times the cost of a Newton step


def fixed_points(
    net: Network,
    input: ArrayLike | None = None,
    *,
    starts: ArrayLike | int | None = None,
    data: ArrayLike | None = None,
    seed: int = 0,
    time_limit: float = 20,
    progress: Callable[[str], None] | None = None,
) -> FixedPoints:
    """Find the states that `net` keeps in place under a constant input, zero by default.

    `starts` are states to search from, or how many to draw: from the run on `data` if that is
    given, and otherwise from runs with random starts. The search also looks around each point that
    it finds. `time_limit`, in seconds, bounds the proof that the list is complete.
    """
    box = input_box(net, 0.0 if input is None else input)
    seconds, rng = arguments.time_limit(time_limit), np.random.default_rng(arguments.seed(seed))
    check_size(net)
    samples = None if data is None else _samples(data, net, box)
    return _search(
        Velocity(net, box.low), starts, samples, seconds, rng, progress or (lambda _: None)
    )


def _samples(data: Any, net: Network, box: Box) -> Array:
    given = open_data(data)
    if not given.samples.size:
        raise InputError("The data is empty. Give some steps of input, or leave the data out.")
    return read_data(given, net, box, trials=True).samples


def check_size(net: Network) -> None:
    if net.state_size > MAX_DENSE_STATES:
        raise InputError(
            f"{net.state_size:,} states is past the limit of {MAX_DENSE_STATES:,} for fixed "
            "points. rnnstab.relax finds the attracting ones of any network."
        )


def default_count(velocity: Velocity) -> int:
    cost = velocity.solve_cost + unrolling_cost(velocity.net.program)
    return int(np.clip(_WORK // cost, 32, 1024))


class _Listing(NamedTuple):
    """`radii` are infinite for a point that is not verified. `members` sample each continuum."""

    states: Array
    radii: Array
    members: list[Array | None]

    @property
    def verified(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.radii).all(axis=1))


@quiet
def _search(
    velocity: Velocity,
    given: Any,
    data: Array | None,
    seconds: float,
    rng: np.random.Generator,
    tell: Callable[[str], None],
) -> FixedPoints:
    net, u = velocity.net, velocity.u
    starts, scale = _starts(velocity, given, data, rng)
    search, prover = (
        Multistart(velocity, scale, rng, tell),
        Prover(net, Box(u, u), 1.0, tighten=False),
    )

    def result(listing: _Listing, proof: str | None) -> FixedPoints:
        return _result(velocity, listing, proof, starts)

    def certified(listing: _Listing, share: float, thorough: bool) -> FixedPoints | None:
        if len(listing.states) != 1 or listing.members[0] is not None:
            return None
        tell("Looking for a certificate")
        proof = prover.attempt(Budget.lasting(share * seconds), thorough=thorough).certificate
        if proof is None:
            return None
        if not listing.verified[0]:  # on a kink, Krawczyk's test is weaker than a certificate
            (bound,) = error_bounds(net, proof, listing.states, u)
            if not bound <= _FARTHEST * magnitude(listing.states)[0]:
                return None
            listing = listing._replace(radii=np.full(listing.states.shape, bound))
        return result(listing, "certificate")

    # A contraction has one fixed point, and needs no wide search.
    lone = not len(search.follow(starts[:_PILOT])) and len(search.found) == 1
    if lone and (found := certified(_list(velocity, search.found, rng), 0.5, thorough=False)):
        return found
    search.try_starts(starts)
    search.fast_forward(np.vstack([net.reset_state, starts[: 0 if len(search.found) else _PILOT]]))
    search.explore(len(starts))
    tell(f"Verifying {len(search.found):,} points")
    listing, budget = _list(velocity, search.found, rng), Budget.lasting(seconds)
    for coordinates in coordinate_systems(net, u):
        while listing.verified.all():
            tell("Proving that there are no others")
            coverage = cover(coordinates, Interval.around(listing.states, listing.radii), budget)
            if coverage.complete:
                return result(listing, "subdivision")
            suspects = coverage.suspects[distinct(coverage.suspects, 1e-7)][:_MOST_SUSPECTS]
            longer = _list(velocity, np.vstack([listing.states, suspects]), rng)
            if len(longer.states) <= len(listing.states):
                break
            listing = longer
    found = result(listing, None)
    if len(found) == 1 and not found.unstable_modes[0]:
        return certified(listing, 0.1, thorough=True) or found
    return found


def _result(velocity: Velocity, listing: _Listing, proof: str | None, starts: Array) -> FixedPoints:
    order = np.lexsort(np.round(listing.states, 6).T[::-1])
    states, members = listing.states[order], tuple(listing.members[k] for k in order)
    residuals, radii = velocity.residuals(states), listing.radii[order]
    return FixedPoints(velocity.net, velocity.u, states, residuals, radii, members, proof, starts)


@quiet
def extended(found: FixedPoints, guesses: Array, seed: int) -> FixedPoints:
    """`found`, with any other fixed points that are near the guesses."""
    if found.complete or not len(guesses):
        return found
    velocity, rng = Velocity(found.network, found.input), np.random.default_rng(seed)
    search = Multistart(velocity, typical_size(found.starts), rng, lambda _: None)
    search.add(np.vstack([found.states, *(own for own in found.continua if own is not None)]))
    known = len(search.found)
    search.follow(guesses)
    if len(search.found) == known:
        return found
    return _result(velocity, _list(velocity, search.found, rng), None, found.starts)


def _starts(
    velocity: Velocity, given: Any, data: Array | None, rng: np.random.Generator
) -> tuple[Array, float]:
    """The starts, and the size of a typical entry of the state."""
    net, u = velocity.net, velocity.u
    if given is None or np.isscalar(given):
        count = default_count(velocity) if given is None else start_count(net, given)
        if data is None:
            starts = default_starts(net, u, count, rng)
        else:
            starts = data_starts(net, data, count, rng)
        return starts, typical_size(starts)
    if data is not None:
        raise InputError("Give states as starts, or data to draw them from, not both.")
    return state_rows(net, given, "starts"), typical_size(default_starts(net, u, 64, rng))


def _list(velocity: Velocity, guesses: Array, rng: np.random.Generator) -> _Listing:
    """Each fixed point near the guesses once, verified where possible."""
    points = velocity.confine(velocity.sharpen(velocity.polish(guesses)))
    points = points[velocity.is_fixed(points)]
    points = points[distinct(points, 1e-8 * magnitude(points))]
    radii = np.full(points.shape, np.inf)
    regular = ~continua.is_singular(velocity, points, rng)
    radii[regular] = enclose_equilibria(velocity.net, points[regular], velocity.u)[1]
    plain = np.isfinite(radii).all(axis=1)
    # Verifying each of the hundreds of points on a continuum would be slow, and would fail.
    centres, groups = continua.gathered(velocity, points[~plain], rng)
    wide = np.array([group is not None for group in groups], dtype=bool)
    odd_radii = np.full(centres.shape, np.inf)
    odd_radii[~wide] = enclose_equilibria(velocity.net, centres[~wide], velocity.u)[1]
    states, radii = np.vstack([points[plain], centres]), np.vstack([radii[plain], odd_radii])
    members = [None] * int(plain.sum()) + groups
    # Two enclosures that overlap may hold the same point.
    reach = 2.5 * np.where(np.isfinite(radii), radii, 0.0).max(axis=1)
    order = np.argsort(-reach)
    kept = order[distinct(states[order], reach[order])]
    return _Listing(states[kept], radii[kept], [members[row] for row in kept])


def coordinate_systems(net: Network, u: Array) -> Iterator[Coordinates]:
    """The ways in which the equilibria are determined by at most three numbers."""
    loop = feedback(net, u)
    if loop and (factors := low_rank_factors(loop.drive.middle[:, :-1], MAX_DIMENSION)):
        yield Reduced(loop, *factors)
    cell = resting_cell(net, u)
    if cell and (factors := low_rank_factors(cell.drive.middle, MAX_DIMENSION)):
        yield GatedReduced(cell, *factors)
    if net.state_size <= MAX_DIMENSION:
        yield WholeState(net, u)
