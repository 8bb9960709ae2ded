"""Every public function and command on a tiny, a usual and a ten-times-usual input.

Each cell has a process of its own. It shows the cold time, the warm time and the peak memory. For a
function, cold is the first call, with the imports that it causes, and warm is the second. For a
command, cold has an empty Numba cache and warm a full one. Name rows to run only those.
"""

import harness  # isort: skip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

UNITS, SAMPLES = (3, 32, 320), (100, 10_000, 100_000)
SETUP = """
import numpy as np, rnnstab as rs
n, T, rng = {units}, {samples}, np.random.default_rng(0)
W, U = np.linalg.qr(rng.standard_normal((n, n)))[0], rng.standard_normal((n, 1))
head = rs.Readout(rs.Dense(rng.standard_normal((1, n)) / np.sqrt(n)))
stable = rs.Elman(0.9 * W, U, readout=head)
latch = rs.Elman(0.5 * W + 2 * np.eye(n, 1) * np.eye(1, n), U, readout=head)
gru = rs.GRU(rng.standard_normal((3 * n, n)) / np.sqrt(n), rng.standard_normal((3 * n, 1)))
signal = 0.5 * np.sin(np.arange(T) / 9) + 0.1 * rng.standard_normal(T)
"""
FILES = """
stable.save('stable.npz'); latch.save('latch.npz'); gru.save('gru.npz')
rs.certify(stable).proof.save('proof.npz'); np.savetxt('signal.csv', signal)
"""
FOUND = "found = rs.fixed_points(latch, starts=64, time_limit=1)"
SWEPT = "swept = rs.sweep(latch, 'scale', [0.2, 0.3], jobs=1, starts=8)"
STREAM = "stream = rs.Stream(lambda u, x: (x[:1], np.tanh(0.9 * W @ x + U @ u)), 0 * W[0], [0.0])"
FITTED = "fitted = rs.predict.RNNPredictor().fit(signal)"
# What to prepare, and what to time.
FUNCTIONS = {
    "load, load_all": ("", "rs.load('gru.npz')"),
    "save": ("", "gru.save('copy.npz')"),
    "step, jacobian": ("", "gru.step(U[:, 0]); gru.jacobian(U[:, 0])"),
    "run (GRU)": ("", "gru.run(signal)"),
    "run (GRU, float16)": ("", "gru.run(signal, arithmetic='float16')"),
    "certify: stable": ("", "assert rs.certify(stable).status == 'stable'"),
    "certify: unstable": ("", "assert rs.certify(latch).status == 'unstable'"),
    "certify: a random GRU": ("", "rs.certify(gru)"),
    "load_proof, verify": ("", "rs.verify(stable, rs.load_proof('proof.npz'))"),
    "prove_local": ("", "assert rs.prove_local(stable, 0.0)"),
    "margin, 10 s": ("", "rs.margin(stable, time_limit=10)"),
    "check: stable": ("", "rs.check(stable, data=signal)"),
    "check: unstable": ("", "rs.check(latch)"),
    "check: a Stream": (STREAM, "rs.check(stream, data=signal[:2000])"),
    "frames": ("", "rs.frames(signal, 64, 16, spectrum='magnitude')"),
    "feed_back, rollouts": ("", "rs.rollouts(rs.feed_back(stable), signal)"),
    "gain": ("", "rs.gain(stable).lower"),
    "fixed_points": ("", "rs.fixed_points(latch)"),
    "attractors": ("", "[a.proved for a in rs.attractors(latch)]"),
    "relax, 100 rows": ("", "rs.relax(stable, signal[:100, None]).error_bounds"),
    "sweep, 9 values": ("", "rs.sweep(latch, 'scale', np.linspace(0.1, 1, 9), jobs=1)"),
    "plot_fixed_points": (FOUND, "rs.plot_fixed_points(found, 'plot.png')"),
    "plot_attractors": ("found = rs.attractors(latch)", "rs.plot_attractors(found, 'plot.png')"),
    "plot_basins": (FOUND, "rs.plot_basins(found, 'plot.png')"),
    "plot_sweep, write_csv": (SWEPT, "rs.plot_sweep(swept, 'a.png'); rs.write_csv(swept, 'a.csv')"),
    "iterate": ("", "rs.iterate(lambda x: stable.step(x, 0.5), np.zeros(n))"),
    "chapter.conditions": ("", "rs.chapter.conditions(stable)"),
    "stabilize, stabilize_file": ("", "rs.stabilize(latch, rate=0.99)"),
    "repair, 10 s": ("", "rs.repair(latch, data=signal.clip(-1, 1), time_limit=10)"),
    "largest_scale": ("", "rs.largest_scale(latch)"),
    "torch.constrain (GRU)": (
        "import torch, rnnstab.torch",
        "rnnstab.torch.constrain(torch.nn.GRU(1, n))",
    ),
    "RNNPredictor.fit": ("", "rs.predict.RNNPredictor().fit(signal)"),
    "forecast, interval": (FITTED, "fitted.forecast(50); fitted.interval(50)"),
    "RNNPredictor.filter": ("", "rs.predict.RNNPredictor().filter(signal)"),
    "NARMAPredictor.filter": ("", "rs.predict.NARMAPredictor().filter(signal)"),
    "PRNNPredictor.filter": ("", "rs.predict.PRNNPredictor().filter(signal)"),
}
COMMANDS = [
    "check stable.npz",
    "check latch.npz --report a.html",
    "verify stable.npz proof.npz",
    "check stable.npz --feedback",
    "gain stable.npz",
    "fixed-points latch.npz",
    "attractors latch.npz",
    "sweep latch.npz --count 9",
    "stabilize latch.npz -o a.npz --rate 0.99 --overwrite",
    "repair latch.npz -o a.npz --time-limit 10 --overwrite",
    "predict signal.csv",
]
TWICE = """
import time
for _ in range(2):
    start = time.perf_counter()
    {call}
    print(time.perf_counter() - start)
"""


def python(folder, *arguments, **environment):
    """What it printed, its wall time, and its peak memory in MB."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
    ) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in ((0,) if arguments[0] == "-c" else (0, 1, 3))
    return printed, time.perf_counter() - start, usage.ru_maxrss / 1024


def cell(cold, warm, memory):
    return f"{cold:.2g} / {warm:.2g} s, {memory:.0f} MB"


def function(folder, setup, name):
    prepare, call = FUNCTIONS[name]
    printed, _, memory = python(folder, "-c", setup + prepare + TWICE.format(call=call))
    return cell(*map(float, printed.split()), memory)


def command(folder, _, line):
    with tempfile.TemporaryDirectory() as cache:
        runs = [python(folder, "-m", "rnnstab", *line.split(), NUMBA_CACHE_DIR=cache) for _ in "12"]
    return cell(runs[0][1], *runs[1][1:])


def rows(root, measure, names):
    for name in names:
        if len(sys.argv) == 1 or any(name.startswith(wanted) for wanted in sys.argv[1:]):
            yield [f"`{name}`", *(measure(root / str(n), setups[n], name) for n in UNITS)]


if __name__ == "__main__":
    setups = {n: SETUP.format(units=n, samples=T) for n, T in zip(UNITS, SAMPLES, strict=True)}
    sizes = [f"{n} units, {T:,} samples" for n, T in zip(UNITS, SAMPLES, strict=True)]
    with tempfile.TemporaryDirectory() as root:
        for n in UNITS:
            Path(root, str(n)).mkdir()
            python(Path(root, str(n)), "-c", setups[n] + FILES)
        harness.print_table(["function", *sizes], rows(Path(root), function, FUNCTIONS))
        harness.print_table(["command", *sizes], rows(Path(root), command, COMMANDS))
