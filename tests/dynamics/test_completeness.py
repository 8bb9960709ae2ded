"""`complete` is a claim: each one is held against equilibria found without our code."""

import itertools

import numpy as np
import pytest
from equilibria import lies_among, planted, scipy_roots
from zoo import KINDS, network

import rnnstab as rs
from rnnstab.bounds.completeness import cover
from rnnstab.bounds.reduction import Reduced, feedback
from rnnstab.dynamics.fixed_points.finder import coordinate_systems
from rnnstab.intervals import Interval


def is_covered(found, rows, coordinates):
    return cover(coordinates, Interval.around(found.states[rows], found.radii[rows])).complete


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("cls", [rs.Elman, rs.RateRNN])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_planted_low_rank_networks_are_complete(rank, cls, dtype):
    net = cls(planted(rank, 96).astype(dtype), leak=0.2)
    found = rs.fixed_points(net, starts=64)
    assert (len(found), found.attracting.sum(), found.proof) == (3**rank, 2**rank, "subdivision")
    assert found.verified.all()


def test_the_published_rank_two_model_is_complete(corpus):
    options = {"activation": "tanh", "form": "rate", "leak": 0.1, "weights": "rnn.m@rnn.n/512"}
    net = rs.load(corpus / "models/macke_lowrank2_ctrnn512.pkl", **options)
    found = rs.fixed_points(net)
    assert found.complete
    assert found.verified.all()
    left, sizes, right = np.linalg.svd(net.W)
    L, R = left[:, :2] * sizes[:2], right[:2]
    plane = rs.Lure(np.zeros((2, 2)), R, L)
    roots = scipy_roots(plane, np.random.default_rng(0).normal(0, 8, (100, 2)))
    assert lies_among(roots @ L.T, found.states).all()


def test_subdivision_finds_what_the_search_missed():
    found = rs.fixed_points(rs.Elman(np.diag([9.0, 7, 5]), b=[0.3, -2, 1]), starts=np.ones(3))
    assert (len(found), found.complete) == (27, True)


@pytest.mark.parametrize(
    "net",
    [
        rs.Elman([[3, 0.2], [-0.1, 2]]),
        rs.RateRNN(planted(2, 40), leak=0.5),
        rs.Elman([[2.0]], b=[-1], activation="relu"),
        rs.Elman([[1.001]], b=[-1e3], activation="relu"),  # the second is at 1e6
        rs.Elman([[1 + 1e-6]]),  # three within 0.002
    ],
)
def test_a_list_with_any_point_left_out_is_not_complete(net):
    found = rs.fixed_points(net)
    rows = np.arange(len(found))
    assert len(found) > 1
    for coordinates in coordinate_systems(net, found.input):
        assert not any(is_covered(found, rows != row, coordinates) for row in rows)


def test_the_remainder_of_a_product_is_not_dropped():
    """The rank-one part has three equilibria. With the remainder there are nine."""
    net = rs.Elman(np.diag([3.0, 1.2]))
    found = rs.fixed_points(net)
    reduced = Reduced(feedback(net, found.input), np.array([[3.0], [0]]), np.array([[1.0, 0]]))
    assert len(found) == 9
    assert not is_covered(found, np.abs(found.states[:, 1]) < 1e-9, reduced)


@pytest.mark.parametrize("remainder", [1e-7, 3e-6])
def test_a_remainder_that_tips_a_fold_is_heeded(remainder):
    """Just short of a fold in the rank-one part, and just past it in the whole matrix."""
    fold = np.sqrt(2) - np.arctanh(np.sqrt(0.5))
    W = np.full((8, 8), 2 / 8) + remainder * np.eye(8)
    found = rs.fixed_points(rs.Elman(W, b=fold + remainder / 4), starts=np.ones(8), time_limit=1)
    assert len(found) == 3 or not found.complete


@pytest.mark.parametrize("seed", range(16))
def test_random_low_rank_networks_against_scipy(seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 2
    activation = ["tanh", "relu", "softplus", rs.Logistic(4), "hard_tanh", "elu"][seed // 2 % 6]
    L = rng.standard_normal((12, rank))
    W = L @ (0.3 * L + 0.2 * rng.standard_normal(L.shape)).T
    net = (rs.Elman, rs.RateRNN)[seed % 3 % 2](W, b=rng.normal(0, 0.5, 12), activation=activation)
    found = rs.fixed_points(net, starts=2, time_limit=60)
    roots = scipy_roots(net, rng.standard_normal((40, 12)) * rng.uniform(0, 3, (40, 1)) ** 3)
    assert found.complete
    assert lies_among(roots, found.states).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("units", [1, 2])
def test_small_networks_of_every_kind_against_scipy(kind, units):
    net, rng = network(kind, 3, units, 1, scale=5.0), np.random.default_rng(0)
    found = rs.fixed_points(net, 0.1, starts=4, time_limit=60 if net.state_size <= 3 else 0.3)
    starts = np.clip(rng.normal(0, 1.5, (30, net.state_size)), net.domain.low, net.domain.high)
    roots = scipy_roots(net, starts, found.input)
    assert not found.complete or lies_among(roots, found.states).all()
    assert found.complete or net.state_size > 3 or not found.verified.all()


def gated(kind, seed, rank, units=6):
    rng, blocks = np.random.default_rng(seed), 3 if kind == "gru" else 4
    L = rng.standard_normal((blocks, units, rank))
    R = 2 * np.linalg.pinv(L[2])
    L[2] *= 3
    W = (L @ R).reshape(-1, units)
    U, b = 0.3 * rng.standard_normal((2, len(W)))
    if kind == "gru":
        return rs.GRU(W.astype(np.float32), U, b, candidate_bias=0.3 * rng.standard_normal(units))
    if kind == "projected":
        return rs.LSTM(L.reshape(-1, rank), U, b, projection=R)
    return rs.LSTM(W.astype(np.float32), U, b, coupled=kind == "coupled")


@pytest.mark.parametrize("kind", ["gru", "lstm", "coupled", "projected"])
@pytest.mark.parametrize("rank", [1, 2])
def test_low_rank_gated_cells_against_scipy(kind, rank):
    net, rng = gated(kind, rank, rank), np.random.default_rng(0)
    found = rs.fixed_points(net, 0.2, starts=1)
    roots = scipy_roots(net, rng.uniform(-1, 1, (60, net.state_size)), found.input)
    assert (found.proof, len(found) >= 3) == ("subdivision", True)
    assert lies_among(roots, found.states).all()
    (coordinates,) = coordinate_systems(net, found.input)
    assert not is_covered(found, np.arange(1, len(found)), coordinates)


@pytest.mark.parametrize("kind", ["gru", "lstm", "coupled", "projected"])
def test_a_gated_cells_slopes_enclose_its_differences(kind):
    (coordinates,) = coordinate_systems(gated(kind, 0, 2), np.array([0.2]))
    a = np.random.default_rng(0).uniform(-0.5, 0.5, (50, 2))
    b = a + np.array([1e-4, -2e-4])
    ends = [coordinates.image(Interval.of(x), Interval.of(x)).middle for x in (a, b)]
    predicted = coordinates.slopes(Interval.of(a).hull(Interval.of(b))) @ (b - a)[..., None]
    assert (np.abs((ends[1] - ends[0])[..., None] - predicted.middle) <= predicted.radius).all()
    assert np.median(predicted.radius) < 1e-5


def test_a_subclass_of_a_gated_cell_is_not_reduced_by_its_parents_equations():
    class Negated(rs.GRU):
        def equations(self, ops, x, u):
            return [ops.affine((-np.ones(len(y)), y)) for y in super().equations(ops, x, u)]

    net, u = gated("gru", 0, 2), np.array([0.2])
    assert list(coordinate_systems(net, u))
    assert not list(coordinate_systems(Negated(net.W, net.U, net.b), u))


def test_decoupled_units_against_mpmath():
    import mpmath

    gains, biases = [2.0, 4.0], [0.25, -0.5]
    found = rs.fixed_points(rs.Elman(np.diag(gains), b=biases))
    with mpmath.workdps(40):
        each = [
            [mpmath.findroot(lambda x, w=w, b=b: mpmath.tanh(w * x + b) - x, s) for s in (-1, 0, 1)]
            for w, b in zip(gains, biases, strict=True)
        ]
        exact = list(itertools.product(*each))
        for state, radii, root in zip(found.states, found.radii, exact, strict=True):
            assert all(abs(r - x) <= e < 1e-12 for x, e, r in zip(state, radii, root, strict=True))
    assert found.complete


def test_no_fixed_point_at_all():
    found = rs.fixed_points(rs.Elman([[2.0]], b=[1], activation="relu"))
    assert (len(found), found.complete, found.eigenvalues.shape) == (0, True, (0, 1))


@pytest.mark.parametrize(
    "net",
    [
        rs.Elman([[1.0]], activation="relu"),
        rs.Elman(np.full((8, 8), 1 / 8), activation="linear"),
        rs.Elman(np.diag([1.0, 0.5]), activation="hard_tanh"),
        rs.Elman(2 * np.eye(4)),  # all 81 may be found, but nothing proves it
    ],
)
def test_without_a_proof_nothing_is_claimed(net):
    assert not rs.fixed_points(net, time_limit=1).complete


def test_a_certificate_makes_the_one_point_complete():
    found = rs.fixed_points(network("lstm", units=20, scale=0.1), [0.3, -1])
    assert (len(found), found.proof) == (1, "certificate")
