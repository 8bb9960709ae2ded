"""How far a computed state is from an equilibrium, proved for each row by itself.

A bound that starts from the state's own residual pays for the worst direction in which that could
point. Here the proof is made around a refined point, whose residual is rounding alone, and the
distance to that point, which is nearly the whole error, is added.
"""

import numpy as np

from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs.unstable.orbits import enclose_equilibria


@quiet
def errors_through(states: Array, refined: Array, radii: Array) -> Array:
    """For each row, a bound on the max-norm distance to all that is within `radii` of `refined`."""
    bounds: Array = (Interval.around(refined, radii) - states).magnitude.max(axis=1)
    return np.where(np.isfinite(radii).all(axis=1), bounds, np.inf)


def local_error_bounds(net: Network, states: Array, refined: Array, inputs: Array) -> Array:
    """The same for the equilibrium at `refined`; inf where Krawczyk's test proves none there."""
    return errors_through(states, refined, enclose_equilibria(net, refined, inputs)[1])
