import numpy as np
import pytest
import zoo
from mending_peers import clipped, convex_projection, random_elman

import rnnstab as rs
from rnnstab.mending import weights


def assert_proved(mended, rate):
    claim = rs.verify(mended.network, mended.verdict.proof)
    assert claim.status == "stable"
    assert claim.rate <= rate


def first_to_change(kind, scale, rate):
    for seed in range(1, 20):
        net = zoo.network(kind, seed, scale=scale)
        if (mended := rs.stabilize(net, rate=rate)).changed:
            return net, mended
    pytest.fail("no network needed mending")


@pytest.mark.parametrize("radius", [0.9, 1.2])
@pytest.mark.parametrize("units", [16, 32, 64])
def test_costs_much_less_than_clipping(units, radius):
    ratios = []
    for seed in (0, 1, units):
        net = random_elman(units, radius, seed)
        mended = rs.stabilize(net)
        assert_proved(mended, 0.99)
        assert mended.weight_change == pytest.approx(np.linalg.norm(mended.network.W - net.W))
        ratios.append(mended.weight_change / np.linalg.norm(clipped(net.W, 0.99) - net.W))
    # At radius 1.2, the nearest matrix that passes the test is just past 0.6 for a few draws.
    assert np.mean(ratios) <= 0.6


def test_is_as_near_as_the_convex_projection():
    net = random_elman(12, 1.3, seed=0)
    theirs = np.linalg.norm(convex_projection(net.W, 0.99) - net.W)
    assert rs.stabilize(net).weight_change <= theirs


def test_one_unit_lands_just_under_the_rate():
    assert 0.899 > rs.stabilize(rs.Elman([[2.0]]), rate=0.9).network.W[0, 0] > 0.89


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_every_kind_is_mended_and_then_left_alone(kind):
    net, mended = first_to_change(kind, 8.0, rate=0.95)
    assert_proved(mended, 0.95)
    assert [type(layer) for layer in mended.network.layers] == list(map(type, net.layers))
    assert mended.relative_weight_change < 1

    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (600, 1, net.input_size))
    ends = mended.network.run(inputs, rng.uniform(0, 1, (8, net.state_size)))[-1]
    assert np.ptp(ends, axis=0).max() < 1e-8

    again = rs.stabilize(mended.network, rate=0.95)
    assert again.network is mended.network
    assert (again.weight_change, again.output_change) == (0, 0)


@pytest.mark.parametrize("kind", ["elman", "rate", "narma", "gru", "lstm", "stack", "wired"])
def test_data_brings_the_outputs_nearer(kind):
    net, plain = first_to_change(kind, 3.0, rate=0.9)
    rng = np.random.default_rng(0)
    data, held_out = rng.uniform(-1, 1, (2, 400, net.input_size))

    def error(other, u):
        gap = other.output(other.run(u), u) - net.output(net.run(u), u)
        return np.sqrt(np.mean(gap**2))

    fitted = rs.stabilize(net, rate=0.9, data=data, steps=80)
    assert_proved(fitted, 0.9)
    assert fitted.output_change == pytest.approx(error(fitted.network, data))
    assert error(fitted.network, held_out) < error(plain.network, held_out)


def test_a_memory_is_reported_as_ruined():
    latch, pulses = rs.Elman([[3.0]], [[4.0]]), np.zeros(400)
    pulses[::40] = [1, -1] * 5
    assert "needs its several attractors" in str(rs.stabilize(latch, data=pulses, steps=20))
    assert "comes to rest in 2 different states" in str(rs.stabilize(latch))


def test_a_network_with_one_attractor_gets_no_such_warning():
    mended = rs.stabilize(rs.Elman([[0.95]], [[1.0]]), rate=0.9)
    assert mended.changed
    assert mended.warnings == ()


def test_data_outside_the_range_is_pointed_out():
    mended = rs.stabilize(rs.Elman([[0.5]], [[1.0]]), data=[0.0, 3.0])
    assert "leaves the input range" in mended.warnings[0]


def test_a_narrow_range_can_spare_the_weights():
    net = rs.Elman([[1.5]], [[1.0]])
    assert not rs.stabilize(net, input_range=(2, 3)).changed
    assert rs.stabilize(net, input_range=(-np.inf, np.inf)).changed


def test_sparse_matrices_keep_their_pattern():
    net = zoo.network("sparse", units=12, scale=3.0)
    mended = rs.stabilize(net).network
    np.testing.assert_array_equal(mended.W.toarray() != 0, net.W.toarray() != 0)


@pytest.mark.parametrize("size", [1e3, 1e8])
@pytest.mark.parametrize("kind", ["elman", "gru"])
def test_huge_weights_are_mended(kind, size):
    mended = rs.stabilize(zoo.network(kind, scale=size), time_limit=1)
    assert_proved(mended, 0.99)
    assert weights.flatten(mended.network).any()


@pytest.mark.parametrize("rate", [0, 1, -0.5, 1.5, np.nan, np.inf, "fast", None, [0.5, 0.6]])
def test_a_rate_outside_the_unit_interval_is_refused(rate):
    with pytest.raises(rs.InputError, match="rate"):
        rs.stabilize(rs.Elman([[2.0]]), rate=rate)


@pytest.mark.parametrize(
    ("net", "settings", "cause"),
    [
        (rs.Elman([[2.0]], leak=0.005), {"rate": 0.99}, "leak of 0.005"),
        (zoo.network("gru"), {"input_range": (-np.inf, np.inf)}, "finite input range"),
        (zoo.network("gru"), {"data": np.zeros((9, 3))}, "3 channels, but the network takes 2"),
        (zoo.network("gru"), {"data": np.zeros((1, 2))}, "two steps"),
        (zoo.network("gru"), {"data": np.full((9, 2), np.nan)}, "The data"),
        (zoo.network("gru"), {"steps": -1}, "steps"),
        ("model.pt", {}, "load"),
    ],
)
def test_bad_requests_name_their_cause(net, settings, cause):
    with pytest.raises(rs.InputError, match=cause):
        rs.stabilize(net, **settings)


def test_data_may_leave_out_a_knob_that_is_held():
    net, box = rs.Elman([[2.0]], [[1.0, 0.2]]), rs.Box(low=[-1, 0.5], high=[1, 0.5])
    audio = np.sin(np.arange(50))
    short, whole = (
        rs.stabilize(net, input_range=box, data=data, steps=5)
        for data in (audio, np.column_stack([audio, np.full(50, 0.5)]))
    )
    assert short.network.fingerprint == whole.network.fingerprint
    assert "held at 0.5" in short.notes[0]


def test_a_stored_start_at_rest_stays_at_rest():
    net = rs.Elman([[2.0]], [[1.0]], [0.3])
    mended = rs.stabilize(net.replace(reset_state=net.run(np.zeros(100))[-1]))
    assert_proved(mended, 0.99)
    start = mended.network.reset_state
    assert mended.network.step(start) == pytest.approx(start, abs=1e-8)
    assert not rs.stabilize(net).network.reset_state.any()


def test_the_default_range_is_the_network_s_own():
    net = rs.Elman([[1.5]], [[1.0]], input_range=(2, 3))
    assert not rs.stabilize(net).changed
    assert rs.largest_scale(net, tol=0.2, time_limit=0.1).verdict.box == net.input_range
