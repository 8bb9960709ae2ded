"""The chapter's sufficient conditions for stability, with their margins.

They are design figures, in ordinary floating point, and hold for every input. One that fails says
nothing about the network. Only `rnnstab.certify` gives a verdict.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnstab import arguments
from rnnstab.arrays import dense
from rnnstab.chapter.forms import feedback_by_delay, general_form, is_fully_connected
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.networks import NARMA, Network, Pipelined
from rnnstab.solvers.spectra import spectral_radius

# A margin this small may be rounding.
_NO_MARGIN = 1e-12


@dataclass(frozen=True)
class Condition:
    """A test of the form `value < 1`.

    It passes while the feedback weights are multiplied by less than `largest_scale`, or while the
    activation's slope β (the steepest, if they differ and grow together) is below `largest_slope`.
    """

    name: str
    value: float
    largest_scale: float | None
    largest_slope: float | None = None

    @property
    def margin(self) -> float:
        return 1.0 - self.value

    @property
    def holds(self) -> bool:
        return self.margin > _NO_MARGIN

    def __bool__(self) -> bool:
        return self.holds


def reciprocal(value: float) -> float:
    return 1.0 / value if value else math.inf


def _condition(name: str, value: Any, net: Any, scale: float | None = None) -> Condition:
    scale = reciprocal(float(value)) if scale is None else scale
    slope = getattr(net.activation, "slope", None)
    largest_slope = None if slope is None else scale * float(np.max(slope))
    return Condition(name, float(value), scale, largest_slope)


def _slope_bounds(net: Any, units: int) -> Array:
    return np.full(units, net.activation.slope_bound)


def gain_matrix(net: Network) -> Array:
    """`G = Σ_d L |W_d|`: how much an error in each neuron can add to each neuron's next error."""
    weights = np.abs(feedback_by_delay(net)).sum(axis=0)
    gains: Array = _slope_bounds(net, len(weights))[:, None] * weights
    return gains


def narma_bound(net: NARMA) -> Condition:
    """Eq. 7.27, `L ‖w‖₁ < 1`: `‖w‖₁ < 4/β` for the logistic and `‖w‖₁ < 1/β` for tanh."""
    if not isinstance(net, NARMA):
        raise InputError(f"Eq. 7.27 is for a NARMA perceptron, not {net!r:.60}; use row_sum_bound.")
    return _condition("perceptron bound (7.27)", gain_matrix(net)[0, 0], net)


def jacobian_bound(net: Network, norm: float = 2) -> Condition:
    """Eq. 7.33, `max(L) Σ_d ‖W_d‖ < 1`, in the induced 1-, 2- or max norm."""
    weights = feedback_by_delay(net)
    if isinstance(net, Pipelined) and arguments.norm(norm) != math.inf:
        raise InputError("For a pipeline, eq. 7.33 is only known to suffice with norm=inf.")
    size = np.linalg.norm(weights, arguments.norm(norm), axis=(1, 2)).sum()
    slope = _slope_bounds(net, weights.shape[1]).max()
    return _condition(f"Jacobian bound, {norm:g}-norm (7.33)", slope * size, net)


def row_sum_bound(net: Network) -> Condition:
    """The bound for each neuron: every row of the gain matrix sums to less than 1."""
    return _condition("row sums", gain_matrix(net).sum(axis=1).max(), net)


def column_sum_bound(net: Network) -> Condition:
    """Eq. 7.34: every column of the gain matrix sums to less than 1."""
    return _condition("column sums (7.34)", gain_matrix(net).sum(axis=0).max(), net)


def weight_bound(net: Network) -> Condition:
    """Eq. 7.35, repaired: `max |w| < 1 / (signals · max L)` over all the feedback weights.

    The signals are the N neurons, and each delayed output that is fed back.
    """
    weights = np.abs(feedback_by_delay(net))
    neurons = weights.shape[1]
    signals = neurons + np.count_nonzero(weights[1:].any(axis=1))
    value = weights.max() * signals * _slope_bounds(net, neurons).max()
    return _condition("largest weight (7.35, repaired)", value, net)


def spectral_bound(net: Network) -> Condition:
    """`ρ(G) < 1` for the gain matrix: the best weighted max norm, which the sums only estimate."""
    return _condition("spectral radius of the gains", spectral_radius(gain_matrix(net)), net)


def general_bound(net: Network, norm: float | None = None) -> Condition:
    """For eq. 7.40, `ρ(|A| + |B| L |W|) < 1`; or, given a `norm`, `‖A‖ + ‖B‖ max(L) ‖W‖ < 1`."""
    form = general_form(net)
    A, B, W = map(dense, (form.A, form.B, form.W))
    slopes = _slope_bounds(form, len(W))
    if norm is not None:
        linear, out, into = (float(np.linalg.norm(M, arguments.norm(norm))) for M in (A, B, W))
        loop = out * slopes.max() * into
        scale = (1 - linear) * reciprocal(loop) if linear < 1 else 0.0
        return _condition(f"general form, {norm:g}-norm (7.40)", linear + loop, form, scale)
    A, B, W = np.abs(A), np.abs(B), slopes[:, None] * np.abs(W)
    scale = 0.0
    if spectral_radius(A) < 1:
        scale = reciprocal(spectral_radius(W @ np.linalg.solve(np.eye(len(A)) - A, B)))
    return _condition("general form (7.40)", spectral_radius(A + B @ W), form, scale)


def conditions(net: Network) -> list[Condition]:
    """Every condition of the chapter that applies to `net`."""
    if not is_fully_connected(arguments.small_network(net)):
        return [general_bound(net, 2), general_bound(net)]
    if isinstance(net, NARMA):
        return [weight_bound(net), narma_bound(net)]
    return [
        weight_bound(net),
        row_sum_bound(net),
        column_sum_bound(net),
        jacobian_bound(net, math.inf if isinstance(net, Pipelined) else 2),
        spectral_bound(net),
    ]
