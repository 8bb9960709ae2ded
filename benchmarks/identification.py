"""Test error of certified models against free ones, and against the usual stable baselines.

Each model is one recurrent layer of 16 units and a linear readout, in float32. It simulates the
output from the input alone, starting at rest. Every method shares the seeds, the initial weights,
the optimiser (Adam with cosine decay) and its 1,000 steps. Each takes the learning rate, of 0.003,
0.01 and 0.03, that gives it the least training error on the first seed.
Each record has 1,024 samples, after 64 steps of the mean input that stand for the unknown start.
Each step backpropagates through the whole training record.
Entries are the mean and the standard deviation over the seeds.

- free: no constraint.
- constrained: `rnnstab.torch.constrain` at rate 0.99. The last column counts the trained models
  that `rnnstab.certify` then proves stable with its default settings.
- baseline, Elman: singular values of W clipped to 0.99 after each step.
- baseline, GRU and LSTM: the published δISS conditions (Bonassi et al., as in their ssnet
  package), enforced as there by a penalty on the residual. A model that ends outside the condition
  has its recurrent weights scaled down until it holds.

Tasks, with inputs scaled to [-1, 1] and RMS errors on the test record in the output's units:

- tanks: the Cascaded Tanks benchmark (nonlinearbenchmark.org), trained on Est and tested on Val.
- reactor: a simulated stirred tank with the van de Vusse reactions, and 2% measurement noise.
- amplifier: a simulated low-pass filter, asymmetric clipper and tone filter, with 2% noise.

The default is one seed on the first task. `--full` runs five seeds on all three.
"""

import argparse
import functools

import harness
import numpy as np
import torch
from published import delta_iss_holds
from recurrence import hidden_states
from scipy.signal import lfilter
from torch import nn

import rnnstab as rs
from rnnstab.torch import constrain

UNITS, WARM_UP, STEPS = 16, 64, 1000
LEARNING_RATES = (0.003, 0.01, 0.03)
CELLS = {"Elman": nn.RNN, "GRU": nn.GRU, "LSTM": nn.LSTM}


def tanks():
    path = harness.CORPUS / "series" / "cascaded_tanks.csv"
    u_est, u_val, y_est, y_val = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4)).T
    low, high = min(u_est.min(), u_val.min()), max(u_est.max(), u_val.max())
    records = (u_est, y_est), (u_val, y_val)
    return [(2 * (u - low) / (high - low) - 1, y) for u, y in records]


def simulated(system, hold):
    rng, records = np.random.default_rng(0), []
    for _ in range(2):
        u = np.repeat(rng.uniform(-1, 1, 1024), rng.integers(1, hold, 1024))[:1024]
        y = system(np.pad(u, (WARM_UP, 0)))[WARM_UP:]
        records.append((u, y + 0.02 * y.std() * rng.standard_normal(len(y))))
    return records


def reactor(inputs):
    a, b, outputs = 3.0, 1.1, []
    for flow in 35 + 30 * inputs:
        a, b = (
            a + 0.002 * (flow * (10 - a) - 50 * a - 10 * a * a),
            b + 0.002 * (50 * a - (100 + flow) * b),
        )
        outputs.append(b)
    return np.array(outputs)


def amplifier(inputs):
    clipped = np.tanh(3 * lfilter([0.3], [1, -0.7], inputs) + 0.5)
    return lfilter([0.5, -0.35], [1, -0.85], clipped)


TASKS = {
    "tanks": tanks,
    "reactor": lambda: simulated(reactor, 20),
    "amplifier": lambda: simulated(amplifier, 8),
}


def iss_residual(rnn):
    """Negative where the published condition holds."""
    blocks = 3 if isinstance(rnn, nn.GRU) else 4
    W, U = rnn.weight_hh_l0.chunk(blocks), rnn.weight_ih_l0.chunk(blocks)
    b = (rnn.bias_ih_l0 + rnn.bias_hh_l0).chunk(blocks)
    reach = [
        (w.abs().sum(1) + u.abs().sum(1) + c.abs()).max() for w, u, c in zip(W, U, b, strict=True)
    ]
    if blocks == 3:
        w_r, w_z, w_n = (w.abs().sum(1).max() for w in W)
        r, z, n = reach[0].sigmoid(), reach[1].sigmoid(), reach[2].tanh()
        inner = w_r * rnn.bias_hh_l0.chunk(3)[2].abs().max() / 4
        return w_n * (r + w_r / 4) + inner + (1 + n) * w_z / (4 * (1 - z)) - 1
    w_i, w_f, w_g, w_o = (torch.linalg.matrix_norm(w, 2) for w in W)
    i, f, g, o = reach[0].sigmoid(), reach[1].sigmoid(), reach[2].tanh(), reach[3].sigmoid()
    c = i * g / (1 - f)
    alpha = w_f * c / 4 + i * w_g + w_i * g / 4
    corner = o * alpha + c.tanh() * w_o / 4
    return (f + corner + ((f - corner) ** 2 + 4 * alpha * o * f).sqrt()) / 2 - 1


def train(cell, method, record, seed, rate):
    torch.manual_seed(seed)
    rnn, head = CELLS[cell](1, UNITS), nn.Linear(UNITS, 1)
    if method == "constrained":
        constrain(rnn)
    u, y = record
    parameters = [*rnn.parameters(), *head.parameters()]
    optimiser = torch.optim.Adam(parameters, lr=rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    penalised = method == "baseline" and cell != "Elman"
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss = (head(hidden_states(rnn, u)) - y)[WARM_UP:].square().mean()
        if penalised:
            loss = loss + 0.05 * (iss_residual(rnn) + 0.01).relu()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        schedule.step()
        if method == "baseline" and not penalised:
            left, values, right = torch.linalg.svd(rnn.weight_hh_l0.data)
            rnn.weight_hh_l0.data.copy_(left * values.clamp(max=0.99) @ right)
    while penalised and not delta_iss_holds(rnn):
        rnn.weight_hh_l0.data *= 0.99
    return rnn, head


@functools.cache
def attempt(task, cell, method, seed, rate):
    """The errors in simulating the training record and the test record, and the trained layer."""
    records = TASKS[task]()
    (rest, mean), spread = np.mean(records[0], axis=1), records[0][1].std()

    def column(start, signal):
        return torch.tensor(np.r_[np.full(WARM_UP, start), signal], dtype=torch.float32)[:, None]

    records = [(column(rest, u), column(np.nan, (y - mean) / spread)) for u, y in records]
    rnn, head = train(cell, method, records[0], seed, rate)
    with torch.no_grad():
        errors = [(head(rnn(u)[0]) - y)[WARM_UP:].square().mean().sqrt() for u, y in records]
    return *(spread * error.item() for error in errors), rnn


def rows(tasks, seeds):
    for task in tasks:
        for cell in CELLS:
            errors, proved = {}, 0
            for method in ("free", "constrained", "baseline"):
                run = functools.partial(attempt, task, cell, method)
                rate = min(LEARNING_RATES, key=lambda rate, run=run: run(0, rate)[0])
                runs = [run(seed, rate)[1:] for seed in seeds]
                errors[method] = np.array([error for error, _ in runs])
                if method == "constrained":
                    proved = sum(rs.certify(rs.load(rnn)).status == "stable" for _, rnn in runs)
            cells = [f"{e.mean():.3g} ± {e.std():.2g}" for e in errors.values()]
            free, constrained, baseline = (float(e.mean()) for e in errors.values())
            ratios = constrained / free, constrained / baseline
            yield task, cell, *cells, *ratios, f"{proved}/{len(seeds)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--task", choices=TASKS, help="run only this one")
    arguments = parser.parse_args()
    tasks = [arguments.task] if arguments.task else TASKS if arguments.full else ["tanks"]
    methods, ratios = ["free", "constrained", "baseline"], ["÷ free", "÷ baseline"]
    harness.print_table(
        ["task", "cell", *methods, *ratios, "certified"],
        rows(tasks, range(5 if arguments.full else 1)),
    )
