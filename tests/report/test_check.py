import itertools
import json
import math
import time

import numpy as np
import pytest
import torch
import zoo

import rnnstab as rs
from rnnstab.formats.signals import read_signal, write_signal


@pytest.fixture(autouse=True)
def slow_clock(monkeypatch):
    """Short time limits keep the searches narrow; a busy machine must not also cut them off."""
    monkeypatch.setattr(time, "monotonic", lambda: time.process_time() / 10)


def torch_states(cell, inputs, start=None):
    """The state before each step and after the last, in our layout."""
    size = cell.hidden_size * (2 if isinstance(cell, torch.nn.LSTMCell) else 1)
    states = [torch.zeros(size, dtype=torch.float64) if start is None else torch.tensor(start)]
    with torch.no_grad():
        for u in torch.tensor(inputs):
            if isinstance(cell, torch.nn.LSTMCell):
                states.append(torch.cat(cell(u, states[-1].chunk(2))))
            else:
                states.append(cell(u, states[-1]))
    return torch.stack(states).numpy()


def torch_cell(kind, scale, seed=0):
    torch.manual_seed(seed)
    cell = kind(2, 8).double()
    cell.weight_hh.data *= scale
    return cell


@pytest.mark.parametrize("kind", [torch.nn.RNNCell, torch.nn.GRUCell, torch.nn.LSTMCell])
@pytest.mark.parametrize("scale", [0.5, 1.5])
def test_rest_state_and_warmup_agree_with_torch(kind, scale):
    cell = torch_cell(kind, scale)
    report = rs.check(rs.load(cell), rest_input=[0.2, 0], time_limit=3)
    states = torch_states(cell, np.tile([0.2, 0], (1000, 1)))
    simulated = np.flatnonzero(np.abs(states - states[-1]).max(axis=1) > 1e-6)[-1] + 1
    np.testing.assert_allclose(report.rest_state, states[-1], atol=1e-10)
    assert simulated <= report.warmup_steps <= 1.1 * simulated
    assert report.warmup_is_proved
    assert report.offset_is_proved
    assert report.local.rate >= np.abs(report.eigenvalues).max()


def test_exponent_under_data_agrees_with_two_runs_in_torch():
    cell, data = (
        torch_cell(torch.nn.GRUCell, 4.0),
        np.random.default_rng(0).uniform(-1, 1, (900, 2)),
    )
    x, gap, growth = np.zeros(8), np.full(8, 1e-7 / math.sqrt(8)), []
    for part in np.split(data, 90):
        x, beside = (torch_states(cell, part, start)[-1] for start in (x, x + gap))
        growth.append(math.log(np.linalg.norm(beside - x) / 1e-7) / 10)
        gap = (beside - x) * (1e-7 / np.linalg.norm(beside - x))
    report = rs.check(rs.load(cell), data=data, time_limit=2)
    assert report.lyapunov_exponent == pytest.approx(np.mean(growth[9:]), abs=2e-3)


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_every_kind_gets_a_whole_report(kind):
    report = rs.check(zoo.network(kind, scale=0.2), time_limit=3)
    record = json.loads(json.dumps(report.as_dict(), allow_nan=False))
    assert record["status"] == report.verdict.status != "unstable"
    assert record["warmup_steps"] == report.warmup_steps is not None
    assert report.memory_steps > 0 > report.lyapunov_exponent
    assert report.drift is None
    assert f"{report.memory_steps:,} step" in str(report)


def test_rest_output_needs_a_readout_and_includes_its_skip():
    net = rs.Elman([[0.0]], [[1.0]], [0.5])
    assert rs.check(net).rest_output is None
    readout = rs.Readout(rs.Dense([[2.0]], [1.0]), skip=[[3.0]])
    report = rs.check(net.replace(readout=readout, sample_rate=100), input_range=(0.25, 1))
    assert report.rest_output == pytest.approx([2 * math.tanh(0.75) + 1 + 0.75])
    assert (report.warmup_steps, report.warmup_seconds) == (1, 0.01)


def test_the_click_is_the_largest_gap_from_the_resting_output():
    net = zoo.network("lstm", scale=0.8).replace(readout=rs.Readout(rs.Dense([[1, -2, 3.0]], [1])))
    outputs = net.output(net.run(np.zeros((500, 2))))
    report = rs.check(net, input=[0, 0], time_limit=2)
    assert report.reset_peak == pytest.approx(np.abs(outputs - outputs[-1]).max())
    assert f"off by up to {report.reset_peak:.3g}" in " ".join(str(report).split())


def test_a_model_that_whistles_in_silence_is_given_its_swing():
    net = rs.Elman([[-2.0]], [[1.0]], [0.1], readout=rs.Readout(rs.Dense([[3.0]])))
    report, outputs = rs.check(net, time_limit=2), net.output(net.run(np.zeros(100))[-2:])
    assert (report.rest_output, report.reset_peak) == (None, None)
    assert f"between {outputs.min():.4g} and {outputs.max():.4g}" in " ".join(str(report).split())


def test_a_second_rest_state_that_only_random_starts_find_becomes_the_verdict(monkeypatch):
    def give_up(net, box, budget, **_):
        return rs.Verdict(rs.Status.UNDECIDED, box, "none", "nothing was tried")

    monkeypatch.setattr("rnnstab.checking.examination.decide", give_up)
    net = rs.Elman([[3.0]], [[0.1]], [0.2])
    report = rs.check(net, time_limit=2)
    assert report.verdict.status == report.at_rest.status == "unstable"
    assert rs.verify(net, report.verdict.proof).kind == "two_orbits"
    assert report.verdict.box == rs.Box(low=[-1], high=[1])


def test_a_seed_repeats_whatever_time_the_caller_spent(latch):
    first, second = (rs.check(rs.load(latch), spent=spent).as_dict() for spent in (0, 1.5))
    assert {**first, "seconds": 0} == {**second, "seconds": 0}


def test_a_search_that_takes_all_the_time_leaves_the_measurements_whole(monkeypatch):
    net = rs.Elman([[0.99]], [[0.1]], [0.01])
    unhurried = rs.check(net, time_limit=2)

    def overrun(net, box, budget, **_):
        monkeypatch.setattr(time, "monotonic", lambda: 1e12)
        return rs.Verdict(rs.Status.UNDECIDED, box, "none", "the time ran out")

    monkeypatch.setattr("rnnstab.checking.examination.decide", overrun)
    report = rs.check(net, time_limit=2)
    assert report.settling.warmup_steps == unhurried.settling.warmup_steps > 16
    assert report.memory_steps == unhurried.memory_steps > 16
    assert report.lyapunov_exponent == unhurried.lyapunov_exponent


def test_a_long_warmup_is_not_reported_as_drift_under_noise():
    net = rs.Elman(np.zeros((200, 200)), np.full((200, 1), 0.01), 1.0, leak=5e-4)
    report = rs.check(net, time_limit=10)
    assert report.driven.exponent.steps < report.settling.warmup_steps
    assert report.drift is None


def test_the_time_limit_ends_every_stage(monkeypatch):
    # On this clock, time passes only by being asked for, so the machine's speed plays no part.
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 100)
    report = rs.check(zoo.network("lstm", units=30, scale=1.0), time_limit=3)
    assert 1.5 < report.seconds < 3.3


def test_the_pedal_model_has_two_dc_offsets_and_a_trigger_between_them(corpus):
    net = rs.load(corpus / "models/neuralpi_ts9_lstm20_cond.json")
    report = rs.check(net, input=[0, 0.5])
    outputs = net.output(report.verdict.proof.states, [0, 0.5])[:, 0]
    assert sorted(outputs) == pytest.approx([-0.0027, 0.0002], abs=1e-5)
    assert report.rest_output == pytest.approx([-0.0027], abs=1e-5)
    assert report.trigger.channels == [0]
    end = net.run(report.trigger.signal)[-1]
    assert net.output(end, [0, 0.5]) == pytest.approx([0.0002], abs=1e-5)


def test_unstable_away_from_rest_has_a_trigger_under_the_witness():
    report = rs.check(rs.Elman([[2.0]], [[3.0]], [1.5]), time_limit=5)
    assert (report.verdict.status, report.at_rest.status) == ("unstable", "stable")
    net, trigger = report.network, report.trigger
    unpulsed = np.tile(trigger.hold, (len(trigger.signal), 1))
    assert abs(net.run(trigger.signal)[-1, 0] - net.run(unpulsed)[-1, 0]) > 0.1


def test_instability_at_a_rest_input_outside_the_box_is_not_the_verdict():
    report = rs.check(rs.Elman([[2.0]], [[5.0]]), input_range=(1, 2), rest_input=[0], time_limit=5)
    assert (report.verdict.status, report.at_rest.status) == ("stable", "unstable")
    assert "outside the inputs that the verdict covers" in str(report)
    assert "The rest state repels" in str(report)


@pytest.mark.parametrize("suffix", [".csv", ".npy", ".wav"])
def test_saved_trigger_flips_the_model_in_torch(suffix, latch, tmp_path):
    net = rs.load(latch)
    rs.check(net, time_limit=5).save_trigger(tmp_path / f"trigger{suffix}")
    signal = read_signal(tmp_path / f"trigger{suffix}").values
    cell = torch.nn.GRUCell(1, 8).double()
    cell.weight_hh.data, cell.weight_ih.data = torch.tensor(net.W), torch.tensor(net.U)
    cell.bias_ih.data = torch.tensor(net.b)
    cell.bias_hh.data = torch.tensor(np.r_[np.zeros(16), net.candidate_bias])
    flipped, calm = (net.output(torch_states(cell, s)[-1])[0] for s in (signal, 0 * signal))
    assert calm < -0.3
    assert flipped > 0.3
    assert np.abs(signal).max() <= 1


def test_saved_rest_state_starts_torch_at_rest(tmp_path):
    torch.manual_seed(1)
    lstm = torch.nn.LSTM(1, 4, num_layers=2).double()
    report = rs.check(rs.load(lstm), time_limit=2)
    for suffix in (".json", ".npz", ".npy"):
        report.save_rest_state(tmp_path / f"rest{suffix}")
    for saved in (json.loads((tmp_path / "rest.json").read_text()), np.load(tmp_path / "rest.npz")):
        start = [torch.tensor(np.array([saved[f"{k}_l0"], saved[f"{k}_l1"]])) for k in "hc"]
        _, end = lstm(torch.zeros(3, 1).double(), tuple(start))
        torch.testing.assert_close(list(end), start, atol=1e-12, rtol=0)
    np.testing.assert_array_equal(np.load(tmp_path / "rest.npy"), report.rest_state)


def test_drift_is_reported_with_the_cell_by_name():
    b = np.array([0, 0, 0, 50, 0.5, 0.01, 0, 0])
    counter = rs.LSTM(np.zeros((8, 2)), np.zeros((8, 2)), b, gate_activation="hard_sigmoid")
    report = rs.check(rs.Stack([rs.Elman(np.zeros((2, 2)), [1, 1]), counter]), time_limit=1)
    assert (report.rest_state, report.warmup_steps) == (None, None)
    assert report.drift.units.tolist() == [5]
    assert "still drifting at rest" in str(report)
    assert report.as_dict()["drift"]["at_rest"][0]["name"] == "c_l1[1]"
    with pytest.raises(rs.InputError, match="no rest state"):
        report.save_rest_state("unused.npy")


@pytest.mark.parametrize(
    "net",
    [
        rs.Elman([[2.0]], b=[1.0], activation="relu"),
        rs.Elman([[1.0]], [[1.0]], activation="linear"),
        rs.Elman([[-2.0]], [[0.1]], [0.1]),
        rs.Elman([[0.0]]),
        rs.Elman([[1e150, 1], [0, 1e-150]], [1e150, 1]),
    ],
    ids=["escapes", "integrates", "oscillates", "dead", "ill_scaled"],
)
def test_awkward_networks_are_still_described(net):
    report = rs.check(net, input_range=(-np.inf, np.inf), time_limit=2)
    assert json.loads(json.dumps(report.as_dict(), allow_nan=False))["version"] == 1
    assert "nan" not in str(report).split()
    assert "<img" in report._repr_html_()


def test_data_may_leave_out_the_knobs_and_give_the_sample_rate(tmp_path):
    net, audio = zoo.network("gru", scale=0.3), np.sin(np.arange(400) / 7).astype(np.float32)
    write_signal(tmp_path / "take.wav", audio, sample_rate=8000)
    box = rs.Box(low=[-1, 0.5], high=[1, 0.5])
    from_file = rs.check(net, input_range=box, data=tmp_path / "take.wav")
    whole = rs.check(net, input_range=box, data=np.c_[audio, np.full(400, 0.5)])
    assert from_file.lyapunov_exponent == pytest.approx(whole.lyapunov_exponent)
    assert from_file.warmup_seconds == from_file.warmup_steps / 8000


def test_data_outside_the_box_is_not_passed_over():
    report = rs.check(rs.Elman([[0.5]], [[1.0]]), data=[0, 3.0, -1])
    assert "verdict does not cover" in report.as_dict()["warnings"][0]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"tol": 0}, "tol must be positive"),
        ({"time_limit": -1}, "positive number of seconds"),
        ({"time_limit": math.nan}, "NaN"),
        ({"sample_rate": 0}, "sample rate must be positive"),
        ({"seed": -1}, "seed"),
        ({"rest_input": [0, 0, 0]}, "3 values"),
        ({"data": np.zeros((5, 3))}, "3 channel"),
        ({"data": np.zeros((0, 2))}, "shape"),
        ({"data": [[0, math.nan]]}, "NaN"),
    ],
)
def test_bad_arguments_name_their_cause(keywords, cause):
    with pytest.raises(rs.InputError, match=cause):
        rs.check(zoo.network("elman"), **keywords)


def test_a_report_is_not_a_truth_value():
    with pytest.raises(TypeError):
        bool(rs.check(rs.Elman([[0.5]])))


def test_an_input_is_named_exactly_or_as_approximate():
    net = rs.Elman([[2.0]], [[1.0]])  # it has three equilibria at 0.5328, and one at 0.532849
    assert "Stable under the constant input 0.532849" in str(rs.check(net, rest_input=0.532849))
    assert "Stable under a constant input near 0.6667" in str(rs.check(net, rest_input=2 / 3))


def test_a_local_proof_is_about_the_reported_rest_state():
    slow = 1e-9
    A, B = [[0, 0], [0, 1 - slow]], [[0, 0], [30 * slow, slow]]
    report = rs.check(rs.Lure(A, B, [[1, 0], [0, 2]], reset_state=[1, 0.6]), tol=1e-2, time_limit=2)
    assert report.local is None or np.allclose(report.local.state, report.rest_state, atol=1e-3)
