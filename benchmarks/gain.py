"""`gain` against cvxpy on the same matrix inequality, and against the H-infinity norm.

Arguments are the numbers of units: by default 16, 32 and 64. At 128, cvxpy takes many minutes.
"""

import sys

import harness  # isort: skip

import control
import cvxpy as cp
import numpy as np

import rnnstab as rs


def elman(units, norm, activation="tanh"):
    rng = np.random.default_rng(units)
    W, U = rng.standard_normal((units, units)), rng.standard_normal((units, 1))
    readout = rs.Readout(rs.Dense(rng.standard_normal((1, units)) / np.sqrt(units)))
    return rs.Elman(norm * W / np.linalg.norm(W, 2), U, activation=activation, readout=readout)


def by_cvxpy(net, solver):
    """Slopes in [0, 1]: `q = Δφ(v)` obeys `q Λ (v - q) >= 0`, and is the next state's gap."""
    n, m, C = net.state_size, net.input_size, net.readout.layers[0].W
    P, multipliers, t = cp.Variable((n, n), PSD=True), cp.Variable(n, nonneg=True), cp.Variable()
    L, zeros = cp.diag(multipliers), np.zeros((n, m))
    change = cp.bmat(
        [
            [-P, zeros, net.W.T @ L],
            [zeros.T, -t * np.eye(m), net.U.T @ L],
            [L @ net.W, L @ net.U, P - 2 * L + C.T @ C],
        ]
    )
    cp.Problem(cp.Minimize(t), [(change + change.T) / 2 << 0]).solve(solver)
    return float(np.sqrt(t.value))


def against_cvxpy(sizes):
    everywhere = (-np.inf, np.inf)  # so that every slope in [0, 1] occurs
    for units in sizes:
        for norm in (0.9, 1.15) if units < 64 else (0.9,):
            net = elman(units, norm)
            ours, found = harness.timed(lambda n=net: rs.gain(n, input_range=everywhere), 5)
            lower_time, lower = harness.timed(lambda g=found: g.lower, 1)
            row = [units, norm, lower, found.upper, 1e3 * ours, 1e3 * lower_time]
            for solver in ("CLARABEL", "SCS"):
                if solver == "CLARABEL" and units > 32:  # its memory grows as units to the fourth
                    row += ["not run"] * 2
                    continue
                theirs, bound = harness.timed(lambda n=net, s=solver: by_cvxpy(n, s), 2, 0.5)
                row += [f"{found.upper / bound:.4f}", theirs / ours]
            yield row


def against_h_infinity(sizes):
    for units in sizes:
        net = elman(units, 1.0, "linear")
        net = net.with_scale(0.98 / np.abs(np.linalg.eigvals(net.W)).max())
        exact = control.norm(control.ss(net.W, net.U, net.readout.layers[0].W, 0, True), "inf")
        found = rs.gain(net)
        yield units, exact, f"{found.upper / exact:.4f}", f"{found.lower / exact:.4f}"


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[1:]] or [16, 32, 64]
    peers = [
        f"{what} {solver}" for solver in ("Clarabel", "SCS") for what in ("Over", "Faster than")
    ]
    header = ["Units", "‖W‖₂", "Lower", "Upper", "Upper, ms", "Lower, ms", *peers]
    harness.print_table(header, against_cvxpy(sizes))
    header = ["Units", "H-infinity norm", "Upper over it", "Lower over it"]
    harness.print_table(header, against_h_infinity(sizes))
