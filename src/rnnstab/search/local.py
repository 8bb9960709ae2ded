"""Search for a proof that an equilibrium attracts."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arguments
from rnnstab.bounds.local import Ellipsoids, LocalProof
from rnnstab.bounds.shadowing import Arrival, Destination, arrival
from rnnstab.budget import Budget
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs import Box
from rnnstab.proofs.unstable.orbits import enclose_equilibria
from rnnstab.search.equilibria import polish
from rnnstab.search.regional import RegionalSearch
from rnnstab.solvers.riccati import stein
from rnnstab.solvers.spectra import spectral_radius

MAX_STATES = 2_000
_BISECTIONS = 7  # of an ellipsoid's exponent, between -16 and 2: to within 40%
_WIDEST = 100.0
_STEP_SECONDS, _ENTRY_SECONDS = 5e-5, 5e-8  # to follow a run rigorously, by its Jacobian's size


class Neighbourhood(NamedTuple):
    """What is proved around an equilibrium, which is within `error` of the search's state."""

    search: RegionalSearch
    error: Array
    proof: LocalProof | None

    def arrival_from(self, start: Array, tol: float, steps: int, budget: Budget) -> Arrival | None:
        """Prove that the run from `start`, which seems to rest after so many `steps`, does."""
        search, proof, net = self.search, self.proof, self.search.net
        seconds = steps * (_STEP_SECONDS + _ENTRY_SECONDS * net.state_size**2)
        if proof is None or seconds > min(budget.seconds, budget.remaining):
            return None
        rest = Interval.around(search.state, self.error)
        trap = search.tangents.trap(rest, tol, proof.radius) if search.tangents else 0.0
        destination = Destination(proof, rest, tol, trap, search.rate)
        # The trap is narrower than tol by the most that a gap can grow.
        onward = math.log(tol / (trap or min(tol, proof.radius))) / (1.0 - search.rate)
        return arrival(net, start, destination, int(2 * (steps + onward)) + 64, budget)


def prove_local(
    net: Network, state: ArrayLike, u: ArrayLike | None = None, *, time_limit: float = 30
) -> LocalProof | None:
    """Prove that the equilibrium near `state` attracts, from as far away as possible."""
    budget = Budget.lasting(arguments.time_limit(time_limit))
    found = neighbourhood(net, net.as_states(state), net.as_inputs(u), budget)
    return None if found is None else found.proof


@quiet
def neighbourhood(
    net: Network, state: Array, u: Array, budget: Budget, *, widen: bool = True
) -> Neighbourhood | None:
    """None unless an equilibrium is proved near `state`, and its eigenvalues say it attracts.

    Without `widen`, the first radius that is proved will do.
    """
    if not (0 < net.state_size <= MAX_STATES and np.isfinite(state).all()):
        return None
    x = polish(net.program, state[None], u[None]).points[0]
    if not np.isfinite(x).all():
        return None
    J, error = net.jacobian(x, u), enclose_equilibria(net, x[None], u)[1][0]
    if not (np.isfinite(error).all() and (rate := spectral_radius(J)) < 1):
        return None
    search, best = RegionalSearch(net, x, u, rate), _in_ellipsoid(net, x, u, error, J, rate)
    # Ranges mostly reach about this far.
    first = max(best.radius ** (0.5 if widen else 1), best.radius) if best else 1e-6
    most = _WIDEST if widen else first
    found = search.widest(lambda radius: (radius, Box(u, u)), first, most, budget)
    # The equilibrium must be one of the starts.
    if found and found[0] >= max(error.max(), best.radius if best else 0.0):
        best = LocalProof(x, u, found[1].rate, found[0], found[1])
    return Neighbourhood(search, error, best)


def _in_ellipsoid(
    net: Network, x: Array, u: Array, error: Array, J: Array, asymptotic: float
) -> LocalProof | None:
    # The gap between the metric's own rate and the rate claimed is what buys a neighbourhood.
    gap = 1.0 - asymptotic
    if (P := stein(J / (asymptotic + 0.2 * gap))) is None:
        return None
    ellipsoids, rate = Ellipsoids(net, x, u, error, P), asymptotic + 0.6 * gap
    best, low, high = None, -16.0, 2.0
    for _ in range(_BISECTIONS):
        middle = 0.5 * (low + high)
        found = ellipsoids.attracts(10.0**middle, rate)
        best, low, high = (found, middle, high) if found else (best, low, middle)
    return best
