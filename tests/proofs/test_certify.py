import copy
import dataclasses
import json
import pickle

import numpy as np
import published
import pytest
import scipy.sparse
import torch
import zoo

import rnnstab as rs
from rnnstab.arguments import input_box
from rnnstab.search.prove.prover import prove

ANYTHING = (-np.inf, np.inf)


def driven(W, **options):
    return rs.Elman(W, np.eye(len(W)), **options)


def pickled(net):
    return pickle.loads(pickle.dumps(net))


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    elif scipy.sparse.issparse(value):
        yield from (value.data, value.indices, value.indptr)
    elif dataclasses.is_dataclass(value):
        yield from arrays_in(tuple(getattr(value, f.name) for f in dataclasses.fields(value)))
    elif isinstance(value, tuple):
        for item in value:
            yield from arrays_in(item)


def test_two_hundred_barely_contracting_networks_are_certified():
    for seed in range(200):
        units = (4, 5, 6, 8, 12, 16, 24, 32, 64, 128)[seed // 2 % 10]
        W, _ = zoo.barely_contracting(seed, units, blocks=(1, 1, 2, 4)[seed // 20 % 4])
        verdict = rs.certify(driven(W), input_range=ANYTHING, time_limit=300)
        assert verdict.status == "stable", seed


@pytest.mark.parametrize(("seed", "units", "blocks"), [(0, 4, 1), (1, 6, 1), (2, 8, 2), (3, 12, 1)])
def test_tightened_rate_is_within_a_percent_of_cvxpy(seed, units, blocks):
    W, core = zoo.barely_contracting(seed, units, blocks)
    rate = rs.certify(driven(W), input_range=ANYTHING, tighten=True, time_limit=300).rate
    # The inequality does not change under D, and the solver does better without it.
    assert not published.circle_criterion(core, rate / 1.01, "CLARABEL")
    assert published.circle_criterion(core, rate * 1.002, "CLARABEL")


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9, 1e-12])
@pytest.mark.parametrize("sign", [1, -1])
def test_one_tanh_is_decided_on_both_sides_of_gain_one(gap, sign):
    assert rs.certify(rs.Elman([[sign * (1 + gap)]])).status == "unstable"
    assert rs.certify(rs.Elman([[sign * (1 - gap)]])).status == "stable"


@pytest.mark.parametrize("seed", range(12))
def test_planted_equilibria_and_cycles_are_never_called_stable(seed):
    """`±x` are both equilibria, or a 2-cycle, while W is as tame as it can be elsewhere."""
    rng = np.random.default_rng(seed)
    units, size = 2 + seed, (0.9, 1e-2, 5e-5)[seed % 3]  # the last has a gain of 1 + 8e-10
    x = size * rng.choice([-1.0, 1.0], units)
    along = np.outer(x, x) / (x @ x)
    across = np.eye(units) - along
    rest = 0.3 * across @ np.linalg.qr(rng.standard_normal((units, units)))[0] @ across
    W = (-1) ** seed * np.arctanh(size) / size * along + rest
    assert rs.certify(rs.Elman(W), time_limit=5).status == "unstable"
    assert prove(driven(W), input_box(driven(W))).certificate is None


@pytest.mark.parametrize(
    "net",
    [
        rs.Elman([[8, -8], [8, -8]], b=[-4, -20], activation="logistic"),  # spectral radius 0
        rs.Elman([[0, 8], [8, 0]], b=[-4, -4], activation="logistic"),
        rs.NARMA([6, -6]),
        rs.Pipelined([[0, -1.5, 1.5], [0, -1.5, 1.5]], 2, "tanh"),
        rs.Elman([[2.0]], b=[-1.0], activation="relu"),  # keeps [0, 0.4], and diverges from 2
    ],
)
def test_known_counterexamples_are_refuted(net):
    assert rs.certify(net).status == "unstable"
    assert prove(net, input_box(net)).certificate is None


def test_a_keep_gate_is_not_factored_out_of_a_two_norm():
    K = np.array([[-0.586, 0.683], [-0.683, -0.586]])
    swing = np.log(0.98 / 0.02)
    U, b = np.array([[0, 0, swing, -swing, 0, 0]]).T, [40, 40, 0, 0, 0, 0]
    net = rs.GRU(np.vstack([np.zeros((4, 2)), K]), U, b)
    assert np.linalg.norm(K, 2) < 0.9001
    assert prove(net, input_box(net), tighten=True).certificate is None
    verdict = rs.certify(net)
    assert verdict.status == "unstable"
    assert verdict.proof.period > 1
    assert rs.certify(net, input=[1.0]).status != "unstable"


def test_a_gate_that_can_close_for_good_gives_no_certificate():
    net = rs.LSTM(np.zeros((4, 1)), [[0], [1], [0], [0]], [0, 0, 1, 0])
    assert rs.certify(net).status == "stable"
    assert rs.certify(net, input_range=(0, np.inf), time_limit=1).status != "stable"


def test_a_stack_is_slower_than_each_layer_and_sees_their_range():
    first, latch = rs.Elman([[0.5]], [[0.1]]), rs.Elman([[2.0]], [[1.0]], [1.5])
    assert rs.certify(latch).status == "unstable"
    verdict = rs.certify(rs.Stack([first, latch]))
    assert verdict.status == "stable"
    assert all(layer.rate < verdict.rate for layer in verdict.proof.layers)


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_certificates_agree_with_simulation(kind):
    rng = np.random.default_rng(0)
    scales = (1.0, 0.7, 0.5, 0.3, 0.15, 0.05)
    networks = (zoo.network(kind, 1, scale=scale) for scale in scales)
    attempts = ((net, prove(net, input_box(net), time_limit=2)) for net in networks)
    net, (certificate, *_) = next(pair for pair in attempts if pair[1].certificate)
    steps = min(200 + int(60 / (1 - certificate.rate)), 20_000)
    inputs = np.sign(rng.standard_normal((steps, 1, net.input_size))).repeat(8, axis=1)
    starts = np.clip(5 * rng.standard_normal((8, net.state_size)), net.domain.low, net.domain.high)
    ends = net.run(inputs, starts)[-1]
    assert certificate.region.holds(ends)
    assert np.ptp(ends, axis=0).max() < 1e-9


@pytest.mark.parametrize("cell", [torch.nn.GRU, torch.nn.LSTM])
@pytest.mark.parametrize("units", [4, 8, 32])
def test_gated_certificates_beat_the_published_conditions(cell, units):
    torch.manual_seed(units)
    module = cell(1, units)
    theirs = published.largest_multiple(lambda k: published.delta_iss_holds(module, k))
    net = rs.load(module)
    assert rs.certify(net.replace(W=1.5 * theirs * net.W)).status == "stable"


def test_a_sparse_reservoir_is_certified_without_becoming_dense():
    W = scipy.sparse.random_array((20_000, 20_000), density=2e-4, rng=0, format="csr")
    assert rs.certify(rs.Elman(0.3 * W, leak=0.5)).status == "stable"


def test_undecided_says_why_and_has_no_truth_value():
    verdict = rs.certify(zoo.network("lstm", 0, 6, scale=0.8), time_limit=2)
    assert (verdict.status, verdict.proof, verdict.rate) == ("undecided", None, None)
    assert f"{verdict.nearest:.4g}" in verdict.reason
    assert verdict.advice
    with pytest.raises(TypeError, match="three outcomes"):
        bool(verdict)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input_range": (1, -1)}, "reversed"),
        ({"input_range": [[-1, 1], [-1, 1]]}, "2×2"),
        ({"input_range": (np.nan, 1)}, "NaN"),
        ({"input_range": ([0, 0, 0], [1, 1, 1])}, "3 channels"),
        ({"input": [0, 0, 0]}, "3 values"),
        ({"input": [0, np.inf]}, "infinit"),
        ({"time_limit": 0}, "time_limit"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_name_their_cause(options, cause):
    with pytest.raises(rs.InputError, match=cause):
        rs.certify(zoo.network("elman"), **options)


def test_known_unstable_corpus_models_are_refuted(corpus):
    for entry in json.loads((corpus / "manifest.json").read_text()):
        if "known_unstable" in entry:
            activation = "tanh" if entry["file"].endswith("rnn2x128.pth") else None
            net = rs.load(corpus / entry["file"], activation=activation)
            assert rs.certify(net).status == "unstable", entry["file"]


@pytest.mark.parametrize("kind", zoo.KINDS)
@pytest.mark.parametrize("copied", [lambda net: net, copy.deepcopy, pickled])
def test_weights_cannot_change_under_a_cached_fingerprint(kind, copied):
    original = zoo.network(kind)
    fingerprint, net = original.fingerprint, copied(original)
    held = list(arrays_in(net))
    assert held
    for array in held:
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)
    assert net.fingerprint == fingerprint


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_sparse_weights_are_sealed_but_usable():
    net = rs.Elman(scipy.sparse.csr_array([[0.0, 0.5], [0.5, 0.0]]))
    for change in (lambda W: W.setdiag(9), lambda W: setattr(W, "data", 9 * W.data)):
        with pytest.raises(ValueError, match="read-only"):
            change(net.W)
    assert net.W.toarray().tolist() == [[0, 0.5], [0.5, 0]]
    larger = net.W.copy()
    larger.data *= 4
    assert rs.certify(net.replace(W=larger)).status == "unstable"
    assert rs.certify(net.replace(W=net.W.T @ net.W[:, ::-1])).status == "stable"


def test_a_gru_is_not_refuted_from_outside_its_candidates_range():
    net = rs.GRU([[0.0], [1.0], [0.0]], b=[0, -1, 0], gate_activation="relu")  # h = 2 is at rest
    assert rs.certify(net, time_limit=1).status != "unstable"
    stuck = rs.GRU(np.zeros((3, 1)), None, [0, 9, 0], "centred_logistic", "hard_sigmoid")
    witness = rs.certify(stuck).proof
    outside = np.array([[[0.0]], [[np.nextafter(0.5, 1)]]])
    with pytest.raises(rs.InvalidProof, match="outside"):
        rs.verify(stuck, dataclasses.replace(witness, orbits=outside))


def test_nothing_is_proved_while_subnormals_are_flushed():
    net = rs.Elman([[0.5]])
    proof = rs.certify(net).proof
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormal numbers")
    try:
        for call in (rs.certify, rs.fixed_points, lambda net: rs.verify(net, proof)):
            with pytest.raises(rs.InputError, match="flushes"):
                call(net)
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("W", [[[0.5]], [[1.5]], [[0.6, 0.7], [-0.7, -0.3]]])
def test_a_verified_proof_cannot_be_changed(W):
    held = list(arrays_in(copy.deepcopy(rs.certify(rs.Elman(W)).proof)))
    assert held
    assert not any(array.flags.writeable for array in held)


def test_repeated_sparse_entries_are_summed_as_doubles():
    W = scipy.sparse.coo_array((np.int8([127, 127, 2]), ([0, 0, 0], [0, 0, 0])))
    assert rs.Elman(W).W.toarray() == 256
