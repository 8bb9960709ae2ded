"""How an attractor pulls runs in: its multipliers, and for a periodic orbit the proofs."""

import numpy as np

from rnnstab.dynamics.fixed_points.attraction import attracts
from rnnstab.dynamics.linearised import tangent
from rnnstab.dynamics.measure.oscillation import taper
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.differentials import jacobian
from rnnstab.program.evaluation import evaluate, result
from rnnstab.proofs.unstable.orbits import enclose_orbits
from rnnstab.running.long_runs import repeating
from rnnstab.search.equilibria import monodromy
from rnnstab.solvers.newton import chunks

_EXPONENTS, _EXPONENT_STEPS = 8, 4096
_PROOF_WORK = 2**36  # period² × states³, which Krawczyk's test costs: some ten seconds
_PROOF_ENTRIES = 2**24  # of all an orbit's Jacobians, which the proofs hold at once


def period_map(net: Network, orbit: Array, inputs: Array) -> Array:
    """The Jacobian of one whole orbit. `inputs` is one period of the input."""
    every, product = repeating(inputs)(0, len(orbit)), None
    for rows in chunks(np.arange(len(orbit)), 8 * net.state_size**2):
        part = monodromy(jacobian(net.program, orbit[rows], every[rows]))
        product = part if product is None else part @ product
    assert product is not None
    return product


@quiet
def leading_exponents(net: Network, x: Array, inputs: Array) -> Array:
    """The largest few Lyapunov exponents of the run from `x`, by Benettin's method."""
    every = repeating(inputs)(0, max(_EXPONENT_STEPS, 8 * len(inputs)))
    count = min(net.state_size, _EXPONENTS)
    frame = np.random.default_rng(0).standard_normal((net.state_size, count))
    # On a slow circle the run's own direction is the leading one, which a tangent is slow to find.
    frame[:, 0] = 1e-6 * frame[:, 0] + net.step(x, every[0]) - x
    frame = np.linalg.qr(frame)[0]
    growths = np.empty((len(every), count))
    for k, u in enumerate(every):
        registers = evaluate(net.program, x, u)
        x, moved = result(net.program, registers), tangent(net.program, registers, frame.T)
        frame, triangle = np.linalg.qr(np.broadcast_to(moved, frame.T.shape).T)
        growths[k] = np.abs(np.diagonal(triangle))
    exponents: Array = np.sort(taper(len(every)) @ np.log(growths))[::-1]
    return exponents


@quiet
def enclosure(net: Network, orbit: Array, inputs: Array) -> Array | None:
    """Radii within which an orbit of exactly this period is proved to lie; None if not proved."""
    period, size = orbit.shape
    if period**2 * size**3 > _PROOF_WORK or period * size**2 > _PROOF_ENTRIES:
        return None
    radii = enclose_orbits(net.program, orbit[None], repeating(inputs)(0, period)[None])[0]
    if not np.isfinite(radii).all():
        return None
    boxes = Interval.around(orbit[:: len(inputs)], radii[:: len(inputs)])
    return radii if boxes[1:].apart_from(boxes[0]).any(axis=1).all() else None


def is_attracting(net: Network, orbit: Array, radii: Array, inputs: Array, radius: float) -> bool:
    """Prove that the orbit within `radii` attracts. `radius` is its largest multiplier's size."""
    every = repeating(inputs)(0, len(orbit))
    return radius < 1 and attracts(net, Interval.around(orbit, radii), every, radius)
