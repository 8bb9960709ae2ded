"""Networks trained on the 3-bit flip-flop task (Sussillo and Barak, 2013), kept between runs."""

from pathlib import Path

import numpy as np
import torch

CELLS = {"Elman": torch.nn.RNN, "GRU": torch.nn.GRU, "LSTM": torch.nn.LSTM}
CACHE = Path(__file__).resolve().parents[1] / "build" / "flip_flop"


def trials(rng, count, steps=40):
    """Sparse pulses of either sign on three channels, and the last sign seen on each."""
    pulses = rng.choice([-1.0, 0.0, 1.0], (steps, count, 3), p=[0.05, 0.9, 0.05])
    pulses[0] = rng.choice([-1.0, 1.0], (count, 3))
    held = pulses.copy()
    for k in range(1, steps):
        held[k] = np.where(pulses[k] != 0, pulses[k], held[k - 1])
    return pulses, held


def trained(cell, units, seed=0):
    torch.manual_seed(seed)
    module, readout = CELLS[cell](3, units), torch.nn.Linear(units, 3)
    path = CACHE / f"{cell}_{units}_{seed}.pt"
    if path.exists():
        module.load_state_dict(torch.load(path, weights_only=True))
        return module
    rng = np.random.default_rng(seed)
    parameters = [*module.parameters(), *readout.parameters()]
    optimiser = torch.optim.Adam(parameters, (0.3 if cell == "Elman" else 1.2) / units)
    for _ in range(2000):
        pulses, held = (torch.tensor(array, dtype=torch.float32) for array in trials(rng, 16))
        loss = (readout(module(pulses)[0]) - held).square().mean()
        if loss < 2e-3:
            break
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
    else:
        raise RuntimeError(f"The {cell} of {units} units did not learn the task.")
    CACHE.mkdir(parents=True, exist_ok=True)
    torch.save(module.state_dict(), path)
    return module


def starts(net, count=1024, noise=0.5, seed=0):
    """States that trials visit, plus noise: the recipe of FixedPointFinder's own example."""
    rng = np.random.default_rng(seed)
    visited = net.run(trials(rng, 64)[0]).reshape(-1, net.state_size)
    return rng.choice(visited, count) + noise * rng.standard_normal((count, net.state_size))
