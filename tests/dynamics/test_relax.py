import tracemalloc

import mpmath
import numpy as np
import pytest
import torch
from equilibria import planted
from zoo import KINDS, network

import rnnstab as rs


def plain(net, u, x, steps):
    for _ in range(steps):
        x = net.step(x, u)
    return x


def orthogonal(units, gain):
    return gain * np.linalg.qr(np.random.default_rng(0).standard_normal((units, units)))[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("units", "rows"), [(3, 1), (3, 9), (32, 130)])
def test_every_kind_ends_where_plain_iteration_does(kind, units, rows):
    net = network(kind, units=units, scale=0.4)
    u = np.random.default_rng(0).uniform(-1, 1, (rows, net.input_size))
    result = rs.relax(net, u)
    assert result.converged.all()
    moved = np.abs(net.step(result.states, u) - result.states).max(axis=1)
    np.testing.assert_allclose(result.residuals, moved, atol=1e-13)
    assert result.residuals.max() <= 1e-10
    np.testing.assert_allclose(
        result.states, plain(net, u, net.reset_state, result.steps.max() + 300), atol=1e-7
    )


def test_against_torch():
    torch.manual_seed(0)
    module, u = torch.nn.LSTM(3, 24).double(), torch.randn(100, 3, dtype=torch.float64)
    with torch.no_grad():
        ends = torch.cat(module(u.expand(200, -1, -1))[1], dim=-1)[0]
    np.testing.assert_allclose(rs.relax(rs.load(module), u).states, ends, atol=1e-8)


@pytest.mark.parametrize("cls", [rs.Elman, rs.RateRNN])
@pytest.mark.parametrize("leak", [1.0, np.linspace(0.2, 0.9, 48)], ids=["whole", "leaky"])
@pytest.mark.parametrize("scale", [1, 0.1, 0.001])
def test_shortcuts_save_steps_and_bounds_hold(cls, leak, scale):
    rng = np.random.default_rng(1)
    net = cls(orthogonal(48, 0.95), np.eye(48), scale * rng.standard_normal(48), leak=leak)
    u = scale * rng.standard_normal((200, 48))
    result = rs.relax(net, u, x0=scale * rng.standard_normal(48))
    errors = np.abs(result.states - plain(net, u, np.zeros(48), 1400)).max(axis=1)
    assert result.converged.all()
    assert result.steps.mean() < 60
    assert (errors <= result.error_bounds).all()
    assert result.error_bounds.max() < 1e-5


def test_a_slow_gated_batch_leaps():
    net = network("gru", units=32, scale=0.3)
    net = net.replace(b=net.b * 0.2 + np.repeat([0, 4.0, 0], 32))
    u = 0.1 * np.random.default_rng(0).standard_normal((256, 2))
    result = rs.relax(net, u)
    np.testing.assert_allclose(result.states, plain(net, u, np.zeros(32), 2000), atol=1e-7)
    assert result.steps.mean() < 600  # plain iteration takes over 1,200


@pytest.mark.parametrize("cls", [rs.Elman, rs.RateRNN])
@pytest.mark.parametrize("units", [2, 48])
@pytest.mark.parametrize("gain", [0.45, 1.0])
@pytest.mark.parametrize("size", [1.0, 1e-3, 1e-7])
def test_a_bistable_network_ends_where_plain_iteration_does(cls, units, gain, size):
    rng = np.random.default_rng(2)
    net = cls(gain * planted(2, units), rng.standard_normal(units), leak=0.7)
    u, x0 = 0.1 * size * rng.standard_normal((150, 1)), size * rng.standard_normal((150, units))
    result, ends = rs.relax(net, u, x0=x0), plain(net, u, x0, 1500)
    assert len(np.unique(np.sign(ends[:, :2]), axis=0)) > 1
    np.testing.assert_allclose(result.states, ends, atol=1e-6)
    np.testing.assert_allclose(rs.relax(net, u[0], x0=x0[0]).states[0], ends[0], atol=1e-6)


def test_a_row_with_no_certificate_is_bounded_by_itself():
    result = rs.relax(rs.Elman([[2.0]], [1.0]), [0.1, 5.0], x0=-1)
    assert result.converged.all()
    assert result.error_bounds[0] < 1e-9  # bistable
    assert result.error_bounds[1] < 1e-9


def test_no_bound_where_the_equilibrium_is_not_isolated_or_not_reached():
    assert np.isinf(rs.relax(rs.Elman([[1.0]], activation="linear"), x0=0.5).error_bounds).all()
    moving = rs.relax(rs.Elman([[2.0]], [1.0]), [0.0], x0=1e-6, max_steps=3)
    assert (moving.outcomes[0], moving.error_bounds[0]) == ("unfinished", np.inf)


def test_a_rest_state_on_a_kink_is_bounded():
    net = rs.Elman(orthogonal(6, 0.9), activation="relu")
    result = rs.relax(net, x0=np.ones(6))
    assert np.abs(result.states).max() <= result.error_bounds[0] < 1e-7


@pytest.mark.parametrize("tol", [1e-3, 1e-10, 1e-14])
@pytest.mark.parametrize("case", ["bistable", "far from normal", "slow", "near a fold"])
def test_bounds_are_near_the_true_error(case, tol):
    W, leak = {
        "bistable": (2 * np.eye(3) + orthogonal(3, 0.3), 1.0),
        "far from normal": (0.9 * np.eye(3) + np.diag([20.0, 20.0], 1), 1.0),
        "slow": (orthogonal(3, 0.8), 0.01),
        "near a fold": (np.diag([1.02, 0.5, -0.9]), 1.0),
    }[case]
    u = 1e-3 * np.random.default_rng(0).standard_normal((4, 3))
    result = rs.relax(rs.Elman(W, np.eye(3), leak=leak), u, x0=0.5, tol=tol)
    limits = rs.relax(result.network, u, x0=result.states, tol=1e-14).states
    assert result.converged.all()
    for x, drive, limit, bound in zip(result.states, u, limits, result.error_bounds, strict=True):

        def gap(*y, drive=drive):
            v = mpmath.matrix(W) * mpmath.matrix(y) + mpmath.matrix(drive)
            return list(v.apply(mpmath.tanh) - mpmath.matrix(y))

        with mpmath.workdps(50):
            error = mpmath.norm(mpmath.findroot(gap, list(limit)) - mpmath.matrix(x), mpmath.inf)
            assert error <= bound <= 1000 * max(error, tol)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_tight_bounds_far_outside_the_certificates(kind):
    net = network(kind, units=4, scale=1.5)
    u = np.random.default_rng(0).standard_normal((6, net.input_size))
    u = u[rs.relax(net, u, max_steps=500).converged]
    result = rs.relax(net, u)
    radii = np.abs(np.linalg.eigvals(net.jacobian(result.states, u))).max(axis=1)
    rows = radii < 1
    errors = np.abs(result.states - plain(net, u, result.states, 300))[rows].max(axis=1)
    assert (errors <= result.error_bounds[rows] + 1e-14).all()
    assert (result.error_bounds[rows] <= 1000 * np.maximum(errors, 1e-10)).all()


@pytest.mark.parametrize("units", [2, 64])
def test_a_bad_row_spoils_no_other(units):
    net = rs.Elman(orthogonal(units, 0.9), np.eye(units))
    u = np.random.default_rng(0).standard_normal((128, units))
    clean = rs.relax(net, u)
    u[0, 0], u[5, 1], u[10] = np.nan, np.inf, 1e300
    result = rs.relax(net, u)
    assert result.outcomes[[0, 5, 10]].tolist() == ["invalid", "invalid", "converged"]
    good = np.setdiff1d(np.arange(128), [0, 5, 10])
    np.testing.assert_allclose(result.states[good], clean.states[good], atol=1e-8)
    assert result.error_bounds[good].max() < 1e-6
    assert np.isinf(result.error_bounds[[0, 5]]).all()


@pytest.mark.parametrize("units", [1, 64])
def test_rows_say_why_they_did_not_converge(units):
    eye, u = np.eye(units), np.repeat([[0.1], [9.0]], 64, axis=0)
    assert set(rs.relax(rs.Elman(-2 * eye, eye[0] + 1), u).outcomes) == {"cycle", "converged"}
    growing = rs.relax(rs.Elman(2 * eye, np.ones(units), -1, "relu"), u)
    assert growing.outcomes[[0, -1]].tolist() == ["converged", "diverged"]
    slow = rs.relax(rs.Elman(1.001 * eye, np.full(units, 1e-6)), u, max_steps=20)
    assert (set(slow.outcomes), set(slow.steps)) == ({"unfinished"}, {20})


def test_a_given_certificate_bounds_the_error():
    net = rs.Elman([[0, 100.0], [0, 0]], U=[0, 1.0], activation="linear")
    result = rs.relax(net, [1e-3], tol=1e-2, certificate=rs.certify(net).proof)
    assert np.abs(result.states - [0.1, 1e-3]).max() <= result.error_bounds[0] < np.inf


def test_a_very_slow_contraction_converges():
    result = rs.relax(rs.Elman([[0.5]], [1.0], leak=1e-5), [0.3, -2], tol=1e-15)
    x = result.states[:, 0]
    np.testing.assert_allclose(np.tanh(0.5 * x + [0.3, -2]), x, atol=1e-9)


def test_memory_grows_no_faster_than_the_rows():
    net, peaks = network("elman", units=32, scale=0.5), []
    for rows in (1000, 10_000):
        u = np.random.default_rng(0).standard_normal((rows, 2))
        tracemalloc.start()
        rs.relax(net, u)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] <= 10 * peaks[0]


def test_the_callers_arrays_are_left_alone_and_no_rows_is_fine():
    net, x0 = network("elman", scale=0.5), np.ones((4, 3))
    rs.relax(net, np.zeros((4, 2)), x0=x0)
    assert (x0 == 1).all()
    assert rs.relax(net, np.zeros((0, 2))).error_bounds.shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": np.zeros((4, 3))}, "shape"),
        ({"inputs": np.zeros((4, 2)), "x0": np.zeros((5, 3))}, "4 rows"),
        ({"inputs": "a"}, "real numbers"),
        ({"tol": 0}, "positive"),
        ({"max_steps": 1.5}, "whole"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(rs.InputError, match=message):
        rs.relax(network("elman"), **arguments)
