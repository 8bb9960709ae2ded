import json

import numpy as np
import pytest

import rnnstab as rs
from rnnstab.report.records.check import check_record

# x' = tanh(2x + u + 2) gains two more equilibria when u falls to -FOLD.
FOLD = 2 - (np.sqrt(2) - np.arctanh(np.sqrt(0.5)))
LATCH = rs.Elman([[2.0]], [[1.0]], [2.0], input_range=(-3, 3))


def test_both_amplitudes_are_near_the_truth_and_verify_from_files(tmp_path):
    found = rs.margin(LATCH, time_limit=10)
    assert FOLD <= found.unstable_from < 1.01 * FOLD
    # At u = -2 - (2 - FOLD) the rest state itself is lost.
    assert 1.5 < found.stable_up_to < 4 - FOLD
    for proof, status in ((found.proof, "undecided"), (found.witness, "unstable")):
        proof.save(tmp_path / "proof.npz")
        assert rs.verify(LATCH, rs.load_proof(tmp_path / "proof.npz")).status == status
    assert found.proof.box == rs.Box([-found.stable_up_to], [found.stable_up_to])
    assert found.proof.radius == found.radius
    assert np.abs(found.witness.inputs).max() == found.unstable_from


def test_two_attractors_at_rest_are_unstable_from_zero_but_stable_near_one():
    found = rs.margin(rs.Elman([[2.0]], [[1.0]], reset_state=[0.5]), time_limit=10)
    assert found.unstable_from == 0
    assert 0.3 < found.stable_up_to < 2 - FOLD
    assert found.rest_state[0] > 0.9


def test_a_stable_network_is_covered_from_every_start_and_a_repelling_rest_not_at_all():
    found = rs.margin(rs.Elman([[0.5]], [[1.0]]))
    assert (found.stable_up_to, found.unstable_from, found.radius) == (1, None, np.inf)
    found = rs.margin(rs.Elman([[-2.0]], [[1.0]]), time_limit=10)
    assert (found.stable_up_to, found.unstable_from, found.proof) == (0, 0, None)


def test_a_run_that_overflows_or_has_no_input_has_no_amplitude():
    found = rs.margin(rs.Elman([[2.0]], [[1.0]], [1.0], "relu"), time_limit=3)
    assert (found.stable_up_to, found.unstable_from, found.rest_state) == (0, 0, None)
    found = rs.margin(rs.Elman([[0.5]]))
    assert (found.stable_up_to, found.radius) == (0, np.inf)


def test_knobs_are_held_at_the_rest_input():
    pedal = rs.Elman([[2.0]], [[0.1, -2.0]], [2.0], input_range=rs.Box([-1, 0], [1, 1]))
    calm, latched = (rs.margin(pedal, rest_input=[0, knob], time_limit=10) for knob in (0.1, 1))
    assert calm.held.tolist() == [False, True]
    assert (calm.stable_up_to, calm.unstable_from) == (1, None)
    assert calm.proof.box == rs.Box([-1, 0.1], [1, 0.1])
    assert latched.unstable_from == 0


def test_a_nam_model_has_the_margin_of_its_plug_ins_curves():
    net = LATCH.replace(arithmetics=["fast-tanh"])
    found = rs.margin(net, time_limit=10)
    assert found.proof.network == net.as_run.fingerprint
    assert "fast tanh" in str(rs.verify(net, found.proof))


def test_check_reports_a_margin_beside_the_verdict_and_proves_the_offset():
    report = rs.check(LATCH, time_limit=10)
    assert report.verdict.status == "unstable"
    assert FOLD <= report.margin.unstable_from < 1.01 * FOLD
    values = json.loads(json.dumps(check_record(report)))
    assert values["margin"]["stable_up_to"] == report.margin.stable_up_to > 1.5
    assert values["offset_is_proved"]
    assert "Margin" in str(report)
    assert rs.check(LATCH, input_range=(-0.5, 0.5), time_limit=3).margin is None


@pytest.mark.parametrize("given", [{"net": 3}, {"rest_input": [0, 0]}, {"time_limit": -1}])
def test_bad_arguments_are_named(given):
    with pytest.raises(rs.InputError):
        rs.margin(**{"net": LATCH} | given)
