"""The fast tanh, and verdicts on models whose runtime has it."""

import json
from dataclasses import replace

import flint
import numpy as np
import pytest
import recheck

import rnnstab as rs
from rnnstab.intervals import Interval, fast_tanh


def nam_file(path, gain, layers=1):
    """Units whose gates are all 1/2, so that the loop's gain at zero is `gain` with exact tanh."""
    cell = [0, 0, 0, 0, 0.3, 4 * (gain - 0.5), 0, 0] + [0] * 6
    config = {"input_size": 1, "hidden_size": 1, "num_layers": layers}
    model = {"architecture": "LSTM", "config": config, "weights": [*cell * layers, 1, 0]}
    path.write_text(json.dumps(model))
    return path


def plug_in_step(gain, h, c):
    c = 0.5 * c + 0.5 * recheck.fast_tanh(4 * (gain - 0.5) * h, float)
    return 0.5 * recheck.fast_tanh(c, float), c


def test_the_turns_are_all_the_roots_of_the_derivatives():
    P, Q = (
        flint.fmpq_poly([flint.fmpq(c.numerator, c.denominator) for c in p[::-1]])
        for p in (fast_tanh._P, fast_tanh._Q)
    )
    slope = P.derivative() * Q - P * Q.derivative()
    bend = slope.derivative() * Q - 2 * slope * Q.derivative()
    for polynomial, turns in ((slope, fast_tanh.TURNS), (bend, fast_tanh.SLOPE_TURNS)):
        roots = [r.real for r, _ in polynomial.complex_roots() if r.imag == 0 and r.real > 0]
        assert sorted(map(float, roots)) == pytest.approx(turns, abs=1e-10)


def test_enclosures_hold_arb_across_the_dip():
    rng, curve = np.random.default_rng(0), rs.FastTanh()
    program = rs.Elman(np.eye(1), activation=curve).program
    turns = (*fast_tanh.TURNS, *fast_tanh.SLOPE_TURNS)
    with flint.ctx.workprec(recheck.BITS):
        for v in (*turns, *np.negative(turns), 0.0, *rng.uniform(-14, 14, 20)):
            value, slope = recheck.linearised(program, recheck.exact([v]), [np.empty(0)])
            for width in (0, 1e-12, 1e-6, 0.3, 2):
                box = Interval(v - width * rng.random(1), v + width * rng.random(1))
                values, slopes = curve.enclose(box), curve.enclose_slope(box)
                assert values.low[0] <= np.ravel(value)[0] <= values.high[0]
                assert slopes.low[0] <= np.ravel(slope)[0] <= slopes.high[0]
    assert curve.range == pytest.approx((-1.00808, 1.00808), abs=1e-5)
    assert curve.derivative(5.5) < 0
    assert rs.FastSigmoid().range[1] > 1


def test_a_model_that_latches_only_in_the_plug_in_is_unstable(tmp_path):
    net = rs.load(nam_file(tmp_path / "edge.nam", 0.998))
    verdict = rs.certify(net)
    assert verdict.status == "unstable"
    assert "fast tanh" in str(verdict)
    for h, c in verdict.proof.states:
        assert plug_in_step(0.998, h, c) == pytest.approx((h, c), abs=1e-12)
    verdict.proof.save(tmp_path / "witness.npz")
    witness = rs.load_proof(tmp_path / "witness.npz")
    assert rs.verify(net, witness).status == "unstable"
    with pytest.raises(rs.InvalidProof, match="another network"):
        rs.verify(net.replace(arithmetics=()), witness)


def test_a_proof_for_exact_curves_alone_says_so(tmp_path):
    net = rs.load(nam_file(tmp_path / "edge.nam", 0.998))
    alone = rs.certify(net.replace(arithmetics=()))
    assert alone.status == "stable"
    assert "assuming that tanh and the sigmoid are exact" in str(rs.verify(net, alone.proof))
    with pytest.raises(rs.InvalidProof):
        rs.verify(net, replace(alone.proof, fast_tanh=alone.proof))


@pytest.mark.parametrize("layers", [1, 2])
def test_a_stable_verdict_covers_both_curves(layers, tmp_path):
    net = rs.load(nam_file(tmp_path / "calm.nam", 0.9, layers))
    rs.certify(net).proof.save(tmp_path / "proof.npz")
    proof = rs.load_proof(tmp_path / "proof.npz")
    claim = rs.verify(net, proof)
    assert (claim.status, claim.assumptions) == ("stable", ())
    assert claim.rate == max(proof.rate, proof.fast_tanh.rate)
    assert all(layer.activation == rs.FastTanh() for layer in net.as_run.layers)
    narrow = rs.certify(net.as_run, input_range=(0, 1)).proof
    for second in (narrow, replace(proof.fast_tanh, rate=0.5), "proof"):
        with pytest.raises(rs.InvalidProof):
            rs.verify(net, replace(proof, fast_tanh=second))


@pytest.mark.parametrize("gain", [0.9, 0.998])
@pytest.mark.parametrize(
    "front",
    [
        {"architecture": "WaveNet", "config": {"layers": []}, "weights": []},
        {"architecture": "Linear", "config": {"receptive_field": 2}, "weights": [0.3, 0.2]},
    ],
)
def test_a_block_behind_another_model_needs_both_curves(front, gain, tmp_path):
    path = nam_file(tmp_path / "series.nam", gain)
    config = {"models": [front, json.loads(path.read_text())]}
    path.write_text(json.dumps({"architecture": "Sequential", "config": config, "weights": []}))
    assert (rs.check(path, time_limit=10).verdict.status == "stable") == (gain == 0.9)


def test_a_loop_around_the_model_has_its_curves(tmp_path):
    net = rs.load(nam_file(tmp_path / "calm.nam", 0.9))
    loop, x = rs.feed_back(net), np.array([0.3, 0.2, 0.1])
    np.testing.assert_array_equal(loop.as_run.step(x), rs.feed_back(net.as_run).step(x))
    assert (loop.as_run.step(x) != loop.step(x)).all()


def test_a_mended_file_is_stable_with_both_curves(tmp_path):
    source, mended = nam_file(tmp_path / "edge.nam", 0.998), tmp_path / "mended.nam"
    (result,) = rs.stabilize_file(source, mended, rate=0.9995).values()
    assert result.changed
    claim = rs.verify(rs.load(mended), result.verdict.proof)
    assert (claim.status, claim.assumptions) == ("stable", ())
    assert claim.rate <= 0.9995


def test_a_network_that_is_stable_already_is_proved_with_both_curves(tmp_path):
    result = rs.stabilize(rs.load(nam_file(tmp_path / "calm.nam", 0.9)))
    assert not result.changed
    assert "with the fast tanh" in str(result)
