"""`fixed_points` against SciPy's hybr and FixedPointFinder, from the same 1,024 starts.

python benchmarks/fixed_points.py [--full] [--fixed-point-finder CHECKOUT]

Our time includes verification. Nobody computes eigenvalues. A point is true if torch, in double
precision, moves it by at most 1e-9; FixedPointFinder, in single precision, is allowed 1e-5.
"""

from harness import print_table, timed  # isort: skip

import argparse
import contextlib
import io
import sys
from statistics import geometric_mean

import flip_flop
import numpy as np
import torch
from scipy.optimize import root
from scipy.special import expit

import rnnstab as rs


def cases(full):
    for units in (64, 128, 256) if full else (64,):
        for cell in flip_flop.CELLS:
            module = flip_flop.trained(cell, units)
            yield f"flip-flop {cell}, {units}", module, flip_flop.starts(rs.load(module))
        for gain in (1.5, 2, 3) if full else (1.5, 3):
            rng, module = np.random.default_rng(units), torch.nn.RNN(1, units, bias=False)
            W = gain * rng.standard_normal((units, units)) / np.sqrt(units)
            module.weight_hh_l0.data = torch.tensor(W, dtype=torch.float32)
            runs = rs.load(module).run(np.zeros((32, 1)), rng.uniform(-1, 1, (32, units)))
            starts = runs.reshape(-1, units) + 0.5 * rng.standard_normal((1024, units))
            yield f"random, gain {gain}, {units}", module, starts


def equations(net):
    """The residual and its analytic Jacobian at zero input, written out for speed."""
    W, b, n = net.W, net.b, net.W.shape[1]
    eye = np.eye(n)

    def elman(x, derive=False):
        y = np.tanh(W @ x + b)
        return (1 - y * y)[:, None] * W - eye if derive else y - x

    def gru(h, derive=False):
        v = W @ h
        r, z = expit(v[: 2 * n] + b[: 2 * n]).reshape(2, n)
        inner = v[2 * n :] + net.candidate_bias
        y = np.tanh(b[2 * n :] + r * inner)
        if not derive:
            return (1 - z) * (y - h)
        slope = (1 - z) * (1 - y * y)
        gains = np.stack([slope * inner * r * (1 - r), (h - y) * z * (1 - z), slope * r])
        return np.einsum("gi,gij->ij", gains, W.reshape(3, n, n)) + np.diag(z - 1)

    def lstm(x, derive=False):
        v = (W @ x[:n] + b).reshape(4, n)
        (i, f, _, o), g = expit(v), np.tanh(v[2])
        c = f * x[n:] + i * g
        y = np.tanh(c)
        if not derive:
            return np.concatenate([o * y, c]) - x
        gains = np.stack([g * i * (1 - i), x[n:] * f * (1 - f), i * (1 - g * g)])
        dc, slope = np.einsum("gi,gij->ij", gains, W.reshape(4, n, n)[:3]), o * (1 - y * y)
        dh = slope[:, None] * dc + (y * o * (1 - o))[:, None] * W[3 * n :]
        return np.block([[dh - eye, np.diag(slope * f)], [dc, np.diag(f - 1)]])

    return {rs.Elman: elman, rs.GRU: gru, rs.LSTM: lstm}[type(net)]


def hybr(net, starts):
    residual = equations(net)
    return np.array(
        [root(residual, x, jac=lambda x: residual(x, True), tol=1e-12).x for x in starts]
    )


class Cell(torch.nn.Module):
    """One tensor for the state, as FixedPointFinder needs: an LSTM's h and c side by side."""

    batch_first = False

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, u, x):
        if not isinstance(self.module, torch.nn.LSTM):
            return self.module(u, x)
        y, state = self.module(u, tuple(part.contiguous() for part in x.chunk(2, dim=-1)))
        return y, torch.cat(state, dim=-1)


def fixed_point_finder(module, starts):
    from FixedPointFinderTorch import FixedPointFinderTorch

    finder = FixedPointFinderTorch(
        Cell(module.float()),
        verbose=False,
        do_compute_jacobians=False,
        do_decompose_jacobians=False,
    )
    inputs = np.zeros((1, module.input_size), np.float32)
    with contextlib.redirect_stdout(io.StringIO()):
        return finder.find_fixed_points(starts.astype(np.float32), inputs)[0].xstar


@torch.no_grad()
def true_count(module, points, tol=1e-9):
    x = torch.tensor(points, dtype=torch.float64)[None]
    u = torch.zeros(1, len(points), module.input_size, dtype=torch.float64)
    x = x[(Cell(module.double())(u, x)[1] - x).abs().amax(dim=-1) <= tol]
    return int((~(torch.cdist(x, x, p=torch.inf) < 1e-3).tril(-1).any(dim=1)).sum())


def rows(full, with_finder):
    ratios = []
    for name, module, starts in cases(full):
        net = rs.load(module)
        ours, found = timed(lambda net=net, starts=starts: rs.fixed_points(net, starts=starts))
        theirs, roots = timed(lambda net=net, starts=starts: hybr(net, starts), repeats=1)
        true = true_count(module, found.states)
        ratios.append(theirs / ours)
        row = [name, true, len(found) - true, int(found.verified.sum()), ours]
        row += [true_count(module, roots), theirs, ratios[-1]]
        if with_finder:
            seconds, points = timed(lambda m=module, x=starts: fixed_point_finder(m, x), repeats=1)
            row += [f"{true_count(module, points, 1e-5)} of {len(points)}", seconds, seconds / ours]
        yield row
    yield ["geometric mean", *[""] * 6, geometric_mean(ratios), *[""] * 3 * with_finder]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="also 128 and 256 units")
    parser.add_argument(
        "--fixed-point-finder", metavar="CHECKOUT", help="its folder, to run it too"
    )
    options = parser.parse_args()
    header = ["network, units", "true", "false", "verified", "s", "hybr: true", "s", "speed-up"]
    if options.fixed_point_finder:
        sys.path.append(options.fixed_point_finder)
        header += ["FixedPointFinder: true", "s", "speed-up"]
    print_table(header, rows(options.full, bool(options.fixed_point_finder)))
