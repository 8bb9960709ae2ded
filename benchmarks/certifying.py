"""`certify`, verification included, beside cvxpy on the same inequality.

By default: verdicts at 64 and 128 units, and the tightest rate at 64. `--full` goes to 256 units
for both, which takes cvxpy about ten minutes. It also times one verdict each from 500 to 2,000
units, with its peak memory.
"""

import harness  # isort: skip
import itertools
import resource
import sys
from statistics import geometric_mean

import numpy as np
import published

import rnnstab as rs

FULL = "--full" in sys.argv
LARGEST_FOR_CLARABEL = 32  # its time grows as n⁶, and it is already the slower here


def weights(units):
    """Random and dense, with a spectral radius of 0.7 and a 2-norm of about 1.3."""
    W = np.random.default_rng(units).standard_normal((units, units))
    return 0.7 * W / np.abs(np.linalg.eigvals(W)).max()


def certify(W, **options):
    net = rs.Elman(W, np.eye(len(W), 1) + 1.0)
    verdict = rs.certify(net, input_range=(-np.inf, np.inf), time_limit=3600, **options)
    assert (verdict.status, verdict.method) == ("stable", "quadratic certificate")
    return verdict.rate


def fastest(peer, units):
    solvers = ["SCS", "CLARABEL"] if units <= LARGEST_FOR_CLARABEL else ["SCS"]
    return min(harness.timed(lambda solver=solver: peer(solver)) for solver in solvers)


def verdicts(units):
    W = weights(units)
    ours, _ = harness.timed(lambda: certify(W), repeats=10)
    theirs, found = fastest(lambda solver: published.circle_criterion(W, 1.0, solver), units)
    assert found
    return [units, 1e3 * ours, 1e3 * theirs, theirs / ours]


def rates(units):
    W = weights(units)
    ours, rate = harness.timed(lambda: certify(W, tighten=True))
    radius = np.abs(np.linalg.eigvals(W)).max()  # no rate is below it
    theirs, least = fastest(lambda solver: published.least_rate(W, solver, radius, 1, 0.01), units)
    return [units, f"{rate:.4f}", f"{least:.4f}", ours, theirs, theirs / ours]


def growth(units):
    W = weights(units)
    seconds, _ = harness.timed(lambda: certify(W), repeats=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [units, seconds, 1e9 * seconds / units**3, peak]


def compare(header, measure, sizes):
    shown, rows = itertools.tee(map(measure, sizes))
    harness.print_table(header, shown)
    print(
        f"\nGeometric mean from 64 units: {geometric_mean(r[-1] for r in rows if r[0] >= 64):.0f}"
    )


if __name__ == "__main__":
    certify(weights(64), tighten=True)
    if FULL:  # first, while the peak memory is ours alone
        header = ["units", "verdict (s)", "ns per n³", "peak memory (MB)"]
        harness.print_table(header, map(growth, (500, 1000, 2000)))
    header = ["units", "verdict (ms)", "cvxpy (ms)", "ratio"]
    compare(header, verdicts, (32, 64, 128, 256) if FULL else (32, 64, 128))
    header = ["units", "rate", "cvxpy's rate", "tighten (s)", "bisection (s)", "ratio"]
    compare(header, rates, (32, 64, 128, 256) if FULL else (32, 64))
