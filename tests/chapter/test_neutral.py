"""Exact witnesses, for networks with a multiplier of exactly 1."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
import zoo

import rnnstab as rs
from rnnstab.intervals import Interval
from rnnstab.program.activations import NAMES
from rnnstab.proofs.small.exact import Allowance, ExactStep

BELOW_ONE = math.nextafter(1, 0)
NO_INPUT = np.zeros((1, 0))


def relu(W, U=None, b=None, **options):
    return rs.Elman(W, U, b, "relu", **options)


def linear(W, U=None, b=None):
    return rs.Elman(W, U, b, "linear")


def hard_cell(kind, biases, units=4, drive=0.0):
    """A contracting cell, but for some gates of unit 0: {block of rows: bias}."""
    random, rows = np.random.default_rng(0), units * (3 if kind is rs.GRU else 4)
    W, U, b = (0.1 * random.normal(size=(rows, columns)) for columns in (units, 1, 1))
    for block, bias in biases.items():
        b[block * units], U[block * units] = bias, drive
    return kind(W, U, b[:, 0], gate_activation="hard_sigmoid")


KEEPERS = {
    "relu": relu([[1.0]]),
    "leaky": relu([[1.0]], leak=0.3),
    "elu": rs.Elman([[1.0]], activation="elu"),
    "clip": rs.Elman([[1.0]], activation="hard_tanh"),
    "integrator": linear([[1.0]], [[0.3]]),
    "identity": relu(np.eye(60), np.ones((60, 1))),
    "sparse": relu(scipy.sparse.eye_array(5, k=1) + scipy.sparse.eye_array(5, k=-4)),
    "kink": relu([[1.0, 1.0], [0.0, 0.5]]),
    "line attractor": relu([[0.5, 0.5], [0.5, 0.5]]),
    "thirds": relu([[0.25, 0.25], [0.75, 0.75]]),
    "segment": relu([[0.0, -1.0], [-1.0, 0.0]], b=[1, 1]),
    "flip": linear([[-1.0]]),
    "quarter turn": linear([[0.0, -1.0], [1.0, 0.0]]),
    "narma": rs.NARMA([0.5, 0.5], [1.0, 2.0], activation="linear"),
    "feeds a tanh": rs.Lure([[1.0, 0], [0, 0]], [[0], [1.0]], [[0.7, 0.4]], [0.1]),
    "stack": rs.Stack([relu([[1.0]], [[1.0]]), zoo.network("gru", inputs=1, scale=0.3)]),
    "stuck gru": hard_cell(rs.GRU, {1: 4.0}),
    "gru stuck by its input": hard_cell(rs.GRU, {1: 1.0}, drive=3.0),
    "stuck lstm": hard_cell(rs.LSTM, {0: -4.0, 1: 4.0}),
}
DRIFTERS = {
    "counter": linear([[1.0]], b=0.1),
    "downward": linear([[1.0]], b=-1e-3),
    "relu": relu([[1.0]], b=0.1, leak=0.3),
    "past a threshold": relu([[1.0]], [[1.0]], -0.7),
    "two speeds": linear(np.eye(3), b=[0.1, -0.2, 0.0]),
    "along a line": relu([[0.5, 0.5], [0.5, 0.5]], b=0.1),
    "double integrator": linear([[1.0, 1.0], [0.0, 1.0]], b=[0, 0.1]),
    "fed by a logistic": rs.Lure([[1.0]], [[0.5]], [[1.0]], activation="logistic"),
    "lstm": hard_cell(rs.LSTM, {1: 4.0, 2: 1.0}),
}


def refuted(net, tmp_path):
    verdict = rs.certify(net, time_limit=10)
    assert verdict.status == "unstable"
    verdict.proof.save(tmp_path / "proof.npz")
    assert rs.verify(net, rs.load_proof(tmp_path / "proof.npz")).status == "unstable"
    assert np.abs(verdict.proof.inputs).max(initial=0) <= 1
    return verdict.proof


def two_orbits(net, *states):
    orbits = np.array(states, float)[:, None]
    return rs.Witness(net.fingerprint, "two_orbits", NO_INPUT, orbits, neutral=True)


@pytest.mark.parametrize("name", KEEPERS)
def test_a_kept_state_gives_two_orbits(name, tmp_path):
    proof = refuted(KEEPERS[name], tmp_path)
    assert proof.kind == "two_orbits"
    ends = KEEPERS[name].run(np.tile(proof.inputs, (200, 1)), proof.states)[-1]
    np.testing.assert_allclose(ends, proof.states, rtol=0, atol=1e-12)
    assert np.abs(ends[0] - ends[1]).max() > 1e-3


@pytest.mark.parametrize("name", DRIFTERS)
def test_a_fed_integrator_escapes(name, tmp_path):
    proof = refuted(DRIFTERS[name], tmp_path)
    assert (proof.kind, proof.growth) == ("escape", 1)
    run = DRIFTERS[name].run(np.tile(proof.inputs, (1000, 1)), proof.states[0])
    rises = np.diff(run @ proof.drift[2])
    assert rises[-1] > 0.9 * rises[0] > 0


@pytest.mark.parametrize(
    "net",
    [
        relu([[BELOW_ONE]]),
        relu([[BELOW_ONE]], b=0.1),
        relu([[1.0]], b=-1e-300),
        relu([[0.7, 0.3], [0.3, 0.7]]),  # these doubles sum to less than 1
        relu([[0.0, -1.0], [-1.0, 0.0]], b=[1, BELOW_ONE]),
        rs.Elman([[1.0]], b=1e-6, activation="hard_tanh"),
        rs.Lure([[1.0]], [[-1e-30]], [[1.0]]),
        rs.GRU(np.zeros((3, 1)), b=[0, 50, 0]),  # its gate rounds to 1
        rs.GRU(np.zeros((3, 1)), b=[0, 3, 0], gate_activation="hard_sigmoid"),  # 3 * float(1/6)
    ],
)
def test_what_only_rounds_to_neutral_is_not_refuted(net):
    assert rs.certify(net, time_limit=1).status != "unstable"
    size = net.state_size
    with pytest.raises(rs.InvalidProof):
        rs.verify(net, two_orbits(net, [0.25] * size, [0.5] * size))
    drift = np.repeat([[0.25], [np.inf], [1.0]], size, axis=1)
    escape = rs.Witness(net.fingerprint, "escape", NO_INPUT, drift[None, :1], 1.0, drift=drift)
    with pytest.raises(rs.InvalidProof):
        rs.verify(net, escape)


def test_orbits_must_be_exact_distinct_and_in_the_domain():
    stuck = rs.GRU(np.zeros((3, 1)), b=[0, 4, 0], gate_activation="hard_sigmoid")
    assert rs.verify(stuck, two_orbits(stuck, [0.5], [-1])).status == "unstable"
    fed = KEEPERS["feeds a tanh"]
    for net, states in [
        (stuck, ([0.5], [2])),
        (stuck, ([0.5], [0.5])),
        (relu([[1.0]]), ([0], [-1e-300])),
        (fed, ([0, 0], [1, 0])),
    ]:
        with pytest.raises(rs.InvalidProof):
            rs.verify(net, two_orbits(net, *states))


def test_a_drift_cannot_claim_more():
    net = DRIFTERS["relu"]
    proof = rs.certify(net).proof
    (low,), (high,), _ = proof.drift
    rows = [(low, high, -1), (low, high, 0), (low, 1e9, 1), (low + 1, high, 1), (math.nan, high, 1)]
    changes = [{"drift": np.array(row, float)[:, None]} for row in rows]
    for change in (*changes, {"drift": "up"}, {"drift": None}, {"growth": 1.1}):
        with pytest.raises(rs.InvalidProof):
            rs.verify(net, replace(proof, **change))


@pytest.mark.parametrize("activation", [*NAMES.values(), rs.Linear(3.0, 0.1), rs.HardTanh(0.5)])
def test_straight_pieces_are_the_activations(activation):
    v = np.array([-9, -3, -1, -0.5, -0.1, 0, 0.1, 0.5, 1, 3, 9])
    net = rs.Elman(np.eye(len(v)), activation=activation)
    step = ExactStep(net.program, Interval.of(v), np.zeros(0), Allowance())
    np.testing.assert_allclose(
        [float(step.least(y)) for y in step.after], activation(v), atol=1e-13
    )


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_exact_sums_hold_the_step(kind):
    net, random = zoo.network(kind, scale=3), np.random.default_rng(0)
    u, centre = random.normal(size=net.input_size), random.normal(size=net.state_size)
    radius = 0.3 * (random.random(net.state_size) < 0.5)
    step = ExactStep(net.program, Interval(centre - radius, centre + radius), u, Allowance())
    images = net.step(centre + radius * random.uniform(-1, 1, (200, net.state_size)), u)
    for total, values in zip(step.after, images.T, strict=True):
        assert step.least(total) <= Fraction(values.min() + 1e-13)
        assert -step.least(total, -1) >= Fraction(values.max() - 1e-13)


@pytest.mark.parametrize("seed", range(12))
def test_witnesses_replay_in_fractions(seed):
    """Rows of quarters that sum to 1 always keep a state, or drift."""
    random, size = np.random.default_rng(seed), 2 + seed % 3
    W = random.multinomial(4, np.ones(size) / size, size) / 4
    net = relu(W, b=random.integers(0, 2, size) * (seed % 2) / 8, leak=random.choice([1, 0.5]))
    proof = rs.certify(net).proof
    exactly = np.vectorize(Fraction, otypes=[object])
    W, b, leak, starts = map(exactly, (W, net.b, net.leak, proof.states))
    x = starts
    for _ in range(12 * proof.period):
        x = (1 - leak) * x + leak * np.maximum(x @ W.T + b, 0)
    if proof.kind == "two_orbits":
        assert np.abs(x - starts).max() < 1e-13 < np.abs(x[0] - x[1]).max()
    else:
        assert ((x - starts) @ exactly(proof.drift[2]))[0] > 0
