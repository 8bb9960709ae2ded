"""Other people's stability tests, as references for the tests and the benchmarks."""

import warnings

import numpy as np
from scipy.special import expit


def delta_iss_holds(module, multiple=1.0):
    """The published δISS condition for a torch GRU or LSTM with inputs in [-1, 1] (Bonassi,
    Farina and Scattolini 2021; Terzi et al. 2021), with the recurrent weights multiplied.
    """
    U, W, b, b_h = (p.detach().double().numpy() for p in module.parameters())
    is_gru, W = len(W) == 3 * W.shape[1], multiple * W
    drives = np.abs(np.column_stack([U, W, b + b_h])).sum(axis=1)
    tops = drives.reshape(-1, W.shape[1]).max(axis=1)
    blocks = np.split(W, len(tops))
    if is_gru:
        W_r, W_z, W_n = (np.linalg.norm(block, np.inf) for block in blocks)
        r, z, n = expit(tops[0]), expit(tops[1]), np.tanh(tops[2])
        left = W_n * (r + W_r / 4) + W_r * np.abs(np.split(b_h, 3)[2]).max() / 4
        return left < 1 - (1 + n) * W_z / (4 * (1 - z))
    W_i, W_f, W_g, W_o = (np.linalg.norm(block, 2) for block in blocks)
    i, f, g, o = expit(tops[0]), expit(tops[1]), np.tanh(tops[2]), expit(tops[3])
    c = i * g / (1 - f)
    alpha = W_f * c / 4 + i * W_g + W_i * g / 4
    comparison = [[f, alpha], [o * f, o * alpha + np.tanh(c) * W_o / 4]]
    return np.abs(np.linalg.eigvals(comparison)).max() < 1


def largest_multiple(holds, low=0.01, high=10.0, steps=9):
    """Bisect in the logarithm."""
    for _ in range(steps):
        middle = np.sqrt(low * high)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def circle_criterion(W, rate, solver):
    """Whether cvxpy finds the quadratic certificate of `x' = φ(W x)`, with slopes in [0, 1]."""
    import cvxpy as cp

    size = len(W)
    P, multipliers = cp.Variable((size, size), symmetric=True), cp.diag(cp.Variable(size))
    cross = -multipliers @ W
    inequality = cp.bmat([[rate**2 * P, cross.T], [cross, 2 * multipliers - P]])
    problem = cp.Problem(cp.Minimize(0), [inequality >> np.eye(2 * size)])
    with warnings.catch_warnings(action="ignore"):
        try:
            problem.solve(solver=solver)
        except cp.SolverError:
            return False
    # A solver's "optimal" allows a tolerance, so look at the matrix itself.
    return P.value is not None and np.linalg.eigvalsh(inequality.value)[0] > 0


def least_rate(W, solver, low, high, precision):
    """Bisect `circle_criterion` until the bracket is within `precision`, relatively."""
    while high - low > precision * high:
        middle = (low + high) / 2
        low, high = (low, middle) if circle_criterion(W, middle, solver) else (middle, high)
    return high
