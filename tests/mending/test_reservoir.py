import numpy as np
import pytest
import scipy.sparse
import zoo
from mending_peers import random_elman

import rnnstab as rs


@pytest.mark.parametrize("leak", [1.0, 0.3])
def test_a_symmetric_reservoir_reaches_its_true_limit(leak):
    half = np.random.default_rng(0).standard_normal((10, 10))
    found = rs.largest_scale(rs.Elman(half @ half.T, np.ones((10, 1))), leak=leak)
    assert 0.985 < found.spectral_radius <= 1
    assert found.scale < found.unproved <= 1.01 * found.scale
    assert found.network.leak == leak
    assert rs.verify(found.network, found.verdict.proof).status == "stable"


@pytest.mark.parametrize("store", [np.array, scipy.sparse.csr_array])
def test_goes_well_past_the_singular_value_bound(store):
    net = random_elman(30, 1.0, seed=0)
    found = rs.largest_scale(net.replace(W=store(net.W)))
    assert found.scale > 1.3 / np.linalg.norm(net.W, 2)
    np.testing.assert_allclose(
        scipy.sparse.csr_array(found.network.W).toarray(), found.scale * net.W
    )
    assert rs.certify(found.network).status == "stable"


def test_inputs_away_from_zero_allow_more_and_a_rate_less():
    net = random_elman(10, 1.0, seed=0)
    plain = rs.largest_scale(net).scale
    assert rs.largest_scale(net, input_range=(5, 6)).scale > 1.2 * plain
    faster = rs.largest_scale(net, rate=0.5)
    assert faster.verdict.rate <= 0.5
    assert faster.scale == pytest.approx(0.5 * plain, rel=0.05)


@pytest.mark.parametrize("kind", ["elman", "leaky", "sparse", "relu", "rate"])
def test_runs_have_met_by_the_washout(kind):
    found, rng = rs.largest_scale(zoo.network(kind, units=8), rate=0.95), np.random.default_rng(0)
    steps = found.washout(1e-6)
    assert found.washout(1e-3) < steps < 800
    for inputs in (np.zeros((steps, 1, 2)), rng.uniform(-1, 1, (steps, 1, 2))):
        ends = found.network.run(inputs, rng.choice([-1, 1], (50, 8)))[-1]
        assert np.ptp(ends, axis=0).max() <= 1e-6


def test_the_washout_of_a_linear_unit_is_nearly_exact():
    found = rs.largest_scale(rs.Elman([[1.0]], activation="linear"), rate=0.9)
    exact = np.log(1e-6 / 2) / np.log(found.scale)
    assert exact <= found.washout() <= 1.02 * exact + 2


@pytest.mark.parametrize(
    ("net", "settings", "cause"),
    [
        (zoo.network("gru"), {}, "stabilize"),
        (rs.Elman([[0.0]]), {}, "all zeros"),
        (rs.Elman([[1.0]]), {"leak": 0}, "leak"),
        (rs.Elman([[1.0]]), {"leak": 0.1, "rate": 0.9}, "out of reach"),
        (rs.Elman([[1.0]]), {"tol": 0}, "tol"),
        (np.eye(2), {}, "ndarray"),
    ],
)
def test_bad_requests_name_their_cause(net, settings, cause):
    with pytest.raises(rs.InputError, match=cause):
        rs.largest_scale(net, **settings)
