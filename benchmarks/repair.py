"""`repair` and `stabilize` on the corpus's audio models, with default settings and no data.

Each cure writes a file. Its error is then measured on a new signal, which shares no code with the
built-in guitar: plucked strings by Karplus and Strong's method, at four levels and at three knob
settings. Files with torch's layout are run by torch, and the others by rnnstab. `certify` then
searches the repaired file with new seeds: at rest, where the knobs may still move, and in the whole
range. The table gives the period of each witness.

The default is one seed of 10 s, and `--full` three of 30 s. `--stabilize` measures that cure, with
TS9's knob at 0.5. Time limits count CPU time, so that load does not change the results.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
from scipy.signal import lfilter

import rnnstab as rs
from rnnstab import budget

MODELS = {
    "ts9": "neuralpi_ts9_lstm20_cond.json",
    "centaur8": "centaur_gain100_gru8.json",
    "centaur16": "centaur_dense_gru16_cond.json",
    "wright": "wright_ht1_lstm32.json",
    "proteus": "proteus_6505plus_lstm40.json",
    "tape": "tape_akai_gru64.pth",
    "nam": "nam_core_example_lstm.nam",
}
OPTIONS = {MODELS["tape"]: {"readout": "output"}}
# That file names no range, and its authors feed it a gain from 0 to 1 and the sampling period.
RANGES = {MODELS["centaur16"]: rs.Box(low=[-1, 0, 1 / 48_000], high=[1, 1, 1 / 48_000])}


def rate(path):
    """A checkpoint does not say that it is audio."""
    return {"sample_rate": 44_100} if path.suffix == ".pth" else {}


def load(path):
    return rs.load(path, **OPTIONS.get(path.name, {}))


def plucks(notes=12, steps=8000):
    rng, sound = np.random.default_rng(7), []
    for note in range(notes):
        period, burst = int(rng.uniform(70, 560)), np.zeros(steps)
        burst[:period] = lfilter([0.1], [1, -0.9], rng.standard_normal(period))
        burst[:period] -= burst[:period].mean()
        string = lfilter([1], np.r_[1, np.zeros(period - 1), -0.497, -0.497], burst)
        sound.append(string / np.abs(string).max() * (0.8, 0.4, 0.15, 0.05)[note % 4])
    return np.concatenate(sound)


def played(path, inputs):
    weights = json.loads(path.read_text()).get("state_dict") if path.suffix == ".json" else None
    if weights is None:
        net = load(path).as_run
        return net.output(net.run(inputs), inputs)
    import torch

    units, u = len(weights["lin.weight"][0]), torch.tensor(inputs, dtype=torch.float32)
    layers = {"rec": torch.nn.LSTM(u.shape[-1], units), "lin": torch.nn.Linear(units, 1)}
    model = torch.nn.ModuleDict(layers).requires_grad_(False)
    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return (model.lin(model.rec(u)[0]) + u[..., :1]).numpy()


@np.errstate(divide="ignore")  # an unchanged model has no error
def error_db(old, new, box):
    shares = np.array([[0.1], [0.5], [0.9]] if (box.low < box.high)[1:].any() else [[0.5]])
    sound = plucks()
    inputs = np.tile(box.low + shares * (box.high - box.low), (len(sound), 1, 1))
    inputs[..., 0] = sound[:, None]
    before, after = (played(path, inputs)[4000:] for path in (old, new))
    return float(10 * np.log10(np.mean((after - before) ** 2) / before.var(axis=0).mean()))


def outcome(verdict):
    return f"period {verdict.proof.period}" if verdict.status == "unstable" else "none"


def repaired(old, new, arguments):
    box, start = RANGES.get(old.name, load(old).input_range), time.process_time()
    settings = {"input_range": box, "time_limit": arguments.time_limit, **rate(old)}
    result = rs.repair_file(old, new, **settings, **OPTIONS.get(old.name, {}))
    seconds, net = time.process_time() - start, load(new)
    seeds, limit = (range(101, 104), 30) if arguments.full else ([101], 10)
    rest = rs.Box(low=np.r_[0, box.low[1:]], high=np.r_[0, box.high[1:]])
    at_rest = [outcome(rs.certify(n, input_range=rest, time_limit=2)) for n in (load(old), net)]
    searches = (rs.certify(net, input_range=box, time_limit=limit, seed=k) for k in seeds)
    found = ", ".join(map(outcome, searches)) if result.complete else "not run"
    errors = result.error_db, result.fidelity.worst_db, error_db(old, new, box)
    return result.clear_on, *errors, seconds, " → ".join(at_rest), found


def stabilized(old, new, arguments):
    box = RANGES.get(old.name, load(old).input_range)
    box = rs.Box(low=[-1, 0.5], high=[1, 0.5]) if "ts9" in old.name else box
    start, settings = (
        time.process_time(),
        {"input_range": box, **rate(old), **OPTIONS.get(old.name, {})},
    )
    (result,) = rs.stabilize_file(
        old, new, time_limit=arguments.time_limit / 4, **settings
    ).values()
    seconds = time.process_time() - start
    return result.error_db, result.fidelity.worst_db, error_db(old, new, box), seconds


def rows(cure, arguments):
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.model or MODELS:
            old = harness.CORPUS / "models" / MODELS[name]
            yield name, *cure(old, Path(folder, old.name), arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--stabilize", action="store_true")
    parser.add_argument("--model", choices=MODELS, action="append")
    parser.add_argument("--time-limit", type=float, default=120, help="for a repair or a fit")
    arguments = parser.parse_args()
    budget._now = time.process_time
    errors = ["error_db", "worst part", "on new audio", "CPU (s)"]
    if arguments.stabilize:
        harness.print_table(["model", *errors], rows(stabilized, arguments))
    else:
        header = ["model", "clear on", *errors, "at rest", "new search"]
        harness.print_table(header, rows(repaired, arguments))
