"""How fast errors die away: guaranteed envelopes, and the true rate near an equilibrium."""

import math

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arguments, arrays
from rnnstab.arguments import whole
from rnnstab.dynamics.fixed_points.finder import fixed_points
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import TINY, above, gamma, quiet
from rnnstab.networks import Elman, Network
from rnnstab.program.differentials import enclose_jacobian
from rnnstab.proofs.unstable.orbits import enclose_equilibria
from rnnstab.solvers.spectra import spectral_radius


@quiet
def _comparison_matrix(net: Network) -> Array:
    """A bound on the size of each entry of the Jacobian, at every state and input."""
    everywhere = (Interval.everything(size) for size in (net.state_size, net.input_size))
    matrix = enclose_jacobian(net.program, *everywhere).magnitude
    if not np.isfinite(matrix).all():
        raise InputError(f"{net!r} has no global bound on its Jacobian; use rnnstab.certify.")
    return matrix


def envelope_rate(net: Network) -> float | None:
    """The r with which every error falls like `r^k` or faster, under any input; None if r ≥ 1.

    For a NARMA perceptron it is the positive root of `Σ L |w_j| r^-j = 1`.
    """
    matrix = _comparison_matrix(arguments.small_network(net))
    # Entries that only allow for underflow would close the delay lines into loops.
    rate = spectral_radius(np.where(matrix < math.sqrt(TINY), 0.0, matrix))
    return rate if rate < 1 else None


def gap_envelope(net: Network, x0: ArrayLike, other: ArrayLike, steps: int) -> Array:
    """Bounds on the gap between exact runs from two starts, whatever input they share.

    The result is laid out like that of `net.run`: a row for each step, a column for each state.
    """
    start = arguments.one_state(arguments.small_network(net), x0, "x0")
    return _envelope(net, np.abs(start - arguments.one_state(net, other, "other")), steps)


def error_envelope(
    net: Network, x0: ArrayLike, steps: int, input: ArrayLike | None = None
) -> Array:
    """Bounds on the distance of the exact run from `x0` to the equilibrium under a constant input.

    The result is laid out like that of `net.run`. It falls at `envelope_rate`, and for a
    perceptron is never above `r^k H`, where H is the largest error in the starting history.
    """
    start = arguments.one_state(arguments.small_network(net), x0, "x0")
    if envelope_rate(net) is None:
        raise InputError(f"{net!r} fails the gain test, so it has no envelope; see rnnstab.check.")
    u = arguments.one_input(net, input)
    state = _only_equilibrium(net, u)
    verified, radius = enclose_equilibria(net, state[None], u)
    if not verified[0]:
        raise InputError(f"{net!r} is within rounding of failing the gain test.")
    return _envelope(net, np.abs(start - state) + radius[0], steps)


def _envelope(net: Network, gap: Array, steps: int) -> Array:
    matrix = _comparison_matrix(net) * (1 + gamma(2 * net.state_size))  # covers the run's rounding
    comparison = Elman(matrix, b=TINY, activation="linear")
    bounds = comparison.run(whole(steps, "steps"), above(gap, 2))
    return np.where(np.isnan(bounds), np.inf, bounds)


def asymptotic_rate(
    net: Network, input: ArrayLike | None = None, *, state: ArrayLike | None = None
) -> float:
    """The factor by which errors shrink near an equilibrium: its Jacobian's spectral radius.

    Above 1 the equilibrium repels. `state` says which one, if there are several.
    """
    u = arguments.one_input(arguments.small_network(net), input)
    x = _only_equilibrium(net, u) if state is None else arguments.one_state(net, state, "state")
    return spectral_radius(net.jacobian(x, u))


def _only_equilibrium(net: Network, u: Array) -> Array:
    states: Array = fixed_points(net, u).states
    if len(states) != 1:
        raise InputError(
            f"{len(states)} equilibria were found; pass one of rnnstab.fixed_points as `state`."
        )
    only: Array = states[0]
    return only


@quiet
def marginal_tanh_envelope(x0: float, steps: int) -> Array:
    """Bounds on `|x(1)|` to `|x(steps)|` for `x' = tanh(x)`: `(x0^-2 + 2k/3)^(-1/2)`."""
    size = abs(arrays.number(x0, "x0"))
    growth = np.sqrt(np.arange(1, whole(steps, "steps") + 1) * (2 / 3))
    return above(1 / np.hypot(1 / np.float64(max(size, TINY)), growth), 8)


def bistable_biases(slope: float) -> tuple[float, float] | None:
    """The open range of b for which `1 / (1 + exp(-slope x + b))` has three fixed points.

    None for a slope of at most 4, where it always has one.
    """
    beta = arguments.positive(slope, "slope")
    if beta <= 4:
        return None
    upper = (1 + math.sqrt((beta - 4) / beta)) / 2  # where the map's slope is 1
    lower = 1 / (beta * upper)
    logit = math.log(upper) - math.log(lower)
    return beta * lower + logit, beta * upper - logit
