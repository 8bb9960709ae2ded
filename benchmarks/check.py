"""`rnnstab check` as a whole command: start-up, published models, the time limit and long data.

Every time is that of a new process, from its start to its exit. Bytecode and Numba's cache are warm
unless a row says otherwise. The corpus rows cover models of up to 64 units; `--full` takes all.
"""

import harness  # isort: skip

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zoo
from formats.test_corpus import OPTIONS

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
MODELS = harness.CORPUS / "models"
# A child's peak memory starts from its parent's, so a small process stands in between.
LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


class Run(NamedTuple):
    seconds: float
    lines: list


def python(*words):
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    assert done.returncode in (0, 1, 3), done.stderr
    assert not done.stderr, done.stderr
    return Run(time.perf_counter() - began, done.stdout.splitlines())


def check(*words):
    return python("-m", "rnnstab", "check", *words)


def start_up(folder):
    models = {"examples/lowpass.npz": EXAMPLES / "lowpass.npz"}
    for kind in ("elman", "leaky", "gru", "lstm"):
        models[f"{kind}, 16 units"] = path = folder / f"{kind}.npz"
        zoo.network(kind, units=16, inputs=1, scale=0.15).save(path)
    for name, path in models.items():
        # In turn, so that both see the same load.
        pairs = [(check(path), python("-c", "import numpy, scipy.linalg")) for _ in range(4)]
        assert any(" STABLE" in line for line in pairs[0][0].lines)
        ours, floor = (min(run.seconds for run in runs) for runs in zip(*pairs, strict=True))
        yield name, ours, floor, ours / floor


def first_use():
    """The cache folder is still empty when this is called."""
    zoo.network("gru", units=16, inputs=1, scale=0.15).replace(b=np.full(48, 5.0)).save("slow.npz")
    for cache in ("empty", "warm"):
        yield cache, check("slow.npz", "--input", 0).seconds


def corpus(full):
    for entry in json.loads((harness.CORPUS / "manifest.json").read_text()):
        units = np.broadcast_to(entry.get("hidden", 0), entry.get("layers", 1)).sum()
        if not units or (units > 64 and not full):
            continue
        path = harness.CORPUS / entry["file"]
        options = OPTIONS.get(path.name, {}).items()
        run = check(path, "--json", *(f"--{key.replace('_', '-')}={v}" for key, v in options))
        records = [json.loads(line) for line in run.lines]
        statuses = ", ".join(sorted({record["status"] for record in records}))
        steps = [records[0][key] for key in ("warmup_steps", "memory_steps")]
        shown = ["–" if n is None or len(records) > 1 else f"{n:,}" for n in steps]
        yield path.name, units, statuses, *shown, run.seconds


def time_limits(full):
    zoo.network("lstm", units=300, inputs=1, scale=1.2).save("hard.npz")
    for limit in (1, 2, 5, 30) if full else (1, 2, 5):
        seconds = check("hard.npz", "--time-limit", limit).seconds
        yield limit, seconds, seconds / limit


def long_data():
    zoo.network("gru", units=16, inputs=1, scale=0.15).save("small.npz")
    for samples in (100_000, 1_000_000):
        data = np.random.default_rng(0).uniform(-1, 1, samples)
        np.save("data.npy", data)
        words = "-m", "rnnstab", "check", "small.npz", "--data", "data.npy", "--json"
        run = python("-c", LAUNCHER, sys.executable, *words)
        assert json.loads(run.lines[0])["driven_steps"] == samples
        yield f"{samples:,}", data.nbytes / 2**20, float(run.lines[1]), run.seconds


def main(folder, full):
    os.chdir(folder)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "numba")
    python("-c", "import numba, scipy.linalg, scipy.special")
    header = ["A small stable network", "check, s", "import numpy, scipy.linalg, s", "Ratio"]
    harness.print_table(header, start_up(folder))
    harness.print_table(["Numba's cache, for a GRU with a long memory", "s"], first_use())
    if MODELS.is_dir():
        header = ["Model", "Units", "Verdict", "Warm-up steps", "Memory steps", "s"]
        harness.print_table(header, corpus(full))
    harness.print_table(["Time limit, LSTM of 300 units", "s", "Ratio"], time_limits(full))
    harness.print_table(["Samples of --data", "Data, MB", "Peak memory, MB", "s"], long_data())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), "--full" in sys.argv)
