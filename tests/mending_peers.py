"""The usual ways to mend an Elman network, as references for the tests and the benchmarks."""

import numpy as np

import rnnstab as rs


def random_elman(units, spectral_radius, seed):
    rng = np.random.default_rng(seed)
    W = rng.standard_normal((units, units))
    W *= spectral_radius / np.abs(np.linalg.eigvals(W)).max()
    return rs.Elman(W, rng.standard_normal((units, 1)))


def clipped(W, limit):
    left, values, right = np.linalg.svd(W)
    return left * np.minimum(values, limit) @ right


def convex_projection(W, rate):
    """The nearest matrix that passes the circle criterion with equal multipliers, by cvxpy."""
    import cvxpy as cp

    nearest, P = cp.Variable(W.shape), cp.Variable(W.shape, symmetric=True)
    inequality = cp.bmat([[rate**2 * P, -nearest.T], [-nearest, 2 * np.eye(len(W)) - P]])
    cp.Problem(cp.Minimize(cp.sum_squares(nearest - W)), [inequality >> 0]).solve(solver="SCS")
    return nearest.value
