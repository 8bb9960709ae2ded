"""A file is mended from the model's own inputs."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import rnnstab as rs
from rnnstab.cli import main


def test_the_conditioned_centaur_rests_as_it_runs_and_its_mended_runs_meet(corpus, tmp_path):
    source, new = corpus / "models/centaur_dense_gru16_cond.json", tmp_path / "new.json"
    net = rs.load(source)
    assert net.output(net.run(np.zeros((60_000, 3)))[-1]) == pytest.approx(-0.0112, abs=5e-5)
    assert main(["stabilize", str(source), "-o", str(new), "--rate", "0.99"]) == 0
    dense, gru, _ = (
        [torch.tensor(array).double() for array in layer["weights"]]
        for layer in json.loads(new.read_text())["layers"]
    )
    module, order = nn.GRU(8, 16).double().requires_grad_(False), np.r_[16:32, :16, 32:48]
    for parameter, values in zip(module.parameters(), (gru[0].T, gru[1].T, *gru[2]), strict=True):
        parameter.copy_(values[order])
    generator = torch.Generator().manual_seed(0)
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 0.0, 1.0])] * 3).double()
    drive = (corners @ dense[0] + dense[1]).expand(2500, -1, -1)
    starts = 2 * torch.rand(2, 1, 27, 16, generator=generator).double() - 1
    assert (module(drive, starts[0])[1] - module(drive, starts[1])[1]).abs().max() < 1e-6


def two_way():
    """Layer 2 contracts on [-1, 1], where it is off; but layer 1 sends it up to 10."""
    module = nn.RNN(1, 1, 2, nonlinearity="relu", bidirectional=True).requires_grad_(False)
    for place, values in {"l0": (5, 0, 0, 0), "l1": (1, -1.5, -4, 0)}.items():
        for name, value in zip(
            ("weight_ih", "weight_hh", "bias_ih", "bias_hh"), values, strict=True
        ):
            for end in ("", "_reverse"):
                getattr(module, f"{name}_{place}{end}").fill_(value)
    return module


def test_a_bidirectional_stack_is_mended_on_what_reaches_each_layer(tmp_path):
    torch.save((module := two_way()).state_dict(), old := tmp_path / "old.pt")
    assert rs.check(old, activation="relu", time_limit=2).verdict.status == "unstable"
    results = rs.stabilize_file(old, new := tmp_path / "new.pt", activation="relu")
    assert [result.changed for result in results.values()] == [False, False, True, True]
    assert rs.check(new, activation="relu", time_limit=2).verdict.status == "stable"
    module.load_state_dict(torch.load(new))
    outputs = module(torch.ones(2000, 1))[0][:, 0].tolist()
    assert outputs[-1] == pytest.approx(outputs[-2], abs=1e-4)
    with pytest.raises(rs.InputError, match="--layer"):
        rs.stabilize_file(old, new, activation="relu", data=np.zeros((99, 1)))


class Filtered(nn.Module):
    def __init__(self):
        super().__init__()
        self.filter, self.rnn = nn.Conv1d(1, 2, 3), nn.RNN(2, 2)
        self.rnn.weight_hh_l0.data = 2 * torch.eye(2)

    def forward(self, x):
        features = self.filter(nn.functional.pad(x.permute(1, 2, 0), (2, 0)))
        return self.rnn(features.permute(2, 0, 1))[0] + x


@pytest.mark.filterwarnings("ignore")
def test_stock_layers_go_back_into_a_model_with_a_delay_line(tmp_path):
    torch.manual_seed(0)
    old, new = tmp_path / "old.onnx", tmp_path / "new.onnx"
    torch.onnx.export(Filtered(), torch.zeros(12, 1, 1), old, dynamo=False)
    data = np.random.default_rng(0).uniform(-1, 1, (400, 1))
    (mended,) = rs.stabilize_file(old, new, data=data, steps=10).values()
    assert isinstance(mended.network, rs.Wired)
    assert mended.changed
    assert rs.verify(rs.load(new), mended.verdict.proof)


def test_the_commands_take_a_chain(tmp_path, capsys):
    torch.manual_seed(0)
    model = nn.ModuleDict({"a": nn.Linear(1, 3), "rnn": nn.GRU(3, 2), "b": nn.Linear(2, 1)})
    model.rnn.weight_hh_l0.data *= 5
    torch.save(model.state_dict(), old := tmp_path / "old.pt")
    chain, new = ["--chain", "a,tanh,rnn,b", "--json"], str(tmp_path / "new.pt")
    assert main(["stabilize", str(old), "-o", new, *chain]) == 0
    capsys.readouterr()
    assert main(["sweep", new, "--channel=0", "--values=0,1", "--jobs=1", *chain]) == 0
    stations = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [station["status"] for station in stations] == ["stable"] * 2
    assert main(["fixed-points", new, "--input=0.5", *chain]) == 0
    model.load_state_dict(torch.load(new))
    rest = model.rnn(model.a(torch.full((3000, 1), 0.5)).tanh())[1][0].tolist()
    (point,) = json.loads(capsys.readouterr().out)["points"]
    assert point["state"] == pytest.approx(rest, abs=1e-4)
