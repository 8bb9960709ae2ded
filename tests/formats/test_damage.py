"""A damaged file opens or gives one line. Set MUTATIONS in the environment for a longer run."""

import json
import os
import pickle
import zipfile
import zlib
from pathlib import Path

import handmade
import joblib
import numpy as np
import pyrenn
import pytest
import safetensors.torch
import scipy.io
import scipy.sparse
import torch
from reservoirpy import ESN, nodes
from torch import nn

import rnnstab as rs
from rnnstab.formats.common import isolated
from rnnstab.formats.signals import read_signal, write_signal

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore:Converting a tensor"
)
MUTATIONS = int(os.environ.get("MUTATIONS", 120))
IN_A_PROCESS = ("a.h5", "a.keras", "a.mat")


def state():
    torch.manual_seed(0)
    return nn.ModuleDict({"rec": nn.GRU(1, 2, 2), "lin": nn.Linear(2, 1)}).state_dict()


def guitarml(path):
    weights = {key: value.tolist() for key, value in state().items()}
    path.write_text(json.dumps({"model_data": {"unit_type": "GRU"}, "state_dict": weights}))


def rtneural(path):
    weights = [np.ones(shape).tolist() for shape in ((1, 3), (1, 3), (2, 3))]
    layers = [{"type": "gru", "shape": [None, 1], "weights": weights}]
    layers.append({"type": "dense", "activation": "tanh", "weights": [[[1.0]], [0.5]]})
    path.write_text(json.dumps({"in_shape": [None, 1], "layers": layers, "in_skip": 1}))


def nam(path):
    config = {"input_size": 1, "hidden_size": 1, "num_layers": 1}
    path.write_text(json.dumps({"architecture": "LSTM", "config": config, "weights": [1] * 16}))


def narx(path):
    network = pyrenn.CreateNN([1, 1, 1], [0], [], [1])
    pyrenn.saveNN(network | {"normP": [1], "normY": [2], "w": np.ones(network["N"])}, path)


def onnx(path):
    module = nn.LSTM(1, 2, 2, batch_first=True)
    torch.onnx.export(module, (torch.ones(1, 3, 1),), path, dynamo=False, do_constant_folding=False)


def keras(path):
    from keras import Input, Sequential, layers

    Sequential([Input((None, 1)), layers.GRU(2), layers.Dense(1)]).save(path)


def reservoir():
    pool = nodes.Reservoir(3, rc_connectivity=0.9, input_connectivity=1.0, seed=0)
    return ESN(pool, nodes.Ridge(0.1), feedback=True).fit(np.eye(3), np.ones((3, 1)))


def old_reservoir(path):
    stored = Path(__file__).with_name("reservoirpy_03") / "esn.joblib"
    path.write_bytes(zlib.decompress(stored.read_bytes()))


def cell():
    return nn.Sequential(nn.ELU(), nn.GRUCell(1, 2)).eval()


def traced():
    return torch.jit.trace(nn.GRU(1, 2).eval(), torch.ones(3, 1))


ARCHIVES = {
    "module.pt": lambda path: torch.save(cell(), path),
    "script.pt": lambda path: torch.jit.script(cell()).save(path),
    "traced.pt": lambda path: traced().save(path),
    "frozen.pt": lambda path: torch.jit.freeze(traced()).save(path),
    "a.pt2": lambda path: torch.export.save(torch.export.export(cell(), (torch.ones(1),)), path),
    "baselines.zip": lambda path: handmade.stable_baselines(path, cell()),
}
MODELS = {
    "module.pkl": lambda path: path.write_bytes(pickle.dumps(cell())),
    "reservoir.pkl": lambda path: path.write_bytes(pickle.dumps(reservoir())),
    "reservoir.joblib": lambda path: joblib.dump(reservoir(), path, compress=3),
    "old_reservoir.joblib": old_reservoir,
    "flax.bin": lambda path: handmade.flax(path, {"W": np.eye(2), "b": np.ones(2)}),
    "a.rnnn": lambda path: handmade.rnnoise(path, handmade.rnnoise_layers((1, 1, 1, 1))),
    "a.pt": lambda path: torch.save(state(), path),
    "legacy.pt": lambda path: torch.save(state(), path, _use_new_zipfile_serialization=False),
    "a.safetensors": lambda path: safetensors.torch.save_file(state(), path),
    "guitarml.json": guitarml,
    "rtneural.json": rtneural,
    "a.nam": nam,
    "pyrenn.csv": narx,
    "matrix.csv": lambda path: np.savetxt(path, np.eye(3), "%.2f", ","),
    "a.onnx": onnx,
    "a.h5": keras,
    "a.keras": keras,
    "a.mat": lambda path: scipy.io.savemat(path, {"W": scipy.sparse.eye(3)}),
    "a.npy": lambda path: np.save(path, np.eye(2)),
    "a.npz": lambda path: np.savez(path, W=np.eye(2), b=np.ones(2)),
    "own.npz": lambda path: rs.Elman(np.eye(2)).save(path),
}


def mutations(content, count):
    rng = np.random.default_rng(0)
    for index in range(count):
        damaged, at = bytearray(content), rng.integers(len(content))
        if index % 4 == 0:
            del damaged[at:]
        elif index % 4 == 1:
            damaged[at : at + 4] = rng.choice(list(b"\0\xff\x7f9,\n"), 4).astype(np.uint8).tobytes()
        else:
            for at in rng.integers(len(content), size=1 + len(content) // 2000):
                damaged[at] ^= 1 << rng.integers(8)
        yield damaged


def survives(path, read, count):
    read(path)
    messages = []
    for damaged in mutations(path.read_bytes(), count):
        path.write_bytes(damaged)
        try:
            read(path)
        except rs.InputError as error:
            messages.append(str(error))
    assert messages
    assert all(message.isprintable() and path.name in message for message in messages)


@pytest.mark.parametrize("name", MODELS)
def test_damaged_models(name, tmp_path):
    MODELS[name](tmp_path / name)
    count = MUTATIONS // (20 if name in IN_A_PROCESS else 1)
    survives(tmp_path / name, lambda path: rs.load_all(path, activation="tanh"), count)


@pytest.mark.parametrize("name", ARCHIVES)
def test_damage_inside_an_archive(name, tmp_path):
    """With sound checksums, so that the damage reaches the parsers."""
    ARCHIVES[name](path := tmp_path / name)
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    parsed = [member for member in members if member.endswith((".pkl", ".py", ".json", "data"))]

    messages = []
    for member in parsed:
        for damaged in mutations(members[member], MUTATIONS // len(parsed)):
            with zipfile.ZipFile(path, "w") as archive:
                for key, content in (members | {member: damaged}).items():
                    archive.writestr(key, content)
            try:
                rs.load_all(path)
            except rs.InputError as error:
                messages.append(str(error))
    assert messages
    assert all(message.isprintable() and name in message for message in messages)


@pytest.mark.parametrize("name", ["a.csv", "a.npy", "a.wav"])
def test_damaged_signals(name, tmp_path):
    write_signal(tmp_path / name, np.eye(3), sample_rate=8000, names=["u", "v", "w"])
    survives(tmp_path / name, read_signal, MUTATIONS)


def test_a_heap_that_would_hang_hdf5(tmp_path, monkeypatch):
    keras(path := tmp_path / "a.h5")
    content = bytearray(path.read_bytes())
    start = content.index(b"GCOL") + 16
    content[start : start + 16] = bytes(16)
    path.write_bytes(content)
    monkeypatch.setattr(isolated, "CPU_SECONDS", 0.5)
    with pytest.raises(rs.InputError, match="damaged"):
        rs.load(path)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b'{"model_data": {"unit', "cut off.*line 1"),
        (b"[" * 100_000, "nested"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b'{"name": "\\u001b[2J"}', "not a GuitarML model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\x1f\x8b\x08\0", "Unpack"),
        (b"\x01\x02\0\x03", "not a model format"),
    ],
)
def test_what_is_not_a_model(content, reason, tmp_path):
    if content is not None:
        (tmp_path / "a").write_bytes(content)
    with pytest.raises(rs.InputError, match=reason):
        rs.load(tmp_path / "a")
