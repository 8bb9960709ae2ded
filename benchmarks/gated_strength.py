"""How large the recurrent weights of a gated cell may be and still be certified.

Cells are torch's default initialisation with inputs in [-1, 1]. The recurrent weights are
multiplied by the largest factor, found by bisection, at which each test still passes.
`--full` takes three seeds and adds four-input cells.
"""

import sys

import harness
import numpy as np
import torch
from published import delta_iss_holds, largest_multiple

import rnnstab as rs
from rnnstab.search.prove.prover import prove

FULL = "--full" in sys.argv


def rows(ratios):
    for cell in (torch.nn.GRU, torch.nn.LSTM):
        for units in (4, 8, 32, 128):
            for inputs in (1, 4) if FULL else (1,):
                pairs = [multiples(cell, units, inputs, seed) for seed in range(3 if FULL else 1)]
                ratios += [ours / published for published, ours in pairs]
                published, ours = np.exp(np.log(pairs).mean(axis=0))
                yield cell.__name__, units, inputs, published, ours, ours / published


def multiples(cell, units, inputs, seed):
    torch.manual_seed(seed)
    module = cell(inputs, units)
    net, box = rs.load(module), rs.Box(-np.ones(inputs), np.ones(inputs))
    published = largest_multiple(lambda m: delta_iss_holds(module, m), steps=12)

    def certified(multiple):
        return prove(net.replace(W=multiple * net.W), box).certificate is not None

    return published, largest_multiple(certified, published / 2, published * 8, steps=7)


ratios = []
harness.print_table(["cell", "units", "inputs", "δISS", "rnnstab", "ratio"], rows(ratios))
print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.2f}, least {min(ratios):.2f}")
