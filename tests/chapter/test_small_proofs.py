"""Proofs by subdivision, and at a gain of exactly 1."""

import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

import rnnstab as rs
from rnnstab import chapter
from rnnstab.intervals import Interval
from rnnstab.proofs.small.grid import Grids, narrowed
from rnnstab.proofs.small.marginal import Marginal
from rnnstab.proofs.small.scalar import Cuts
from rnnstab.proofs.stable.certificate import Contraction
from rnnstab.proofs.stable.gain import MaxNorm
from rnnstab.proofs.stable.regions import region_after
from rnnstab.search.prove.prover import prove

ABOVE_ONE = math.nextafter(1, 2)
# It rings slowly towards its one equilibrium, from a box too wide for the other tests.
RINGING = rs.NARMA([4.0, -5.0], bias=-1.5)


def certificate_for(net, metric, rate, rounds=3):
    """A well-formed certificate that need not be true."""
    inputs, anywhere = np.zeros(net.input_size), np.full(net.state_size, np.inf)
    box, region = rs.Box(inputs, inputs), rs.Box(-anywhere, anywhere)
    return rs.Certificate(net.fingerprint, box, region, rate, (Contraction(rounds, rate, metric),))


def assert_proved(net, method, tmp_path, **options):
    verdict = rs.certify(net, **options)
    assert verdict.status == "stable"
    assert method in verdict.method
    verdict.proof.save(tmp_path / "proof.npz")
    assert rs.verify(net, rs.load_proof(tmp_path / "proof.npz")).rate == verdict.rate
    return verdict


@pytest.mark.parametrize("slope", [4.1, 6, 50])
@pytest.mark.parametrize("distance", [1e-3, 1e-10])
def test_both_sides_of_each_fold(slope, distance):
    low, high = chapter.bistable_biases(slope)
    biases = low - distance, low + distance, high - distance, high + distance
    statuses = [rs.certify(rs.NARMA([slope], bias=-b)).status for b in biases]
    assert statuses == ["stable", "unstable", "unstable", "stable"]


@pytest.mark.parametrize("distance", [1e-2, 1e-7])
def test_both_sides_of_a_flip(distance):
    x = (1 + math.sqrt(1 - 4 / 6)) / 2  # where the slope is -1
    bias = math.log(x / (1 - x)) + 6 * x
    statuses = [rs.certify(rs.NARMA([-6], bias=bias + d)).status for d in (distance, -distance)]
    assert statuses == ["stable", "unstable"]


@pytest.mark.parametrize("seed", range(60))
def test_one_state_networks_are_decided_as_they_behave(seed):
    random = np.random.default_rng(seed)
    w, leak = random.normal() * random.choice([3, 10, 100]), random.choice([1, 0.6, 0.2])
    b, activation = random.normal() * abs(w) / 2, random.choice(["tanh", "logistic"])
    net = [
        rs.Elman([[w]], b=b, activation=activation, leak=leak),
        rs.RateRNN([[w]], b=b, activation=activation, leak=leak),
        rs.Lure([[random.uniform(-0.9, 0.9)]], [[w / 4]], [[1]], [b], activation=activation),
    ][seed % 3]
    verdict = rs.certify(net)
    starts = np.sinh(np.linspace(-6, 6, 400))[:, None]
    merged = np.ptp(net.run(600, starts)[-2:]) < 1e-6
    assert verdict.status == ("stable" if merged else "unstable")
    assert not merged or verdict.rate >= chapter.asymptotic_rate(net)


def test_a_two_cycle_around_an_attracting_fixed_point():
    net = rs.Lure([[-0.5]], [[-2.0]], [[3.0]], [7.0])
    assert chapter.asymptotic_rate(net) < 1
    verdict = rs.certify(net)
    assert (verdict.status, verdict.proof.period) == ("unstable", 2)
    assert prove(net, verdict.box).certificate is None


@pytest.mark.parametrize("modules", [2, 3, 4])
@pytest.mark.parametrize(("bias", "weight"), [(294.37, -946.04), (2e5, -1e6)])
def test_a_steep_pipeline_that_oscillates(modules, bias, weight):
    net = rs.Pipelined([[1, bias, weight]], modules, "centred_logistic")
    assert rs.certify(net, input=0.3).status == "unstable"


def test_line_proofs_cover_input_taps_and_unbounded_states(tmp_path):
    taps = rs.NARMA([6], [1.0, 0.5, 0.5], -2.7849)
    assert_proved(taps, "subdivision of the line", tmp_path, input=0.1)
    assert_proved(rs.Lure([[-0.5]], [[2]], [[1]], [1.5]), "subdivision of the line", tmp_path)


@pytest.mark.parametrize(
    ("net", "point"),
    [
        (rs.NARMA([6], bias=-3), 0.92928),
        (rs.NARMA([-6], bias=3), 0.5),
        (rs.Lure([[-0.5]], [[-2.0]], [[3.0]], [7.0]), None),
        (rs.Elman([[2.0]], b=-1, activation="relu"), 0.0),
        (rs.Lure([[1.0]], [[-0.5]], [[1.0]], activation="logistic"), -50.0),
    ],
)
def test_no_cuts_prove_an_unstable_map(net, point):
    point = rs.fixed_points(net).states[0, 0] if point is None else point
    for cuts in (np.linspace(-9, 9, 20_001), np.array([point]), np.array([1e300])):
        proof = certificate_for(net, Cuts(cuts, point + np.array([-1e-4, 1e-4])), 1 - 1e-9)
        with pytest.raises(rs.InvalidProof):
            rs.verify(net, proof)


def test_a_line_proof_cannot_claim_more():
    net = rs.NARMA([6], [1.0], -2.5849)
    proof = rs.certify(net, input=0).proof
    (layer,) = proof.layers
    elsewhere = replace(layer.metric, bracket=np.array([0.99, 1.0]))
    for change in (
        {"layers": (replace(layer, rate=0.99 * layer.rate),)},
        {"layers": (replace(layer, metric=elsewhere),)},
        {"box": rs.Box([0.0], [1e-9])},
    ):
        with pytest.raises(rs.InvalidProof):
            rs.verify(net, replace(proof, **change))


def test_grids_prove_what_boxes_cannot(tmp_path):
    verdict = assert_proved(RINGING, "subdivision, then", tmp_path)
    assert verdict.rate >= chapter.asymptotic_rate(RINGING)
    (layer,) = verdict.proof.layers
    for sizes in ((), (2,), (10**6,), (8,) * 100, (math.nan,), None):
        cheat = replace(layer, metric=replace(layer.metric, sizes=sizes))
        with pytest.raises(rs.InvalidProof):
            rs.verify(RINGING, replace(verdict.proof, layers=(cheat,)))


@pytest.mark.parametrize("seed", range(12))
def test_grids_keep_every_lasting_run_and_every_equilibrium(seed):
    random, size = np.random.default_rng(seed), 2 + seed % 2
    net = rs.Elman(2 * random.normal(size=(size, size)), np.ones(size), random.normal(size=size))
    region = region_after(net, Interval(np.array([0.0]), np.array([0.05])), 1)
    for _ in range(3):
        region = narrowed(region, 16)
    late = net.run(random.choice([0, 0.05], (60, 1)), random.uniform(-1, 1, (200, size)))[-5:]
    for states in (late, rs.fixed_points(net).states):
        assert Interval.of(states).within(region.states.widened(1e-14)).all()


def test_grids_that_shrink_to_a_point(tmp_path):
    assert_proved(rs.Elman([[-1.5, 1.5], [-1.5, 1.5]]), "subdivision, then", tmp_path)


def test_no_grid_proves_a_latch():
    net = rs.WilliamsZipser([[[0, 8], [8, 0]]], b=[-4, -4])
    with pytest.raises(rs.InvalidProof):
        rs.verify(net, certificate_for(net, Grids((64,) * 4, MaxNorm(np.ones(2))), 1 - 1e-9))


@pytest.mark.parametrize(
    "net",
    [
        rs.NARMA([1.0], activation="tanh"),
        rs.NARMA([4.0], [1.0, 0.5, 2.0], -2),
        rs.NARMA([0.25, 0, 0.25], activation=rs.CentredLogistic(8)),
        rs.Elman([[0.25, 2.25], [0.25, 0.25]], leak=[0.3, 1]),
        rs.Elman([[1.0, 5.0], [0.0, 1.0]]),
        rs.Elman([[0.7, 1 - 0.7], [1, 0]]),
        rs.Elman(scipy.sparse.eye_array(30, k=1) + scipy.sparse.eye_array(30, k=-29)),
        rs.RateRNN([[1.0]], [[1.0]], leak=0.3),
        rs.Lure([[0.5]], [[0.25]], [[2.0]]),
        rs.Pipelined([[1, 0, 0.5, 0.5], [1, 0, 0.5, 0.5]], 3, "tanh"),
        rs.Stack([rs.Elman([[1.0]], [[1.0]]), rs.Elman([[0.5]], [[1.0]])]),
    ],
)
def test_a_gain_of_exactly_one_is_stable_at_rate_one(net, tmp_path):
    assert assert_proved(net, "marginal", tmp_path).rate == 1


def test_marginal_weights_need_not_be_simple_fractions(tmp_path):
    net = rs.Elman([[1 - 0.6, 0.6 * 1024], [0.7 / 1024, 1 - 0.7]])
    assert_proved(net, "marginal", tmp_path)
    a, b = 123_456_789 * 2.0**-27, 54_321_987 * 2.0**-27
    assert_proved(rs.Elman([[1 - a, b], [a, 1 - b]]), "marginal", tmp_path)


@pytest.mark.parametrize(
    "net",
    [
        rs.Elman([[1.0]], activation="relu"),
        rs.Elman([[1.0]], activation="linear"),
        rs.Elman([[1.0]], activation="hard_tanh"),
        rs.Elman([[ABOVE_ONE]]),
        rs.Elman([[1.0]], activation=rs.Tanh(ABOVE_ONE), leak=0.5),
        rs.NARMA([0.1] * 10, activation="tanh"),  # ten of the double nearest 0.1 exceed 1
        rs.Lure([[1.0]], [[0.0]], [[1.0]]),
        rs.Lure([[0, 1], [1, 0]], [[1], [0]], [[0, 0]]),
        rs.Elman([[0.0, 2.0], [2.0, 0.0]]),
        rs.GRU([[0.0], [0.0], [2.1]]),
    ],
)
def test_nothing_else_is_marginally_stable(net):
    assert prove(net, rs.Box(np.zeros(0), np.zeros(0)), time_limit=2).certificate is None
    size = net.state_size
    for levels in ((0,) * size, tuple(range(size))):
        for weights in ((1,) * size, (0,) * size, (-1,) * size, (1.0,) * size):
            with pytest.raises(rs.InvalidProof):
                rs.verify(net, certificate_for(net, Marginal(levels, weights), 1.0))


def test_a_marginal_proof_gives_no_geometric_rate():
    net = rs.Elman([[1.0]])
    assert rs.verify(net, certificate_for(net, Marginal((0,), (1,)), 1.0)).rate == 1
    with pytest.raises(rs.InvalidProof, match="no geometric rate"):
        rs.verify(net, certificate_for(net, Marginal((0,), (1,)), 0.999))
    assert prove(net, rs.certify(net).box, rate=0.999).certificate is None
