import numpy as np
import pytest
import torch
from equilibria import lies_among, planted, scipy_roots
from zoo import KINDS, network

import rnnstab as rs


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_all_that_scipy_finds_each_once(kind):
    net = network(kind, seed=1, units=5, scale=4.0)
    starts = np.random.default_rng(0).uniform(-1, 1, (48, net.state_size))
    found = rs.fixed_points(net, 0.1, starts=starts, time_limit=0.2)
    gaps = np.abs(found.states[:, None] - found.states).max(axis=2) + np.eye(len(found))
    assert (gaps > 1e-6).all()
    np.testing.assert_allclose(net.step(found.states, 0.1), found.states, atol=1e-10, rtol=1e-10)
    if "continuum" not in found.kinds:
        assert lies_among(scipy_roots(net, starts, found.input), found.states).all()
        assert found.verified.all()


@pytest.mark.parametrize("gain", [1.5, 2.0, 3.0])
def test_random_networks_have_as_many_as_scipy_finds(gain):
    rng = np.random.default_rng(0)
    net, starts = rs.Elman(gain * rng.normal(0, 32**-0.5, (32, 32))), rng.uniform(-1, 1, (256, 32))
    found, roots = rs.fixed_points(net, starts=starts), scipy_roots(net, starts)
    assert len(found) >= len(np.unique(roots.round(5) + 0.0, axis=0))
    assert found.verified.all()


def test_points_eigenvalues_and_modes_against_torch():
    torch.manual_seed(0)
    module = torch.nn.GRU(2, 6).double()
    with torch.no_grad():
        module.weight_hh_l0[12:] += 5 * torch.eye(6)
    found, u = (
        rs.fixed_points(rs.load(module), [0.1, -0.2]),
        torch.tensor([[0.1, -0.2]], dtype=float),
    )
    assert len(found) > 2
    for k, state in enumerate(torch.tensor(found.states)):
        torch.testing.assert_close(module(u, state[None])[0][0], state, atol=1e-13, rtol=0)
        J = torch.autograd.functional.jacobian(lambda h: module(u, h[None])[0][0], state).numpy()
        values, modes = found.eigenvalues[k], found.modes(k)
        np.testing.assert_allclose(J @ modes, modes * values, atol=1e-10)
        np.testing.assert_allclose(np.exp(-1 / found.time_constants[k]), np.abs(values))
        assert found.attracting[k] == (np.abs(np.linalg.eigvals(J)).max() < 1)


def test_kinds():
    kinds = rs.fixed_points(rs.Elman(np.diag([2.0, 3.0]))).kinds
    assert [kinds.count(kind) for kind in ("attractor", "saddle", "repeller")] == [4, 4, 1]


def test_a_multiple_root_is_one_unverified_point():
    found = rs.fixed_points(rs.NARMA([4.0], bias=-2))
    assert (found.states.tolist(), found.kinds) == ([[0.5]], ["marginal"])
    assert not found.verified.any()
    assert rs.fixed_points(rs.Elman(np.eye(5)), time_limit=0.1).states.tolist() == [[0] * 5]


@pytest.mark.parametrize(
    "net", [rs.Elman([[2.0]], activation="relu"), rs.Elman([[-1.9]], activation=rs.LeakyReLU(0.5))]
)
def test_a_kink_that_repels_on_one_side_does_not_attract(net):
    found = rs.fixed_points(net)
    assert np.abs(net.run(100, [1e-9])).max() > 1
    assert (found.kinds, found.attracting.tolist()) == (["kink"], [False])


def test_a_kink_that_attracts_on_every_side():
    assert rs.fixed_points(rs.Elman(np.diag([0.5, -0.9]), activation="relu")).kinds == ["attractor"]
    Q = np.linalg.qr(np.random.default_rng(0).standard_normal((40, 40)))[0]
    found = rs.fixed_points(rs.Elman(0.9 * Q, activation="relu"))
    assert (found.kinds, found.verified[0], found.complete) == (["attractor"], True, True)


def test_rounded_eigenvalues_do_not_make_an_attractor():
    """det(W + I) is negative, exactly, but both computed eigenvalues are inside the circle."""
    W = [[4.3634989012792955, -6.055892532436935], [4.750269311949153, -6.363498899279295]]
    assert not rs.fixed_points(rs.Elman(W, activation="linear"), time_limit=1).attracting.any()


def test_a_strongly_amplifying_chain_attracts():
    W = np.diag([3.0] + [0.5] * 29) + 2 * np.eye(30, k=-1) * (np.arange(30) > 0)
    found = rs.fixed_points(rs.Elman(W, activation="tanh"), starts=np.zeros(30) + np.eye(30)[0])
    resting = np.abs(found.states[:, 1:]).max(axis=1) < 1e-9
    assert found.attracting[resting & (np.abs(found.states[:, 0]) > 0.5)].tolist() == [True, True]


def projection(units, rank):
    Q = np.linalg.qr(np.random.default_rng(0).standard_normal((units, rank)))[0]
    return Q @ Q.T


@pytest.mark.parametrize(
    ("net", "count"),
    [
        (rs.Elman([[1.0]], activation="relu"), 1),
        (rs.Elman([[0, -1.0], [-1, 0]], b=1, activation="relu", leak=0.2), 1),
        (rs.Elman(projection(20, 1), activation="hard_tanh"), 1),
        (rs.RateRNN(projection(20, 2), activation="linear", leak=0.1), 1),
        (rs.Elman(np.diag([1.0, 3.0]), activation="hard_tanh"), 3),
    ],
)
def test_a_continuum_is_one_unverified_entry(net, count):
    found = rs.fixed_points(net)
    assert found.kinds == ["continuum"] * count
    assert not (found.verified | found.attracting | found.complete).any()
    assert found.domains(50).shares.sum() == pytest.approx(1)


def test_stuck_gates_are_not_hundreds_of_points():
    found = rs.fixed_points(network("gru_before", units=24, scale=8.0), starts=200)
    assert "continuum" in found.kinds
    assert np.count_nonzero(~found.verified) < 20


def test_a_ghost_is_a_slow_point_and_not_a_fixed_one():
    found = rs.fixed_points(rs.Elman([[2.0]], b=[0.54]))  # the fold is at 0.5328
    assert (len(found), found.complete) == (1, True)
    np.testing.assert_allclose(
        found.slow_points, [[(np.arctanh(-(0.5**0.5)) - 0.54) / 2]], atol=1e-3
    )
    assert 1e-3 < found.slow_residuals[0] < 1e-2


def test_starts_from_data_and_the_seed():
    net, data = network("gru", units=6, scale=5.0), np.random.default_rng(0).normal(size=(30, 4, 2))
    first, again = (rs.fixed_points(net, data=data, starts=40, time_limit=0.1) for _ in range(2))
    assert (first.starts.shape, first.verified.all()) == ((40, 6), True)
    np.testing.assert_array_equal(first.states, again.states)


def test_a_very_slow_published_gru_has_its_rest_state(corpus):
    found = rs.fixed_points(rs.load(corpus / "models/tape_akai_gru64.pth"), starts=32)
    assert found.verified[found.attracting].any()


def test_shares_match_the_saddle_between_two_attractors():
    found = rs.fixed_points(rs.Elman([[3.0]], b=[0.8]))
    domains, saddle = found.domains(4000), found.states[1, 0]
    np.testing.assert_array_equal(domains.ends, np.where(domains.starts[:, 0] < saddle, 0, 2))
    np.testing.assert_allclose(domains.shares, [(1 + saddle) / 2, 0, (1 - saddle) / 2], atol=0.03)


def test_runs_too_slow_to_follow_end_where_those_of_a_faster_copy_do():
    slow, fast = (rs.fixed_points(rs.Elman(planted(2, 12), leak=leak)) for leak in (1e-6, 0.05))
    starts = np.random.default_rng(0).uniform(-1, 1, (100, 12))
    domains = slow.domains(starts)
    assert domains.forwarded > 90
    assert np.mean(domains.ends == fast.domains(starts).ends) > 0.9


@pytest.mark.parametrize(
    "net", [rs.Elman([[1.2, -1], [1, 1.2]]), rs.Elman([[2.0]], b=1, activation="relu")]
)
def test_runs_that_never_settle_belong_to_no_point(net):
    domains = rs.fixed_points(net).domains(20)
    assert (domains.moving, domains.shares.sum()) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": [1, 2, 3]}, "takes 2"),
        ({"starts": 0}, "from 1"),
        ({"starts": 10**9}, "from 1 to"),
        ({"starts": np.zeros((4, 5))}, "takes 3"),
        ({"starts": [[np.nan, 0, 0]]}, "NaN"),
        ({"starts": np.zeros((4, 3)), "data": np.zeros((5, 2))}, "not both"),
        ({"data": np.zeros((0, 2))}, "empty"),
        ({"time_limit": -1}, "positive"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(rs.InputError, match=message):
        rs.fixed_points(network("elman"), **arguments)
