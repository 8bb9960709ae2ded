"""Start Python and open a file, beside the format's own runtime doing the same.

Times are CPU seconds of a fresh process and its children, which a busy machine disturbs least.
With --full, also for models of 1,024 units and for the corpus. --rnnoise LIBRARY MODEL adds an
.rnnn file, beside the reader of a compiled RNNoise 0.1.
"""

import harness  # isort: skip

import compileall
import logging
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import flax.serialization
import joblib
import keras
import numpy as np
import pandas as pd
import pyrenn
import reservoirpy
import safetensors.torch
import sb3_contrib
import torch

import rnnstab

MODEL = "import rnnstab; rnnstab.load_all(path, activation='tanh')"
SIGNAL = "from rnnstab.formats.signals import read_signal; read_signal(path)"
KERAS = ("Keras", "import keras; keras.saving.load_model(path, compile=False)")
TORCH = ("torch", "import torch; torch.load(path, 'cpu', weights_only=True)")
RUNTIMES = {
    ".pt": TORCH,
    ".pth": TORCH,
    ".safetensors": ("safetensors.torch", "import safetensors.torch as s; s.load_file(path)"),
    ".onnx": (
        "onnxruntime",
        "import onnxruntime as r; o = r.SessionOptions(); o.intra_op_num_threads = 1; "
        "o.log_severity_level = 3; r.InferenceSession(path, o)",
    ),
    ".module": ("torch", "import torch; torch.load(path, weights_only=False)"),
    ".script": ("torch.jit", "import torch; torch.jit.load(path)"),
    ".pt2": ("torch.export", "import torch; torch.export.load(path)"),
    ".zip": ("sb3-contrib", "import sb3_contrib; sb3_contrib.RecurrentPPO.load(path)"),
    ".pkl": ("reservoirpy", "import pickle; pickle.load(open(path, 'rb'))"),
    ".joblib": ("reservoirpy", "import joblib; joblib.load(path)"),
    ".msgpack": (
        "Flax",
        "import flax.serialization as s; s.msgpack_restore(open(path, 'rb').read())",
    ),
    ".keras": KERAS,
    ".h5": KERAS,
    # pyrenn uses names that NumPy has since removed.
    ".csv": (
        "pyrenn",
        "import numpy, pyrenn; numpy.int, numpy.float = int, float; pyrenn.loadNN(path)",
    ),
}
RNNOISE = (
    "import ctypes as c; fopen = c.CDLL(None).fopen; fopen.restype = c.c_void_p; "
    "assert c.CDLL({!r}).rnnoise_model_from_file(c.c_void_p(fopen(path.encode(), b'r')))"
)
PANDAS = ("pandas", "import pandas; pandas.read_csv(path)")
CORPUS_FILES = ("*.onnx", "*.safetensors", "tape*.pth", "hk_temp_lstm*", "prodyn*")


def made_models(folder, units):
    module = torch.nn.LSTM(8, units, 2)
    stem = f"{folder}/lstm2x{units}"
    torch.save(module.state_dict(), f"{stem}.pt")
    safetensors.torch.save_file(module.state_dict(), f"{stem}.safetensors")
    torch.onnx.export(module, (torch.ones(5, 1, 8),), f"{stem}.onnx", dynamo=False)
    torch.save(module, f"{stem}.module")
    torch.jit.script(module).save(f"{stem}.script")
    torch.export.save(torch.export.export(module, (torch.ones(5, 1, 8),)), f"{stem}.pt2")
    policy = {"lstm_hidden_size": units, "n_lstm_layers": 2}
    sb3_contrib.RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", policy_kwargs=policy).save(stem)
    series = np.random.default_rng(0).standard_normal((50, 8))
    esn = reservoirpy.ESN(units=8 * units, ridge=0.1).fit(series, series)
    Path(f"{folder}/esn8x{units}.pkl").write_bytes(pickle.dumps(esn))
    joblib.dump(esn, f"{folder}/esn8x{units}.joblib", compress=3)
    arrays = flax.serialization.to_bytes({"W": np.eye(4 * units, dtype=np.float32)})
    Path(f"{folder}/elman4x{units}.msgpack").write_bytes(arrays)
    layers = [keras.layers.LSTM(units, return_sequences=True) for _ in range(2)]
    for suffix in (".keras", ".h5"):
        keras.Sequential([keras.Input((None, 8)), *layers]).save(stem + suffix)
    narx = pyrenn.CreateNN([8, units, 1], [0, 1], [], [1, 2])
    pyrenn.saveNN(narx | {"normP": np.ones(8), "normY": np.ones(1)}, f"{folder}/narx{units}.csv")
    return sorted(Path(folder).glob(f"*x{units}.*"))


def made_signals(folder, rows):
    values = np.random.default_rng(0).standard_normal((rows, 2)).round(6)
    clocks = {"time": pd.RangeIndex(rows), "date": pd.date_range("2020", periods=rows, freq="min")}
    for name, index in clocks.items():
        pd.DataFrame(values, index.rename(name)).to_csv(path := folder / f"{name}_{rows}_rows.csv")
        yield path


def cpu_seconds(code, path):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-c", f"path = {str(path)!r}; {code}"], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def row(path, code, runtime):
    pairs = []
    while np.sum(pairs) < 3:  # in turns, so that both meet the same load
        pairs.append((cpu_seconds(code, path), cpu_seconds(runtime[1], path)))
    ours, theirs = np.min(pairs, axis=0)
    return path.name, path.stat().st_size / 1e6, ours, runtime[0], theirs, theirs / ours


def rows(folder, full):
    models = [path for units in (64, 1024)[: 1 + full] for path in made_models(folder, units)]
    for pattern in CORPUS_FILES if full else ():
        models += sorted((harness.CORPUS / "models").glob(pattern))
    for path in models:
        yield row(path, MODEL, RUNTIMES[path.suffix])
    if "--rnnoise" in sys.argv:
        library, model = sys.argv[sys.argv.index("--rnnoise") + 1 :][:2]
        yield row(Path(model), MODEL, ("RNNoise", RNNOISE.format(library)))
    for count in (10_000, 1_000_000)[: 1 + full]:
        for path in made_signals(folder, count):
            yield row(path, SIGNAL, PANDAS)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    # pip compiles what it installs, but not a checkout that is installed in place.
    compileall.compile_dir(Path(rnnstab.__file__).parent, quiet=1)
    header = ["file", "MB", "rnnstab (s)", "runtime", "runtime (s)", "times faster"]
    with tempfile.TemporaryDirectory() as folder:
        harness.print_table(header, rows(Path(folder), "--full" in sys.argv))
