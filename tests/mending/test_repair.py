"""`repair`, its command, and the error that both cures report."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import rnnstab as rs
from rnnstab.box import Box
from rnnstab.budget import UNLIMITED
from rnnstab.cli import main
from rnnstab.mending.fidelity import Judge
from rnnstab.mending.guitar import guitar
from rnnstab.mending.material import gather
from rnnstab.mending.repairing import searching
from rnnstab.mending.repairing.watchdog import unstuck

DATA = np.random.default_rng(0).uniform(-1, 1, (300, 1))
# The second unit latches, and is hardly heard.
LATCH = rs.Elman(
    [[0.5, 0.0], [0.0, 1.05]], [[1.0], [1.0]], readout=rs.Readout(rs.Dense([[1.0, 0.05]]))
)


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(searching, "LEVELS", (0.0, 1.0))
    monkeypatch.setattr(searching, "FULL", 1)


def played(net, u):
    return net.output(net.run(u), u)


def level(outputs, wanted):
    return 10 * np.log10(np.mean((outputs - wanted) ** 2) / np.var(wanted))


def as_guitarml(path, U, W):
    about = {"model": "SimpleRNN", "unit_type": "RNN", "hidden_size": 2, "skip": 0}
    held = {"rec.weight_ih_l0": U, "rec.weight_hh_l0": W, "lin.weight": [[1.0, 0.05]]}
    held |= {"rec.bias_ih_l0": [0.0, 0.0], "rec.bias_hh_l0": [0.0, 0.0], "lin.bias": [0.1]}
    path.write_text(json.dumps({"model_data": about, "state_dict": held}))
    return path


def by_torch(path, u):
    model = nn.ModuleDict({"rec": nn.RNN(u.shape[1], 2), "lin": nn.Linear(2, 1)})
    held = json.loads(path.read_text())["state_dict"]
    model.load_state_dict({name: torch.tensor(value) for name, value in held.items()})
    return model.lin(model.rec(torch.tensor(u, dtype=torch.float32))[0]).detach().numpy()


def test_the_command_removes_a_whistle_and_torch_agrees_on_the_error(tmp_path, capsys):
    old = as_guitarml(tmp_path / "old.json", [[1.0], [1.0]], [[0.5, 0.0], [0.0, -1.03]])
    new, data, plot = tmp_path / "new.json", tmp_path / "data.npy", tmp_path / "change.svg"
    np.save(data, DATA)
    words = ["repair", old, "-o", new, "--data", data, "--plot", plot, "--json"]
    assert main(list(map(str, words))) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["complete"]
    assert (record["removed"][0]["status"], record["remaining"]) == ("unstable", [])
    assert "status" not in record
    assert rs.certify(rs.load(new), time_limit=1).status != "unstable"
    u = np.random.default_rng(1).uniform(-1, 1, (1000, 1))
    assert record["error_db"] < -30
    assert level(by_torch(new, u), by_torch(old, u)) == pytest.approx(record["error_db"], abs=3)
    assert "<svg" in plot.read_text()


def test_a_sample_rate_makes_a_model_one_of_audio(tmp_path):
    LATCH.with_scale(0.5).save(old := tmp_path / "old.npz")
    result = rs.repair_file(old, tmp_path / "new.npz", sample_rate=44_100, time_limit=0.01)
    assert result.fidelity.measured_on == "a synthetic guitar"


def test_a_latch_goes_and_no_proof_is_claimed():
    result = rs.repair(LATCH, data=DATA, input_range=(-1, 1))
    assert result.complete
    assert rs.verify(LATCH, result.removed[0].proof).status == "unstable"
    assert (
        np.ptp(result.network.run(np.zeros((5000, 1, 1)), [[1, 1], [-1, -1]])[-1], 0).max() < 1e-3
    )
    assert result.error_db < -30
    assert not result.network.b.any()
    assert "no proof" in str(result)
    assert "stable" not in str(result)


def test_a_network_with_no_inputs_is_repaired():
    result = rs.repair(rs.Elman([[1.3]]))
    assert result.complete
    assert abs(result.network.W[0, 0]) < 1


def test_a_cure_that_costs_too_much_leaves_the_original():
    net = rs.Elman([[1.2]], [[2.0]], [1.0])  # at rest it is saturated; near -0.5 it latches
    result = rs.repair(net, data=DATA, max_error_db=-90)
    assert result.network is net
    assert (result.complete, result.removed, result.error_db) == (False, (), -np.inf)
    assert rs.verify(net, result.remaining[0].proof).status == "unstable"
    assert result.clear_on.is_point
    assert "--max-error" in str(result)


def test_a_search_that_time_cut_short_clears_nothing():
    result = rs.repair(LATCH, data=DATA, time_limit=1e-6)
    assert result.network is LATCH
    assert (result.complete, result.clear_on) == (False, None)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(DATA[:20], "too short"), (0 * DATA, "silent"), (32767 * DATA, "leaves the input range")],
)
def test_bad_data_is_named(data, cause):
    with pytest.raises(rs.InputError, match=cause):
        rs.repair(LATCH, data=data)
    assert cause in str(rs.stabilize(LATCH, data=data, steps=1))


def test_an_interrupt_or_a_refusal_writes_nothing(tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    LATCH.save(source := tmp_path / "old.npz")
    before = source.read_bytes()
    monkeypatch.setattr("rnnstab.mending.repairing.tuning.Tuner.advance", interrupted)
    assert main(["repair", str(source), "-o", str(source)]) == 2
    assert main(["repair", str(source), "-o", str(source), "--overwrite"]) == 130
    assert main(["repair", str(source), "-o", str(tmp_path / "new.npz")]) == 130
    assert (list(tmp_path.iterdir()), source.read_bytes()) == ([source], before)


def test_a_latch_that_the_data_sets_off_is_not_imitated():
    # One sample of 1 throws the second unit, which is loud, and it then stays thrown.
    readout = rs.Readout(rs.Dense([[1.0, 1.0]]))
    net = rs.Elman([[0.5, 0.0], [0.0, 3.0]], [[1.0], [4.0]], [0.0, -0.5], readout=readout)
    u, thrown = 0.2 * DATA, 0.2 * DATA
    thrown[[40, 260]], thrown[41:70], thrown[261:] = 1.0, 0.0, 0.0
    wanted = unstuck(net, thrown[:, None], np.zeros(1), np.zeros(1, bool), UNLIMITED)
    assert 0.7 < wanted.kept.mean() < 0.9
    np.testing.assert_allclose(wanted.outputs[100:250, 0], played(net, u)[100:250], atol=1e-6)
    assert unstuck(net, u[:, None], np.zeros(1), np.zeros(1, bool), UNLIMITED) is None


def test_the_error_is_told_by_knob_and_level_on_sound_that_was_not_fitted():
    box = Box(low=[-1, 0], high=[1, 1])
    pedal = LATCH.replace(W=np.eye(2) / 2, U=[[1.0, 0.0], [1.0, 0.0]], input_range=box)
    pedal, rng = pedal.replace(traits=rs.Traits(audio=True)), np.random.default_rng(0)
    material = gather(pedal, box, None, rng, fits=False)
    other = pedal.replace(U=[[1.0, 0.01], [1.0, 0.0]])
    fidelity = Judge(pedal, material, box)(other)
    assert list(fidelity.by_knobs) == [(0,), (0.25,), (0.5,), (0.75,), (1,)]
    assert fidelity.by_knobs[0,] == -np.inf
    u = np.column_stack([guitar(60_000, None, rng), np.ones(60_000)])
    assert fidelity.by_knobs[1,] == pytest.approx(level(played(other, u), played(pedal, u)), abs=2)
    assert fidelity.worst_db == fidelity.by_level[-36] > fidelity.by_level[0]


@pytest.mark.parametrize("shape", [(300, 1), (50_000, 1), (40, 10, 1)])
def test_held_out_data_is_not_fitted(shape):
    data = np.linspace(-1, 1, np.prod(shape)).reshape(shape)
    material = gather(LATCH, LATCH.input_range, data, np.random.default_rng(0), fits=True)
    judged = material.judged[material.first :]
    assert judged.size >= data.size / 8
    assert not np.isin(judged, material.fitted).any()


def test_stabilize_converges_and_writes_its_readout(tmp_path):
    old = as_guitarml(tmp_path / "old.json", [[1.0], [1.0]], [[1.2, 0.3], [0.3, 0.5]])
    new, u = tmp_path / "new.json", np.random.default_rng(1).uniform(-1, 1, (1000, 1))
    (mended,) = rs.stabilize_file(old, new, data=DATA, rate=0.9).values()
    rs.verify(rs.load(new), mended.verdict.proof)
    assert json.loads(new.read_text())["state_dict"]["lin.weight"] != [[1.0, 0.05]]
    np.testing.assert_allclose(by_torch(new, u), played(mended.network, u), atol=1e-5)
    assert mended.error_db < rs.stabilize(rs.load(old), data=DATA, rate=0.9, steps=10).error_db


def test_stabilize_says_first_when_the_model_is_lost():
    assert "rnnstab repair" in str(rs.stabilize(rs.Elman([[3.0]], [[0.5]]))).splitlines()[0]
    assert "repair" not in str(rs.stabilize(LATCH))


def test_the_rate_follows_the_memory():
    slow = rs.Elman([[0.5]], [[1.0]], leak=0.01)
    assert not rs.stabilize(slow).changed
    assert rs.stabilize(rs.Elman([[2.0]], leak=0.005)).verdict.rate > 0.995
    assert rs.stabilize(LATCH).verdict.rate <= 0.99
