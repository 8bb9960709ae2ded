"""`relax` against a NumPy loop, compiled optimistix and torchdeq: 256 units, residual 1e-10.

python benchmarks/relax.py [--full]

Each peer is timed at the best of its solvers that reach the residual on every row; `--full` also
tries those that have never won. The peers give no error bound, so ours is timed apart.
"""

from harness import print_table, timed  # isort: skip

import os

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
if hasattr(os, "sched_setaffinity"):  # XLA has threads that no flag turns off
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import sys
import tracemalloc
from functools import partial
from statistics import geometric_mean

import jax
import numpy as np
import optimistix
import torch
from torchdeq.solver import anderson_solver, fixed_point_iter

import rnnstab as rs

jax.config.update("jax_enable_x64", True)
TOL, MOST_STEPS, FULL = 1e-10, 30_000, "--full" in sys.argv


def weights(kind, units=256):
    G = np.random.default_rng(0).standard_normal((units, units))
    if kind == "orthogonal 0.95":
        return 0.95 * np.linalg.qr(G)[0]
    if kind == "symmetric 0.99":
        return 0.99 * (G + G.T) / np.linalg.norm(G + G.T, 2)
    return 0.9 * G / np.abs(np.linalg.eigvals(G)).max()


def problem(kind, scale, rows=1024, units=256):
    drive = scale * np.random.default_rng(1).standard_normal((rows, units))
    return weights(kind, units), drive


def numpy_loop(W, drive):
    x = np.zeros_like(drive)
    while True:
        y = np.tanh(x @ W.T + drive)
        if np.abs(y - x).max() <= TOL:
            return x
        x = y


@jax.jit
def _optimistix(W, drive):
    solver = optimistix.FixedPointIteration(rtol=0.0, atol=TOL)
    step, start = lambda x, _: jax.numpy.tanh(x @ W.T + drive), jax.numpy.zeros_like(drive)
    return optimistix.fixed_point(step, solver, start, max_steps=MOST_STEPS).value


def compiled_optimistix(W, drive):
    return np.asarray(_optimistix(W, drive))


@torch.no_grad()
def torchdeq(solver, W, drive, **settings):
    W, drive = torch.from_numpy(W), torch.from_numpy(drive)
    step, start = lambda x, **_: torch.addmm(drive, x, W.T).tanh_(), torch.zeros_like(drive)
    # It stops on each row's 2-norm, which is at least 3 times the max norm on these problems.
    return solver(step, start, max_iter=2000, tol=3 * TOL, **settings)[0].numpy()


def best_time(solvers, W, drive):
    times = [np.inf]
    for solver in solvers:
        seconds, x = timed(partial(solver, W, drive), enough=1.0)
        if np.abs(np.tanh(x @ W.T + drive) - x).max() <= 2 * TOL:
            times.append(seconds)
    return min(times)


def ours(net, drive):
    result = rs.relax(net, drive, tol=TOL)
    assert result.converged.all()
    return result


def network(W):
    return rs.Elman(W, np.eye(len(W)))


def batches():
    deq = [partial(torchdeq, fixed_point_iter)]
    deq += [partial(torchdeq, anderson_solver, lam=1e-30)] * FULL
    _optimistix(*problem("random 0.9", 0.0)).block_until_ready()
    ratios = []
    for kind in ("orthogonal 0.95", "symmetric 0.99", "random 0.9"):
        for scale in (1, 0.01):
            W, drive = problem(kind, scale)
            seconds, result = timed(lambda W=W, drive=drive: ours(network(W), drive), repeats=5)
            assert np.abs(np.tanh(result.states @ W.T + drive) - result.states).max() <= TOL
            peers = [best_time(s, W, drive) for s in ([numpy_loop], [compiled_optimistix], deq)]
            proving, bounds = timed(lambda result=result: result.error_bounds, repeats=1)
            ratios.append(min(peers) / seconds)
            yield kind, scale, seconds, *peers, ratios[-1], float(bounds.max()), proving
    yield "geometric mean", *[""] * 5, geometric_mean(ratios), "", ""


def singles():
    for units in (2, 8, 32):
        for kind, scale in (("random 0.9", 1), ("orthogonal 0.95", 0.01)):
            W, (drive,) = problem(kind, scale, 1, units)
            seconds, _ = timed(partial(rs.relax, network(W), drive), repeats=200)
            loop, _ = timed(partial(numpy_loop, W, drive), repeats=200)
            yield f"{kind}, inputs {scale}", units, 1e6 * seconds, 1e6 * loop, loop / seconds


def growth():
    for rows in (1024, 10_240):
        W, drive = problem("orthogonal 0.95", 1, rows)
        run = partial(ours, network(W), drive)
        seconds, _ = timed(run, repeats=5)
        tracemalloc.start()
        run()
        yield rows, seconds, tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()


if __name__ == "__main__":
    peers = ["NumPy loop, s", "optimistix, s", "torchdeq, s"]
    header = ["W", "inputs", "relax, s", *peers, "speed-up", "error bound", "its proof, s"]
    print_table(header, batches())
    print_table(["one system", "units", "relax, µs", "NumPy loop, µs", "speed-up"], singles())
    print_table(["rows", "relax, s", "peak memory, MB"], growth())
