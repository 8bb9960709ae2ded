"""The chapter's conditions, envelopes and nesting, against their definitions and mpmath."""

import math

import mpmath
import numpy as np
import pytest
import zoo

import rnnstab as rs
from rnnstab import chapter

GENERAL = ["elman", "leaky", "sparse", "rate", "lure", "narma", "williams_zipser"]
exactly = np.vectorize(mpmath.mpf, otypes=[object])
exact_tanh = np.vectorize(mpmath.tanh, otypes=[object])


@pytest.fixture(autouse=True)
def forty_digits():
    with mpmath.workdps(40):
        yield


@pytest.mark.parametrize(
    ("kind", "limit"), [(rs.Logistic, 4), (rs.CentredLogistic, 4), (rs.Tanh, 1)]
)
def test_perceptron_bound(kind, limit):
    test = chapter.narma_bound(rs.NARMA([0.1, -0.15], [9.0], 3.0, kind(2.0)))
    assert test.margin == pytest.approx(1 - 0.5 / limit)
    assert test.largest_slope == pytest.approx(limit / 0.25)
    assert not chapter.narma_bound(rs.NARMA([limit / 2, -limit / 2], activation=kind()))


def test_the_repaired_bound_counts_the_signals_fed_back():
    W = np.zeros((3, 2, 2))
    W[0], W[1:, :, 0] = [[0.1, -0.4], [0.2, 0.1]], 0.3
    net = rs.WilliamsZipser(W, activation=rs.Logistic([1.0, 2.0]))
    assert chapter.weight_bound(net).value == pytest.approx(0.4 * (2 + 3 - 1) * 2 / 4)


@pytest.mark.parametrize("kind", [*GENERAL, "pipelined"])
def test_each_condition_ends_at_its_largest_scale_and_implies_a_proof(kind):
    for index, condition in enumerate(chapter.conditions(zoo.network(kind, seed=1))):
        inside = zoo.network(kind, seed=1, scale=0.999 * condition.largest_scale)
        outside = zoo.network(kind, seed=1, scale=1.001 * condition.largest_scale)
        assert chapter.conditions(inside)[index].holds
        assert not chapter.conditions(outside)[index].holds
        assert rs.certify(inside, input_range=(-np.inf, np.inf)).status == "stable"


def test_certify_reaches_further_than_the_chapter():
    net = rs.WilliamsZipser([[[1.0, -2.0], [2.0, 1.0]]], activation=rs.Tanh(0.5))
    ours = chapter.certified_bound(net)
    assert ours.largest_scale > 1.3 * chapter.spectral_bound(net).largest_scale
    assert ours.largest_scale < 2 / math.sqrt(5)  # where the origin starts to repel
    assert ours.largest_slope == pytest.approx(ours.largest_scale / 2, rel=0.01)
    assert not ours.holds
    assert chapter.certified_bound(rs.NARMA([8.0])).largest_scale > 100


@pytest.mark.parametrize("kind", GENERAL)
def test_general_form_is_the_same_system(kind):
    net = zoo.network(kind)
    u = np.full(net.input_size, 0.3)
    form, states = chapter.general_form(net, u), net.run(np.tile(u, (20, 1)))
    states = states[5:, : form.state_size] - (net.b + net.U @ u if kind == "rate" else 0)
    np.testing.assert_allclose(form.run(14, states[0]), states[1:], atol=1e-13)


@pytest.mark.parametrize("seed", range(12))
def test_envelopes_hold_the_exact_run(seed):
    random, steps = np.random.default_rng(seed), 120
    delays, neurons = random.integers(1, 4, 2)
    # With positive weights and no bias, the envelope is as tight as it can be.
    W, b = random.uniform(-(seed % 2), 1, (delays, neurons, neurons)), random.normal(size=neurons)
    W *= 0.6 / chapter.spectral_bound(rs.WilliamsZipser(W, activation="tanh")).value
    net = rs.WilliamsZipser(W, b=b * (seed % 2), activation="tanh")
    starts = random.uniform(0, 10.0 ** -(seed % 3 * 5), (2, net.state_size))

    def run(x, count):
        for _ in range(count):
            x = np.append(exact_tanh(np.hstack(W) @ x + net.b), x[:-neurons])
            yield x

    first, second = (np.array(list(run(exactly(x), steps))) for x in starts)
    *_, limit = run(first[-1], 450)
    floor = 1e-35  # what forty digits can resolve
    assert (abs(first - limit) <= chapter.error_envelope(net, starts[0], steps) + floor).all()
    assert (abs(first - second) <= chapter.gap_envelope(net, *starts, steps) + floor).all()


def test_a_perceptrons_envelope_is_within_the_closed_form():
    net = rs.NARMA([0, 3], bias=-1.5)
    envelope = chapter.error_envelope(net, [1, 1], 20)[:, 0]
    assert (envelope <= 0.5 * chapter.envelope_rate(net) ** np.arange(1, 21) * (1 + 1e-10)).all()
    assert envelope[-1] > 0.020534  # the true error, which q^k H would miss
    taps = rs.NARMA([0.4], np.ones(300))
    assert chapter.envelope_rate(taps) == pytest.approx(0.1)


@pytest.mark.parametrize("x0", [0.0, 1e-9, -0.01, 1.0, 1e200])
def test_marginal_envelope_holds_the_exact_run(x0):
    x = mpmath.mpf(x0)
    for bound in chapter.marginal_tanh_envelope(x0, 200):
        x = mpmath.tanh(x)
        assert abs(x) <= bound


@pytest.mark.parametrize("seed", range(8))
def test_linear_system_against_its_definition(seed):
    random, order = np.random.default_rng(seed), 1 + seed % 4
    rows = random.uniform(-(seed % 2), 1, (7, order))
    system = chapter.TimeVaryingAR(0.9 * rows / np.abs(rows).sum(axis=1, keepdims=True))
    history = np.ones(order)
    y = list(exactly(history))
    for k in range(60):
        y.append(system.coefficients[k % 7] @ y[: -order - 1 : -1])
    np.testing.assert_allclose(system.run(history, 60), np.array(y[order:], float), atol=1e-14)
    assert (np.abs(y[order:]) <= system.envelope(history, 60)).all()
    assert system.global_test().margin == pytest.approx(0.1)
    assert system.asymptotic_test().holds


def test_long_linear_systems():
    system = chapter.TimeVaryingAR([2 * math.cos(0.01), -1])
    y = system.run(np.sin([0, -0.01]), 300_000)
    np.testing.assert_allclose(y, np.sin(0.01 * np.arange(1, 300_001)), atol=1e-7)
    swings = chapter.TimeVaryingAR(np.repeat([[1e9], [0.25e-9]], 500, axis=0))
    assert swings.asymptotic_rate() == pytest.approx(0.5)
    assert chapter.TimeVaryingAR([[5.0], [0.0]]).asymptotic_rate() == 0


@pytest.mark.parametrize("seed", range(8))
def test_layers_stay_in_their_intervals_and_within_their_constant(seed):
    random = np.random.default_rng(seed)
    shapes = [(3, 2), (4, 3), (2, 4)]
    layers = [rs.Dense(random.normal(size=s), random.normal(size=s[0]), "tanh") for s in shapes]
    corners = np.array([[-0.1, 0.2], [0.1, 0.5]])
    y = exactly(corners)
    for layer, (low, high) in zip(
        layers * 2, chapter.nested_intervals(layers, *corners, 2), strict=True
    ):
        y = exact_tanh(y @ layer.W.T + layer.b)
        assert ((low <= y) & (y <= high)).all()
    np.testing.assert_allclose(chapter.nest(layers, corners, 2), y.astype(float), atol=1e-14)
    constant = chapter.nested_lipschitz(layers, *corners, 2)
    product = math.prod(np.linalg.norm(layer.W, np.inf) for layer in layers) ** 2
    assert abs(y[0] - y[1]).max() / 0.3 <= constant <= product * (1 + 1e-12)


def test_stages_needed():
    assert [chapter.stages_needed("logistic", -10, 10, tol) for tol in (30, 0.02, 0.01)] == [
        0,
        4,
        5,
    ]
    assert chapter.stages_needed("logistic", -np.inf, np.inf, 0.02) == 4
    assert chapter.stages_needed(["logistic"] * 2, -10, 10, 0.02) == 2
    assert chapter.stages_needed(rs.Tanh(1.2), -1, 1, 0.1, max_depth=50) is None


@pytest.mark.parametrize(
    ("function", "low", "high", "holds"),
    [
        ("logistic", 0.6, 0.7, True),
        ("logistic", -np.inf, np.inf, True),
        ("logistic", 0.66, 1, False),
        ("tanh", -1, 1, False),
        (rs.Tanh(0.5), 0, 1, True),
        (rs.Tanh([0.5, 1.5]), -1, 1, False),
        (rs.Logistic(8), 0.5, 1, True),
        (rs.Logistic(8), 0, 1, False),
        (rs.Elman([[0.3, 0.2], [-0.5, 0.1]]), -1, 1, True),
        (lambda x: math.sqrt(2 * x + 3), 0, 6, True),
        (lambda x: math.sqrt(2 * x + 3), -1.4, 6, False),
        (math.sin, -1, 1, False),
    ],
)
def test_contraction_of_an_interval(function, low, high, holds):
    test = chapter.contracts(function, low, high)
    assert test.holds == holds
    assert test.proved == isinstance(function, str | rs.Activation | rs.Network)


def test_random_maps_merge_runs_without_a_limit():
    maps = [lambda x: x / 4 + 1, lambda x: 2 * x]
    first, second = (chapter.iterate_random(maps, x0, 400, seed=3) for x0 in (0, 100))
    assert first[-1] == pytest.approx(second[-1], abs=1e-12)
    assert np.ptp(first[-50:]) > 1
    assert not chapter.contraction_on_average([0.25, 2], [0.2, 0.8])
    assert chapter.contraction_on_average([0, 9]).value == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rs.Logistic(0), "slope must be positive"),
        (lambda: rs.Tanh([1, -1]), "slope must be positive"),
        (lambda: rs.NARMA([]), "feedback is empty"),
        (lambda: chapter.bistable_biases(-1), "slope must be positive"),
        (lambda: chapter.conditions("net.npz"), "Expected a network"),
        (lambda: chapter.conditions(zoo.network("gru")), "use rnnstab.certify"),
        (lambda: chapter.row_sum_bound(zoo.network("leaky")), "general_bound"),
        (lambda: chapter.narma_bound(zoo.network("elman")), "NARMA"),
        (lambda: chapter.jacobian_bound(zoo.network("pipelined")), "norm=inf"),
        (lambda: chapter.error_envelope(rs.NARMA([8]), 0, 5), "no envelope"),
        (lambda: chapter.envelope_rate(zoo.network("lstm")), "no global bound"),
        (lambda: chapter.asymptotic_rate(rs.NARMA([6], bias=-3)), "3 equilibria"),
        (lambda: chapter.TimeVaryingAR([]), "one or more rows"),
        (lambda: chapter.TimeVaryingAR([2]).envelope(1, 5), "at most 1"),
        (lambda: chapter.contracts("tanh", 1, 0), "empty"),
        (lambda: chapter.contracts(lambda x: math.nan, 0, 1), "NaN"),
        (lambda: chapter.nest([rs.Dense(np.ones((2, 1)))] * 2, 1), "Stage 2 takes 1"),
        (lambda: chapter.nest("tanh", 1, 10**9), "past the limit"),
        (lambda: chapter.contraction_on_average([1, 2], [0.5, 0.6]), "sum to 1"),
        (lambda: chapter.iterate_random([lambda x: [x, x]], 1, 3), "changed the shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(rs.InputError, match=message):
        call()


def test_nested_intervals_hold_the_dip_of_an_activation_that_is_not_monotone():
    x = np.linspace(-5, 0.1, 2001)
    ((low, high),) = chapter.nested_intervals("silu", x[0], x[-1])
    values = x / (1 + np.exp(-x))
    assert values.min() - 1e-3 < low <= values.min() < values.max() <= high
    assert chapter.nested_lipschitz("silu", -3, -2) >= 0.0998
