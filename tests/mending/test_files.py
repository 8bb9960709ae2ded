"""`rnnstab stabilize` and `stabilize_file`, judged by each format's own runtime."""

import json
import os

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from torch import nn

import rnnstab as rs
from rnnstab.cli import main

INPUTS = torch.rand(30, 1, 1, generator=torch.Generator().manual_seed(0)) * 2 - 1


class Model(nn.Module):
    def __init__(self, cell=nn.LSTM, scale=8.0):
        super().__init__()
        torch.manual_seed(0)
        self.rec, self.lin = cell(1, 4), nn.Linear(4, 1)
        self.rec.weight_hh_l0.data *= scale

    def forward(self, inputs):
        return self.rec(inputs)[0]


def as_guitarml(weights, path):
    about = {"model": "SimpleRNN", "unit_type": "LSTM", "input_size": 1, "hidden_size": 4}
    about |= {"output_size": 1, "num_layers": 1, "skip": 0, "bias_fl": True}
    lists = {name: value.tolist() for name, value in weights.items()}
    path.write_text(json.dumps({"model_data": about, "state_dict": lists}))


def from_guitarml(path):
    return {k: torch.tensor(v) for k, v in json.loads(path.read_text())["state_dict"].items()}


STATE_DICTS = {
    ".pt": (torch.save, lambda path: torch.load(path, weights_only=True)),
    ".safetensors": (safetensors.torch.save_file, safetensors.torch.load_file),
    ".json": (as_guitarml, from_guitarml),
}


def run(*words):
    return main(["stabilize", *map(str, words)])


def assert_gives(outputs, mended, path):
    assert mended.changed
    assert rs.verify(rs.load(path), mended.verdict.proof).rate <= 0.99
    ours = mended.network.run(INPUTS.numpy())[..., :4]
    np.testing.assert_allclose(outputs, ours, atol=1e-5)


@pytest.fixture
def source(tmp_path):
    torch.save(Model(nn.GRU).state_dict(), tmp_path / "model.pt")
    return tmp_path / "model.pt"


@pytest.mark.parametrize("suffix", STATE_DICTS)
def test_torch_runs_what_was_written(suffix, tmp_path):
    (save, load), model = STATE_DICTS[suffix], Model()
    old, new = tmp_path / f"old{suffix}", tmp_path / f"new{suffix}"
    save(model.state_dict(), old)
    (mended,) = rs.stabilize_file(old, new, rate=0.99).values()
    assert torch.equal(load(new)["lin.weight"], model.lin.weight)
    model.load_state_dict(load(new))
    assert_gives(model(INPUTS).detach(), mended, new)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cell", [nn.RNN, nn.GRU, nn.LSTM])
def test_onnxruntime_runs_what_was_written(cell, tmp_path):
    old, new = tmp_path / "old.onnx", tmp_path / "new.onnx"
    torch.onnx.export(Model(cell), (INPUTS,), old, input_names=["u"], dynamo=False)
    (mended,) = rs.stabilize_file(old, new, rate=0.99).values()
    (outputs,) = onnxruntime.InferenceSession(new).run(None, {"u": INPUTS.numpy()})
    assert_gives(outputs, mended, new)


def test_a_hand_made_npz_keeps_its_arrays(tmp_path):
    old, new = tmp_path / "old.npz", tmp_path / "new.npz"
    np.savez(old, W=np.float32([[1.5, 1], [-1, 1]]), U=[[1.0], [2.0]], activation="tanh")
    (mended,) = rs.stabilize_file(old, new).values()
    with np.load(new) as arrays:
        assert set(arrays) == {"W", "U", "activation"}
        assert arrays["W"].dtype == np.float32
        np.testing.assert_array_equal(arrays["W"], mended.network.W)
    rs.verify(rs.load(new), mended.verdict.proof)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("cell", [nn.RNN, nn.GRU])
def test_the_proof_is_of_the_rounded_weights(cell, dtype, tmp_path):
    old, new = tmp_path / "old.pt", tmp_path / "new.pt"
    torch.save(Model(cell).to(dtype).state_dict(), old)
    options = {"activation": "tanh"} if cell is nn.RNN else {}
    (mended,) = rs.stabilize_file(old, new, rate=0.99, **options).values()
    assert torch.load(new, weights_only=True)["rec.weight_hh_l0"].dtype == dtype
    assert rs.verify(rs.load(new, **options), mended.verdict.proof).rate <= 0.99


def test_every_block_of_a_file_is_mended(tmp_path):
    old, new = tmp_path / "old.pt", tmp_path / "new.pt"
    torch.save(nn.ModuleDict({"a": Model(nn.GRU), "b": Model()}).state_dict(), old)
    results, written = rs.stabilize_file(old, new), rs.load_all(new)
    assert len(results) == 2
    for name, mended in results.items():
        assert mended.changed
        rs.verify(written[name], mended.verdict.proof)


def test_a_stable_file_is_copied_byte_for_byte(tmp_path, capsys):
    old, new = tmp_path / "old.pt", tmp_path / "new.pt"
    torch.save(Model(scale=0.1).state_dict(), old)
    assert run(old, "-o", new) == 0
    assert "no weight has changed" in capsys.readouterr().out
    assert new.read_bytes() == old.read_bytes()
    assert run(old, "-o", tmp_path / "new.npz") == 0
    assert rs.load(tmp_path / "new.npz").fingerprint == rs.load(old).fingerprint


def test_factored_weights_are_refused_before_any_work(tmp_path):
    old, new, told = tmp_path / "old.pt", tmp_path / "new.npz", []
    options = {"weights": "m@n", "activation": "tanh", "form": "elman"}
    torch.save({"m": torch.ones(3, 1), "n": torch.ones(1, 3)}, old)
    with pytest.raises(rs.InputError, match="npz instead"):
        rs.stabilize_file(old, new.with_suffix(".pt"), progress=told.append, **options)
    assert not told
    assert all(mended.changed for mended in rs.stabilize_file(old, new, **options).values())


def test_the_command_fits_reports_and_saves_its_proof(source, tmp_path, capsys):
    new, proof, data = tmp_path / "new.npz", tmp_path / "proof.npz", tmp_path / "data.csv"
    data.write_text("t,u\n" + "".join(f"{k},{u:.3f}\n" for k, u in enumerate(INPUTS.ravel())))
    fit = ["--data", data, "--columns", "u", "--steps", 10]
    assert run(source, "-o", new, "--rate", 0.9, *fit, "--save-proof", proof, "--json") == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["status"], record["measured_on"]) == ("stable", "the data")
    assert min(record["weight_change"], record["output_change"]) > 0
    assert rs.verify(rs.load(new), rs.load_proof(proof)).rate == record["rate"] <= 0.9


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_source_is_replaced_only_when_asked(source, link, capsys):
    before, output = source.read_bytes(), source.with_name("alias.pt") if link else source
    if link:
        link(source, output)
    assert run(source, "-o", output) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert source.read_bytes() == before
    assert run(source, "-o", output, "--overwrite") == 0
    assert rs.certify(rs.load(output)).status == "stable"


def test_an_interrupted_write_leaves_the_old_file_whole(source, monkeypatch):
    def interrupted(content, stream):
        stream.write(content.read(100))
        raise KeyboardInterrupt

    before = source.read_bytes()
    monkeypatch.setattr("rnnstab.mending.files.copyfileobj", interrupted)
    assert run(source, "-o", source, "--overwrite") == 130
    assert source.read_bytes() == before
    assert list(source.parent.iterdir()) == [source]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-o new.pt --rate 1", "above 0 and below 1"),
        ("-o new.pt --rate 0", "above 0 and below 1"),
        ("-o new.onnx", "format they came in"),
        ("-o missing/new.pt", "folder does not exist"),
        ("-o new.pt --save-proof model.pt", "also uses it"),
        ("-o new.pt --columns u", "--data"),
    ],
)
def test_bad_commands_write_nothing(source, words, cause, capsys, monkeypatch):
    monkeypatch.chdir(source.parent)
    assert run(source.name, *words.split()) == 2
    assert cause in capsys.readouterr().err
    assert list(source.parent.iterdir()) == [source]


@pytest.mark.parametrize("name", ["neuralpi_ts9_lstm20_cond.json", "nam_core_example_lstm.nam"])
def test_published_models_certify_once_mended(corpus, name, tmp_path):
    assert run(corpus / "models" / name, "-o", tmp_path / name, "--rate", 0.99) == 0
    assert rs.certify(rs.load(tmp_path / name)).status == "stable"


def resting_lstm(layers=2):
    """An LSTM that needs mending, and the (h, c) in which silence leaves it."""
    torch.manual_seed(1)
    lstm = nn.LSTM(1, 3, layers).requires_grad_(False)
    for k in range(layers):
        getattr(lstm, f"weight_hh_l{k}").mul_(4)
    return lstm, lstm(torch.zeros(2000, 1, 1))[1]


def as_nam(lstm, state, path):
    pieces = []
    for (U, W, first, second), h, c in zip(lstm.all_weights, *state, strict=True):
        pieces += [torch.cat([U, W], 1), first + second, h, c]
    weights = [*torch.cat([piece.flatten() for piece in pieces]).tolist(), 1, 1, 1, 0]
    config = {"input_size": 1, "hidden_size": 3, "num_layers": lstm.num_layers}
    path.write_text(json.dumps({"architecture": "LSTM", "config": config, "weights": weights}))
    return path


def click(net):
    return np.abs(net.run(np.zeros((50, net.input_size))) - net.reset_state).max()


@pytest.mark.parametrize(("suffix", "layer"), [("nam", None), ("nam", "lstm.l0"), ("npz", None)])
def test_a_start_at_rest_stays_at_rest(suffix, layer, tmp_path):
    old, new = as_nam(*resting_lstm(), tmp_path / "old.nam"), tmp_path / f"new.{suffix}"
    (mended,) = rs.stabilize_file(old, new, layer=layer, rate=0.99).values()
    before, after = rs.load(old), rs.load(new)
    assert max(click(before), click(after.as_run), click(mended.network.as_run)) < 1e-5
    assert click(after.replace(reset_state=before.reset_state)) > 1e-2


def test_a_start_that_was_not_at_rest_is_kept(tmp_path):
    old = as_nam(resting_lstm(1)[0], torch.full((2, 1, 3), 0.5), tmp_path / "old.nam")
    (mended,) = rs.stabilize_file(old, tmp_path / "new.nam", rate=0.99).values()
    assert mended.changed
    assert (rs.load(tmp_path / "new.nam").reset_state == 0.5).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch", [1, None])
def test_an_onnx_start_at_rest_stays_at_rest(batch, tmp_path):
    class Started(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.state = resting_lstm(1)

        def forward(self, u):
            parts = self.state if batch else [part.expand(1, u.shape[1], 3) for part in self.state]
            return self.lstm(u, tuple(parts))[0]

    old, new = tmp_path / "old.onnx", tmp_path / "new.onnx"
    axes = {} if batch else {"u": {1: "batch"}}
    torch.onnx.export(Started(), (INPUTS,), old, input_names=["u"], dynamic_axes=axes, dynamo=False)
    (mended,) = rs.stabilize_file(old, new).values()
    assert mended.changed
    onnx.checker.check_model(new)
    for path in (old, new):
        silence = np.zeros((30, batch or 2, 1), np.float32)
        (outputs,) = onnxruntime.InferenceSession(path).run(None, {"u": silence})
        assert np.ptp(outputs, axis=0).max() < 1e-5


def test_a_named_start_at_rest_stays_at_rest(tmp_path):
    old, new = tmp_path / "old.npz", tmp_path / "new.npz"
    np.savez(old, J=[[2.0]], x0=rs.Elman([[2.0]]).run(200, [1.0])[-1])
    options = {"weights": "J", "form": "elman", "activation": "tanh", "reset_state": "x0"}
    rs.stabilize_file(old, new, **options)
    assert click(rs.load(new, **options)) < 1e-8
