import argparse
import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import rnnstab as rs
from rnnstab.formats import write_back

pytestmark = pytest.mark.filterwarnings("ignore")

MODULES = {
    "tanh": lambda: nn.RNN(2, 3, 2),
    "relu": lambda: nn.RNN(2, 8, nonlinearity="relu"),
    "gru": lambda: nn.GRU(2, 3, 3),
    "gru_no_bias": lambda: nn.GRU(2, 3, bias=False),
    "lstm": lambda: nn.LSTM(2, 3, 2),
    "projected": lambda: nn.LSTM(2, 4, 2, proj_size=3),
    "rnn_cell": lambda: nn.RNNCell(2, 3),
    "gru_cell": lambda: nn.GRUCell(2, 3),
    "lstm_cell": lambda: nn.LSTMCell(2, 3),
}
SAVERS = {
    "zip": torch.save,
    "legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "protocol_4": lambda state, path: torch.save(state, path, pickle_protocol=4),
    "safetensors": safetensors.torch.save_file,
}
MAPS = {
    "weight_norm": parametrizations.weight_norm,
    "weight_norm_columns": lambda m, name: parametrizations.weight_norm(m, name, dim=1),
    "old_weight_norm": nn.utils.weight_norm,
    "old_weight_norm_whole": lambda m, name: nn.utils.weight_norm(m, name, dim=None),
    "spectral_norm": parametrizations.spectral_norm,
    "old_spectral_norm": nn.utils.spectral_norm,
    "pruned": lambda m, name: prune.l1_unstructured(m, name, 0.3),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.no_grad()
def outputs(module, inputs):
    u = torch.tensor(inputs).to(next(module.parameters()).dtype)
    if isinstance(module, nn.RNNBase):
        return module(u)[0].numpy()
    state, steps = None, []
    for sample in u:
        state = module(sample, state)
        steps.append(state[0] if isinstance(state, tuple) else state)
    return torch.stack(steps).numpy()


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("kind", MODULES)
def test_files_agree_with_torch_and_take_new_weights(kind, saver, tmp_path, inputs, agrees, nudged):
    module, source, copy = MODULES[kind]().double(), tmp_path / "a.bin", tmp_path / "b.bin"
    SAVERS[saver](module.state_dict(), source)
    options = {"activation": getattr(module, "nonlinearity", None)}
    network = rs.load(source, **options)
    agrees(network, inputs, outputs(module, inputs), 1e-12)
    assert rs.load(module).fingerprint == network.fingerprint
    assert rs.load(module.state_dict(), **options).fingerprint == network.fingerprint

    write_back(source, nudged(network), copy, **options)
    if saver == "safetensors":
        module.load_state_dict(safetensors.torch.load_file(copy))
    else:  # torch's safe reader lacks protocol 4
        module.load_state_dict(torch.load(copy, weights_only=False, mmap=saver == "zip"))
    agrees(nudged(network), inputs, outputs(module, inputs), 1e-12)


@pytest.mark.parametrize("saver", ["zip", "safetensors"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_write_back_returns_the_rounded_network(dtype, saver, tmp_path, inputs, agrees, nudged):
    module = nn.GRU(2, 3).to(dtype)
    SAVERS[saver](module.state_dict(), tmp_path / "a")
    network = rs.load(tmp_path / "a")
    agrees(network, inputs, outputs(module.double(), inputs), 1e-12)
    written = write_back(tmp_path / "a", nudged(network), tmp_path / "b")
    assert written.fingerprint == rs.load(tmp_path / "b").fingerprint
    np.testing.assert_array_equal(written.W, torch.tensor(nudged(network).W).to(dtype).double())


def test_a_training_checkpoint_keeps_all_else(tmp_path, inputs, agrees, nudged):
    model = nn.ModuleDict({"core": nn.LSTM(2, 3), "fc": nn.Linear(3, 1), "other": nn.GRU(1, 2)})
    optimiser = torch.optim.Adam(model.parameters())
    model.core(torch.tensor(inputs))[0].sum().backward()
    optimiser.step()
    weights = {f"module.{key}": value for key, value in model.state_dict(keep_vars=True).items()}
    settings = argparse.Namespace(folder=Path("runs"), loss=np.float64(0.1), tags={1, 2})
    torch.save({"model": weights, "opt": optimiser.state_dict(), "args": settings}, tmp_path / "a")

    assert list(rs.load_all(tmp_path / "a")) == ["model.module.core", "model.module.other"]
    with pytest.raises(rs.InputError, match=r"--layer.*model\.module\.core"):
        rs.load(tmp_path / "a")
    assert (
        "--readout model.module.fc." in rs.load(tmp_path / "a", layer="model.module.core").notes[-1]
    )
    options = {"layer": "model.module.core", "readout": "model.module.fc"}
    network = rs.load(tmp_path / "a", **options)
    agrees(network, inputs, model.fc(torch.tensor(outputs(model.core, inputs))).detach())

    write_back(tmp_path / "a", nudged(network), tmp_path / "b", **options)
    after = torch.load(tmp_path / "b", weights_only=False)
    assert after["args"] == settings
    changed = {key for key in weights if not torch.equal(after["model"][key], weights[key])}
    assert changed == {f"module.core.{n}_l0" for n in ("weight_ih", "weight_hh", "bias_ih")}


def test_views_of_one_storage(tmp_path, inputs, agrees):
    """cuDNN keeps all of a module's weights in one flat buffer."""
    module, flat = nn.GRU(2, 3), torch.randn(200)
    state = {"weight_ih_l0": flat[5:23].view(2, 9).T, "weight_hh_l0": flat[30:84:2].view(9, 3)}
    state |= {"bias_ih_l0": flat[100:109], "bias_hh_l0": flat[120:129]}
    module.load_state_dict(state)
    torch.save(state, tmp_path / "a")
    agrees(rs.load(tmp_path / "a"), inputs, outputs(module, inputs))


def test_each_direction_of_each_layer_is_a_block(inputs, agrees):
    module = nn.GRU(2, 3, bidirectional=True)
    blocks, expected = rs.load_all(module.state_dict()), outputs(module, inputs)
    agrees(blocks["rnn.l0"], inputs, expected[:, :3])
    agrees(blocks["rnn.l0_reverse"], inputs[::-1], expected[::-1, 3:])
    deep = rs.load_all(nn.GRU(2, 3, 2, bidirectional=True))
    assert [network.input_size for network in deep.values()] == [2, 2, 6, 6]


@pytest.mark.parametrize("name", MAPS)
def test_reparametrised_weights(name, tmp_path, inputs, agrees, nudged):
    module = nn.GRUCell(2, 3)
    MAPS[name](module, "weight_hh")
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    torch.save(module.state_dict(), tmp_path / "a")
    live, saved = rs.load(module), rs.load(tmp_path / "a")
    assert module.training
    for network in (live, saved):
        agrees(network, inputs, outputs(module.eval(), inputs))
    if "weight_norm" not in name:
        with pytest.raises(rs.InputError, match="cannot take new values"):
            write_back(tmp_path / "a", nudged(saved), tmp_path / "b")
        return
    write_back(tmp_path / "a", nudged(saved), tmp_path / "b")
    module.load_state_dict(torch.load(tmp_path / "b"))
    agrees(nudged(saved), inputs, outputs(module, inputs))


def test_a_custom_parametrization_opens_only_live(inputs, agrees):
    module = parametrize.register_parametrization(nn.LSTM(2, 3), "weight_hh_l0", nn.Tanh())
    agrees(rs.load(module), inputs, outputs(module, inputs))
    with pytest.raises(rs.InputError, match="live module"):
        rs.load(module.state_dict())


@pytest.mark.parametrize("stock", [nn.GRU, nn.GRUCell])
def test_a_module_with_its_own_forward_is_refused(stock):
    class Halved(stock):
        def forward(self, x, h):
            return super().forward(x, h / 2)

    with pytest.raises(rs.InputError, match="forward of its own"):
        rs.load_all(Halved(2, 3))
    if stock is nn.GRU:  # how often it halves depends on the length of a call
        with pytest.raises(rs.InputError, match="forward of its own"):
            rs.load(Halved(2, 3))


def test_one_layer_of_a_stack():
    module = nn.LSTM(2, 3, 2)
    assert rs.load(module, layer="rnn.l1").fingerprint == rs.load(module).layers[1].fingerprint
    with pytest.raises(rs.InputError, match=r"rnn, rnn\.l0, rnn\.l1"):
        rs.load(module, layer="l7")


def gru_with(**changes):
    state = nn.GRU(2, 3).state_dict() | changes
    return {key: value for key, value in state.items() if value is not None}


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda: nn.RNN(2, 3).state_dict(), "--activation"),
        (lambda: gru_with(extra=Payload()), "mkdir.*Nothing was run"),
        (lambda: nn.Linear(2, 3).state_dict(), r"no recurrent layer.*weight \(3, 2\)"),
        (lambda: gru_with(bias_hh_l0=None), "bias_hh is missing"),
        (lambda: gru_with(weight_ih_l2=torch.ones(9, 3)), "layer or direction is missing"),
        (lambda: gru_with(weight_hh_l0=torch.ones(6, 3)), r"shape \(6, 3\)"),
        (lambda: gru_with(weight_ih_l0=torch.ones(12, 2)), r"shape \(12, 2\)"),
        (lambda: gru_with(bias_ih_l0=torch.full((9,), torch.nan)), "NaN"),
        (lambda: gru_with(weight_hh_l0=torch.full((9, 3), torch.inf)), "infinite"),
        (lambda: gru_with(weight_hh_l0=torch.ones(1).expand(3 * 10**6, 10**6)), "limit"),
        (lambda: nn.GRU(2, 3, bias=False).state_dict() | {"bias_ih_l0": np.ones(9)}, "not a plain"),
        (lambda: {"W": np.eye(3)}, "--activation"),
        (lambda: gru_with(weight_peephole=torch.ones(3)), "not a stock"),
        (lambda: nn.GRUCell(2, 3).state_dict() | {"ln.weight": torch.ones(3)}, "not a stock"),
    ],
)
def test_refusals(content, reason, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(content(), "a.pt")
    with pytest.raises(rs.InputError, match=reason):
        rs.load("a.pt")
    assert os.listdir() == ["a.pt"]


def test_tensors_with_attributes(tmp_path):
    state = nn.GRU(2, 3).state_dict()
    for tensor in state.values():
        tensor.remark = "frozen"
    torch.save(state, tmp_path / "a")
    assert rs.load(tmp_path / "a").fingerprint == rs.load(state).fingerprint


def test_a_sum_of_biases_that_rounds_is_noted():
    for second, rounds in [(2.0**-40, False), (2.0**-60, True)]:
        state = gru_with(bias_ih_l0=torch.ones(9), bias_hh_l0=torch.full((9,), second))
        assert any("rounded sum" in note for note in rs.load(state).notes) == rounds


@pytest.mark.parametrize("options", [{"activation": "relu"}, {"leak": 0.5}, {"form": "rate"}])
def test_an_option_that_contradicts_the_model_is_refused(options):
    assert rs.load(nn.GRU(2, 3), activation="tanh", leak=1).state_size == 3
    with pytest.raises(rs.InputError, match="Leave the option out"):
        rs.load(nn.GRU(2, 3), **options)


def test_torch_files_need_no_torch(tmp_path):
    torch.save(gru_with(), tmp_path / "a.pt")
    code = "import sys; sys.modules['torch'] = None; import rnnstab; print(rnnstab.load('a.pt'))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed == "GRU(states=3, inputs=2)\n"


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_an_interrupted_write_leaves_the_old_file(step, tmp_path, monkeypatch, nudged):
    def interrupt(*_):
        raise KeyboardInterrupt

    torch.save(gru_with(), source := tmp_path / "a.pt")
    before = source.read_bytes()
    monkeypatch.setattr(os, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_back(source, nudged(rs.load(source)), source, overwrite_source=True)
    assert (os.listdir(tmp_path), source.read_bytes()) == (["a.pt"], before)


def test_tied_weights_cannot_take_different_values(tmp_path):
    tied = torch.randn(9, 3)
    torch.save({"weight_ih": tied, "weight_hh": tied}, source := tmp_path / "a.pt")
    network = rs.load(source)
    with pytest.raises(rs.InputError, match="shares those weights"):
        write_back(source, network.replace(W=network.W / 2), tmp_path / "b.pt")


def test_write_back_refuses_and_writes_nothing(tmp_path, nudged):
    source, copy = tmp_path / "a.pt", tmp_path / "b.pt"
    torch.save(nn.GRU(2, 3, bias=False).state_dict(), source)
    network, before = rs.load(source), source.read_bytes()
    for new, destination, reason in [
        (nudged(network), source, "overwrite the source"),
        (network.replace(b=1.0), copy, "has none"),
        (network.replace(activation="relu"), copy, "activation does not fit"),
        (network.replace(W=np.full((9, 3), 1e300)), copy, "infinite"),
        (rs.Elman(np.eye(3)), copy, "cannot take"),
    ]:
        with pytest.raises(rs.InputError, match=reason):
            write_back(source, new, destination)
    assert os.listdir(tmp_path) == ["a.pt"]
    assert source.read_bytes() == before
    written = write_back(source, nudged(network), source, overwrite_source=True)
    assert rs.load(source).fingerprint == written.fingerprint != network.fingerprint


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("norm", [parametrizations.spectral_norm, nn.utils.spectral_norm])
@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell])
def test_spectral_norm_along_either_axis(kind, norm, dim, inputs, agrees):
    module = norm(kind(2, 6), "weight_hh", dim=dim)
    optimiser = torch.optim.Adam(module.parameters())
    for _ in range(20):
        module(torch.tensor(inputs), torch.ones(7, 6)).sum().backward()
        optimiser.step()
    agrees(rs.load(module.state_dict(), activation="tanh"), inputs, outputs(module.eval(), inputs))


def test_a_spectral_norm_whose_axis_does_not_show_is_refused():
    never_run = nn.utils.spectral_norm(nn.RNNCell(2, 6), "weight_hh")
    with pytest.raises(rs.InputError, match="dim=0 or dim=1"):
        rs.load(never_run.state_dict(), activation="tanh")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_checkpoint_with_tables_opens(protocol, tmp_path):
    state, days = gru_with(), pd.date_range("2020-01-01", periods=2, tz="UTC")
    log = pd.DataFrame({"loss": [1.0, 0.5], "set": pd.Categorical(["a", "b"]), "n": "x"}, days)
    extras = {"log": log, "best": log.loss, "when": days[0], "rng": np.random.default_rng(0)}
    torch.save({"model": state} | extras, tmp_path / "a.pt", pickle_protocol=protocol)
    assert rs.load(tmp_path / "a.pt").fingerprint == rs.load(state).fingerprint


def test_a_state_dict_says_that_stock_equations_are_assumed():
    state = nn.GRU(2, 3, 2).state_dict()
    for layer in (None, "rnn.l1"):
        assert (
            "the layers follow torch's stock equations" in rs.load(state, layer=layer).assumptions
        )


def test_a_scripted_module_opens_as_its_state_dict():
    module = nn.GRU(2, 3)
    assert rs.load(torch.jit.script(module)).fingerprint == rs.load(module).fingerprint


def test_a_full_disk_is_not_called_a_damaged_source(tmp_path, monkeypatch, nudged):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    torch.save(gru_with(), source := tmp_path / "a.pt")
    monkeypatch.setattr("rnnstab.formats.common.files.copy_zip", full)
    with pytest.raises(rs.InputError, match="no room for a copy"):
        write_back(source, nudged(rs.load(source)), tmp_path / "b.pt")
