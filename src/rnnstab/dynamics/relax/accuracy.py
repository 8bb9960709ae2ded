"""Proved errors of relaxed rows: by a certificate where that is tight enough, else row by row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnstab.bounds.distances import error_bounds
from rnnstab.bounds.local_errors import errors_through, local_error_bounds
from rnnstab.budget import MAX_DENSE_STATES, Budget
from rnnstab.dynamics.linearised import Linearised
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.proofs import Box, Certificate
from rnnstab.search.equilibria import solve_periodic
from rnnstab.search.prove.prover import Prover
from rnnstab.solvers.newton import Roots, Rows, chunks

PROOF_SECONDS = 10.0
_SLACK = 500.0  # a bound within this many times the error, or the tolerance, is not worked on
_REFINED = 2e-15  # a residual that is lost in the rounding of its own enclosure
_WORTH_A_CERTIFICATE = 1e8  # rows times states cubed, which is what the local proofs cost
_MOST_SPLITS, _SPLIT_STATES = 32, 32  # of the inputs of a larger network, in search of certificates


@quiet
def proved_errors(
    net: Network,
    x: Array,
    u: Array,
    at_rest: NDArray[np.bool_],
    tol: float,
    certificates: list[Certificate],
) -> Array:
    """For each row, a bound on the distance to an equilibrium, or inf.

    A row that is not `at_rest` may be going anywhere, so only a certificate names its equilibrium.
    """
    bounds, refined = np.full(len(x), np.inf), x.copy()
    budget = Budget.lasting(PROOF_SECONDS)

    def loose() -> Rows:
        return np.flatnonzero(bounds > _SLACK * np.maximum(np.abs(refined - x).max(axis=1), tol))

    def apply(certificate: Certificate, rows: Rows) -> None:
        radii = error_bounds(net, certificate, refined[rows], u[rows])[:, None]
        bounds[rows] = np.fmin(bounds[rows], errors_through(x[rows], refined[rows], radii))

    if not certificates and len(x) * net.state_size**3 > _WORTH_A_CERTIFICATE:
        certificates = [found] if (found := certificate_for(net, u, budget)) else []
    for certificate in certificates:
        apply(certificate, loose())
    if net.state_size <= MAX_DENSE_STATES and len(rows := loose()):
        roots, _ = newton_steps(net, x[rows], u[rows], _REFINED)
        refined[rows[roots.converged]] = roots.points[roots.converged]
        for certificate in certificates:
            apply(certificate, loose())
        rows = loose()
        for part in chunks(rows[at_rest[rows]], net.state_size):
            local = local_error_bounds(net, x[part], refined[part], u[part])
            bounds[part] = np.fmin(bounds[part], local)
    # What is left is on a kink, singular or still moving. Rows that no one certificate covers are
    # split, so that one cannot spoil the others.
    rows, budget = np.flatnonzero(np.isinf(bounds)), Budget.lasting(PROOF_SECONDS)
    queue = [rows] if len(rows) else []
    for number, part in enumerate(queue):
        spread = np.ptp(u[part], axis=0)
        if found := certificate_for(net, u[part], budget, thorough=number == 0):
            apply(found, part)
        elif spread.any():
            queue += np.array_split(part[np.argsort(u[part, spread.argmax()])], 2)
        if budget.expired or (number > _MOST_SPLITS and net.state_size > _SPLIT_STATES):
            break
    return bounds


def newton_steps(net: Network, x: Array, u: Array, tol: float) -> tuple[Roots, NDArray[np.int64]]:
    """Where Newton's method takes each row, and in how many steps."""
    linearised, taken = Linearised(net), np.zeros(len(x), np.int64)

    def direction(x: Any, own: Rows, residuals: Any) -> Array:
        taken[own] += 1
        return linearised.solve(x, u[own], residuals, 0.0)

    roots = solve_periodic(net.program, x, u[:, None], tol=tol, max_steps=50, direction=direction)
    return roots, taken


def certificate_for(
    net: Network, u: Array, budget: Budget, *, thorough: bool = False
) -> Certificate | None:
    """A certificate on the least box that holds the rows of `u`."""
    prover = Prover(net, Box(u.min(axis=0), u.max(axis=0)), 1.0, tighten=False)
    attempt = prover.attempt(budget, thorough=False)
    if thorough and attempt.certificate is None:
        attempt = prover.attempt(budget.at_most(0.2 * PROOF_SECONDS), thorough=True)
    return attempt.certificate
