"""`stabilize` against clipping and cvxpy, and a constrained training step against a free one.

The networks are random tanh Elman networks, mended to rate 0.99. Clipping limits the singular
values of W to 0.99. cvxpy projects onto the circle criterion with equal multipliers, which is its
convex part, using SCS at its default accuracy and giving no proof. The time of `stabilize`
includes the verified proof and the measurement of the outputs.

A training step is the forward pass, backward pass and Adam update of one layer of 64 units on 200
time steps, in float32. The two modules take turns, and the figures are medians of CPU time.

`--full` adds more seeds and sizes, and the time of mending gated cells.
"""

import argparse
import copy
import time

import harness
import numpy as np
import torch
import zoo
from mending_peers import clipped, convex_projection, random_elman
from torch import nn

import rnnstab as rs
from rnnstab.torch import constrain


def projections(sizes, radii, seeds):
    rs.stabilize(random_elman(8, 1.2, 0))
    convex_projection(np.eye(2), 0.99)
    for units in sizes:
        for radius in radii if units <= 256 else radii[-1:]:
            found = [projection(random_elman(units, radius, seed)) for seed in seeds]
            ours, theirs, seconds, peer = map(float, np.mean(found, axis=0))
            compared = (theirs, peer, peer / seconds) if units <= 64 else ("",) * 3
            yield units, radius, ours, max(row[0] for row in found), seconds, *compared


def projection(net):
    clipping = np.linalg.norm(clipped(net.W, 0.99) - net.W)
    seconds, mended = harness.timed(lambda: rs.stabilize(net))
    rs.verify(mended.network, mended.verdict.proof)
    peer, W = np.nan, np.nan
    if net.state_size <= 64:
        peer, W = harness.timed(lambda: convex_projection(net.W, 0.99))
    return mended.weight_change / clipping, np.linalg.norm(W - net.W) / clipping, seconds, peer


def training_steps(batches, repeats):
    for cell in (nn.RNN, nn.GRU, nn.LSTM):
        for batch in batches:
            torch.manual_seed(0)
            free, inputs = cell(1, 64), 2 * torch.rand(200, batch, 1) - 1
            steps = [stepper(module, inputs) for module in (free, constrain(copy.deepcopy(free)))]
            times = np.median([[step() for step in steps] for _ in range(repeats)], axis=0)
            yield cell.__name__, batch, *map(float, 1000 * times), float(times[1] / times[0])


def stepper(module, inputs):
    optimiser = torch.optim.Adam(module.parameters())

    def step():
        start = time.process_time()
        optimiser.zero_grad()
        (module(inputs)[0] - inputs).square().mean().backward()
        optimiser.step()
        return time.process_time() - start

    return step


def gated_cells():
    for kind in ("gru", "lstm"):
        for units in (16, 64, 256):
            net = zoo.network(kind, units=units, scale=3.0)
            seconds, mended = harness.timed(lambda net=net: rs.stabilize(net))
            yield kind, units, mended.relative_weight_change, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--full", action="store_true")
    full = parser.parse_args().full
    harness.print_table(
        ["cell", "batch", "free (ms)", "constrained (ms)", "ratio"],
        training_steps((1, 16, 64), 60 if full else 20),
    )
    ours = ["units", "spectral radius", "change ÷ clipping", "worst seed", "stabilize (s)"]
    harness.print_table(
        [*ours, "cvxpy's change ÷ clipping", "cvxpy (s)", "times faster"],
        projections((32, 64, 128, 512), (0.9, 1.0, 1.1, 1.2), range(3))
        if full
        else projections((32, 64, 512), (0.9, 1.2), [0]),
    )
    if full:
        harness.print_table(["cell", "units", "relative change", "stabilize (s)"], gated_cells())
