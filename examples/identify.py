"""Identify a plant with a GRU that cannot become unstable: `python examples/identify.py [FOLDER]`.

Needs torch. The plant is two tanks in series, fed by a pump. The model simulates the lower level
from the pump's flow alone. It is trained under the constraint, tested on a new record, proved
stable, and saved as tanks.pt with its proof in tanks-proof.npz.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import rnnstab as rs
from rnnstab.torch import constrain, release

PUMP = (0.2, 1.0)  # the actuator's limits, which become the proof's input range
WINDOW, WASHOUT, BATCH = 80, 30, 16


def experiment(samples, rng):
    """Random steps of the pump, scaled to [-1, 1], and the noisy level of the lower tank."""
    flows = np.repeat(rng.uniform(*PUMP, samples), rng.integers(3, 25, samples))[:samples]
    upper, lower, levels = 0.36, 0.36, []
    for flow in flows:
        upper += 0.25 * (flow - upper**0.5)
        lower += 0.25 * (upper**0.5 - lower**0.5)
        levels.append(lower + 0.005 * rng.standard_normal())
    signals = np.interp(flows, PUMP, (-1, 1)), np.array(levels)
    return [torch.tensor(signal, dtype=torch.float32)[:, None] for signal in signals]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(1, 8), nn.Linear(8, 1)

    def forward(self, inputs):
        return self.head(self.rnn(inputs)[0])


def error(model, u, y):
    """The RMS error of a simulation, once the unknown start has been forgotten."""
    return (model(u) - y)[WASHOUT:].square().mean().sqrt()


def train(model, u, y, steps):
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        windows = torch.arange(WINDOW)[:, None] + torch.randint(len(u) - WINDOW, (BATCH,))
        optimiser.zero_grad()
        error(model, u[windows], y[windows]).backward()
        optimiser.step()
        schedule.step()


def main(folder, steps=400):
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), Model()
    constrain(model.rnn, rate=0.99, input_range=(-1, 1))  # before the optimiser is made
    train(model, *experiment(2000, rng), steps)
    torch.save(release(model).state_dict(), folder / "tanks.pt")

    u, y = experiment(1000, rng)
    test_error = error(model, u, y).item()
    print(f"Test error {test_error:.4f}; the level varies by {y.std():.2f}, with noise of 0.005.")

    verdict = rs.certify(rs.load(folder / "tanks.pt"), input_range=(-1, 1), tighten=True)
    verdict.proof.save(folder / "tanks-proof.npz")
    print(verdict)
    return test_error


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
