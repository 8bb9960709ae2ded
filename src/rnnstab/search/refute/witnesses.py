"""Turn approximate orbits into verified witnesses."""

import warnings
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from rnnstab.budget import Budget
from rnnstab.errors import InvalidProof
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.differentials import jacobian
from rnnstab.proofs import Claim, Witness, verify
from rnnstab.search.equilibria import monodromy, orbits_from, polish, spread_out
from rnnstab.solvers.spectra import eigenvalue_moduli, powers_die_out

_MOST_ORBITS, _MOST_PAIRS = 6, 4  # each costs dense algebra, in interval arithmetic for a pair
_DENSE_STEP = 0.4  # of the time that `Budget` allows for eigenvalues, which has a wide margin


class Refutation(NamedTuple):
    witness: Witness
    claim: Claim


def accepted(
    net: Network,
    kind: str,
    inputs: Array,
    orbits: Array,
    growth: float | None = None,
    metrics: Array | None = None,
    **parts: Any,
) -> Refutation | None:
    """The witness and its claim, if `verify` accepts it."""
    witness = Witness(net.fingerprint, kind, inputs, orbits, growth, metrics, **parts)
    try:
        return Refutation(witness, verify(net, witness))
    except InvalidProof:
        return None


def has_time_for_a_witness(net: Network, budget: Budget) -> bool:
    """Each step of one is dense algebra, which cannot be stopped once it has begun."""
    return budget.affords_eigenvalues(net.state_size, times=_DENSE_STEP)


@quiet
def refute_with(net: Network, starts: Array, inputs: Array, budget: Budget) -> Refutation | None:
    """A witness from states that the periodic `inputs` (period, m) lead back to.

    Two attractors say the most, and earlier rows are preferred.
    """
    if not len(starts) or not has_time_for_a_witness(net, budget):
        return None
    starts = starts[np.sort(spread_out(starts, _MOST_ORBITS, 1e-7))]
    if len(starts) == 1 and _is_clearly_stable(net, starts, inputs):
        return None
    orbits = orbits_from(net.program, polish(net.program, starts, inputs, budget).points, inputs)
    orbits = orbits[:, :-1]
    moduli: list[Array] = []
    for orbit in orbits:
        if has_time_for_a_witness(net, budget) and not (moduli and budget.expired):
            moduli.append(eigenvalue_moduli(monodromy(jacobian(net.program, orbit, inputs))))
    order = sorted(range(len(moduli)), key=lambda row: moduli[row][0] >= 1)
    for pair in list(combinations(order, 2))[:_MOST_PAIRS]:
        if not has_time_for_a_witness(net, budget):
            return None
        if found := accepted(net, "two_orbits", inputs, orbits[list(pair)]):
            return found
    for row in order:
        if not has_time_for_a_witness(net, budget):
            return None
        if 1 < moduli[row][0] < np.inf and (found := _repel(net, orbits[row], inputs, moduli[row])):
            return found
    return None


def _is_clearly_stable(net: Network, start: Array, inputs: Array) -> bool:
    orbit = orbits_from(net.program, start, inputs)[0, :-1]
    return powers_die_out(monodromy(jacobian(net.program, orbit, inputs)), squarings=13)


def _repel(net: Network, orbit: Array, inputs: Array, moduli: Array) -> Refutation | None:
    """Solve the periodic Stein equation for a growth that lies in a gap between multipliers."""
    J = jacobian(net.program, orbit, inputs)
    edges = np.append(moduli[moduli > max(1.0, moduli[0] / 4)], 0.0)
    edges[-1] = max(1.0, moduli[0] / 4, *moduli[len(edges) - 1 :])
    gaps = np.log(edges[:-1] / edges[1:])
    # An uneven split, since the equation is singular where two multipliers multiply to growth².
    for gap, split in zip(
        np.argsort(-gaps)[[0, 0, min(1, len(gaps) - 1)]], (0.37, 0.71, 0.43), strict=True
    ):
        growth = float((edges[gap] * np.exp(-split * gaps[gap])) ** (1 / len(J)))
        metrics = _stein_metrics(J / growth)
        if metrics is None:
            continue
        if found := accepted(net, "repelling", inputs, orbit[None], growth, metrics):
            return found
    return None


def _stein_metrics(J: Array) -> Array | None:
    """Symmetric P_k with `P_k - J_kᵀ P_{k+1} J_k` equal to one positive diagonal matrix."""
    from scipy.linalg import matrix_balance, solve_discrete_lyapunov

    with warnings.catch_warnings(action="ignore"):
        try:
            scales = matrix_balance(np.abs(J).sum(axis=0), permute=False, separate=True)[1][0]
            J, identity = J * scales / scales[:, None], np.eye(len(scales))
            total = np.zeros_like(identity)
            for step in J[::-1]:
                total = identity + step.T @ total @ step
            # The solver inverts I + M. The equation is the same for -M, so take the safer sign.
            M = monodromy(J).T
            M = max(M, -M, key=lambda signed: np.linalg.slogdet(identity + signed)[1])
            metrics = [solve_discrete_lyapunov(M, total)]
        except (np.linalg.LinAlgError, ValueError):
            return None
    for step in J[:0:-1]:
        metrics.append(identity + step.T @ metrics[-1] @ step)
    P: Array = np.array([metrics[0], *metrics[:0:-1]]) / np.outer(scales, scales)
    return 0.5 * (P + P.swapaxes(1, 2))
