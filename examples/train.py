"""Train the example models. Needs torch: `python examples/train.py [FOLDER]`.

lowpass.npz  A plain RNN that imitates an overdrive: an uneven soft clipper, then a low-pass filter.
pedal.npz    A GRU for the same task. It plays well, and hides a latch that training never met.
latch.npz    A GRU that imitates a Schmitt trigger. Its task is to remember, so it cannot be stable.
"""

import sys
from pathlib import Path

import torch

import rnnstab as rs

SAMPLE_RATE = 48_000
LENGTH, BATCH = 48, 32


class Model(torch.nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn, self.head = rnn, torch.nn.Linear(rnn.hidden_size, 1)

    def forward(self, signal):
        return self.head(self.rnn(signal)[0])


def overdrive():
    signal = torch.rand(1, BATCH, 1) * (2 * torch.rand(LENGTH, BATCH, 1) - 1)
    level, targets = torch.zeros(BATCH, 1), []
    for sample in signal:
        level = 0.6 * level + 0.4 * torch.tanh(2 * sample + 0.1)
        targets.append(level)
    return signal, torch.stack(targets)


def schmitt_trigger():
    pulses = torch.randn(LENGTH, BATCH, 1).sign() * (torch.rand(LENGTH, BATCH, 1) < 0.08)
    level, targets = torch.full((BATCH, 1), -0.5), []
    for pulse in pulses:
        level = torch.where(pulse == 0, level, pulse / 2)
        targets.append(level)
    return (pulses + 0.05 * torch.randn_like(pulses)).clamp(-1, 1), torch.stack(targets)


def train(model, task, steps=400):
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=1e-5)
    for _ in range(steps):
        signal, target = task()
        loss = torch.nn.functional.mse_loss(model(signal), target)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return loss.item()


def main(folder):
    examples = {
        "lowpass": (torch.nn.RNN, overdrive, 0, 1),
        "pedal": (torch.nn.GRU, overdrive, 8, 8),  # strong first weights leave such faults behind
        "latch": (torch.nn.GRU, schmitt_trigger, 0, 1),
    }
    for name, (cell, task, seed, strength) in examples.items():
        torch.manual_seed(seed)
        model = Model(cell(1, 8))
        model.rnn.weight_hh_l0.data *= strength
        print(f"{name}: mean squared error {train(model, task):.1e}")
        net = rs.load(model, readout="head")
        net.replace(sample_rate=SAMPLE_RATE, notes=()).save(folder / f"{name}.npz")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
