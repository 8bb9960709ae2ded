"""Search for a proof that an equilibrium attracts."""

from numpy.typing import ArrayLike

from rnnstab.bounds.local import Ellipsoids, LocalProof
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.search.equilibria import polish
from rnnstab.solvers.riccati import stein
from rnnstab.solvers.spectra import spectral_radius

MAX_STATES = 2_000
_BISECTIONS = 7  # of the radius's exponent, between -16 and 2: to within 40%


@quiet
def prove_local(net: Network, state: ArrayLike, u: ArrayLike | None = None) -> LocalProof | None:
    """Prove that the equilibrium near `state` attracts, from as far away as possible."""
    if net.state_size > MAX_STATES:
        return None
    inputs = net.as_inputs(u)
    x = polish(net.program, net.as_states(state)[None], inputs[None]).points[0]
    J = net.jacobian(x, inputs)
    asymptotic = spectral_radius(J)
    # The gap between the metric's own rate and the rate claimed is what buys a neighbourhood.
    gap = 1.0 - asymptotic
    P = stein(J / (asymptotic + 0.2 * gap)) if gap > 0 else None
    if P is None:
        return None
    ellipsoids, rate = Ellipsoids(net, x, inputs, P), asymptotic + 0.6 * gap
    best, low, high = None, -16.0, 2.0
    for _ in range(_BISECTIONS):
        middle = 0.5 * (low + high)
        found = ellipsoids.attracts(10.0**middle, rate)
        best, low, high = (found, middle, high) if found else (best, low, middle)
    return best
