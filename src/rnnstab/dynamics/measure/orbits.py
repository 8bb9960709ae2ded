"""Whether the orbits of a witness would hold a run that comes near them."""

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.differentials import jacobian
from rnnstab.proofs import Witness
from rnnstab.search.equilibria import monodromy

_NEUTRAL = 1 + 1e-9  # an integrator's multiplier is 1 up to rounding, and it does hold its state
_PRODUCTS_PER_SPECTRUM = 20  # matrix products that cost as much as one set of eigenvalues


@quiet
def repelling_orbits(net: Network, witness: Witness) -> int | None:
    """How many are saddles or repellers, by their multipliers. None if that takes too long."""
    work = len(witness.orbits) * (1 + witness.period / _PRODUCTS_PER_SPECTRUM)
    if not Budget(1.0).affords_eigenvalues(net.state_size, work):
        return None
    periods = (monodromy(jacobian(net.program, orbit, witness.inputs)) for orbit in witness.orbits)
    return sum(
        not np.isfinite(M).all() or bool(np.abs(np.linalg.eigvals(M)).max() > _NEUTRAL)
        for M in periods
    )
