"""The sensitivity recursion and the three update rules, against references and plain NumPy."""

import numpy as np
import padasip
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from predict import generated

import rnnstab as rs
from rnnstab.predict import NARMAPredictor, PRNNPredictor, RNNPredictor, linear_rls, persistence

BARE = {"scaling": False, "blend": False, "rate": None, "taps": 3}
FROZEN = BARE | {"method": "gradient", "learning_rate": 0}
STRUCTURES = [
    (RNNPredictor, {"neurons": 1}),
    (RNNPredictor, {"neurons": 5}),
    (NARMAPredictor, {"order": 6}),
    (PRNNPredictor, {"neurons": 3, "modules": 4, "stage": None}),
]
every_structure = pytest.mark.parametrize(("kind", "sizes"), STRUCTURES)
SERIES = 0.3 * generated.noise(25)


def random_weights(predictor, inputs=None):
    shape = predictor.partial_fit(SERIES, inputs=inputs).weights_.shape
    return 0.4 * np.random.default_rng(1).normal(size=shape)


@every_structure
@pytest.mark.parametrize("activation", ["tanh", "logistic"])
@pytest.mark.parametrize("inputs", [None, generated.noise(50, 2).reshape(25, 2)])
def test_gradients_match_finite_differences(kind, sizes, activation, inputs):
    settings = FROZEN | sizes | {"activation": activation}
    weights = random_weights(kind(**settings), inputs)

    def cost(weights):
        predictor = kind(**settings, initial_weights=weights).partial_fit(SERIES, inputs=inputs)
        errors = predictor._state.memory.errors
        return 0.9 ** np.arange(len(errors)) @ errors**2

    nudges = 1e-6 * np.eye(weights.size).reshape(-1, *weights.shape)
    expected = [(cost(weights + nudge) - cost(weights - nudge)) / 2e-6 for nudge in nudges]
    predictor = kind(**settings, initial_weights=weights).partial_fit(SERIES, inputs=inputs)
    assert_allclose(predictor.gradient_.ravel(), expected, atol=1e-8)


def test_predictions_and_gradient_match_torch():
    weights = random_weights(RNNPredictor(**FROZEN, neurons=6))
    predictor = RNNPredictor(**FROZEN, neurons=6, initial_weights=weights)
    predictions = predictor.filter(SERIES)
    W, state = torch.tensor(weights, requires_grad=True), torch.zeros(6).double()
    windows = sliding_window_view(np.r_[0, 0, 0, SERIES[:-1]], 3)[:, ::-1]
    for window, predicted in zip(windows, predictions, strict=True):
        known = torch.tensor([*window, 1.0])
        state = torch.tanh(W[:-1] @ torch.cat([known, state]))
        output = W[-1] @ torch.cat([known, state])
        assert output.item() == pytest.approx(predicted, abs=1e-14)
    ((SERIES[-1] - output) ** 2).backward()
    assert_allclose(predictor.gradient_, W.grad, atol=1e-13)


@every_structure
def test_a_plain_step_is_the_gradient_times_the_rate(kind, sizes):
    predictor = kind(**BARE, **sizes, method="gradient", learning_rate=0.01).partial_fit(SERIES)
    before = predictor.weights_
    predictor.filter([0.7])
    assert_allclose(predictor.weights_, before - 0.01 * predictor.gradient_, atol=1e-15)
    assert np.abs(predictor.gradient_).max() > 0.01


def test_a_normalised_step_divides_by_the_slopes():
    predictor = RNNPredictor(**BARE, method="normalised", learning_rate=0.5).partial_fit(SERIES)
    before = predictor.weights_
    error = 0.7 - predictor.filter([0.7])[0]
    slopes = predictor.gradient_ / (-2 * error)
    step = 0.5 * error * slopes / (1 + np.sum(slopes**2))
    assert_allclose(predictor.weights_, before + step, atol=1e-15)


@pytest.mark.parametrize("neurons", [1, 4, 7])
def test_kalman_steps_match_the_dense_formulas(neurons):
    predictor = RNNPredictor(**BARE, neurons=neurons, drift=0).partial_fit([np.nan])
    memory = predictor._state.memory
    memory.status["age"] = np.inf  # no early drift
    P = np.diag(memory.prior)
    for sample in SERIES:
        weights, noise = memory.weights.flatten(), memory.status["noise"][0]
        error, h = sample - predictor.filter([sample])[0], memory.slopes[0]
        variance = max(2.5 * h @ P @ h + noise, error**2 / 16)
        assert_allclose(memory.weights.ravel(), weights + P @ h * error / variance, atol=1e-12)
        P = P - np.outer(P @ h, P @ h) / variance


def test_the_baselines_match_padasip_and_a_shift():
    x = generated.resonance(1500)
    x /= np.abs(x).max()
    windows = sliding_window_view(np.r_[np.zeros(10), x[:-1]], 10)[:, ::-1]
    expected = padasip.filters.FilterRLS(10, mu=0.999, eps=1e-6, w="zeros").run(x, windows)[0]
    assert_allclose(linear_rls(x), expected, atol=1e-7)
    assert persistence([np.nan, 3, np.nan, 5, 6]).tolist() == [0, 0, 3, 3, 5]


def feedback_gain(predictor):
    """At most 1 when the feedback is inside the bound that the documentation gives."""
    slope = 0.25 if predictor.activation == "logistic" else 1.0
    F = slope * predictor.weights_[:, predictor.taps + 1 :]
    if isinstance(predictor, RNNPredictor):
        return np.linalg.norm(F[:-1], 2) / predictor.rate
    delays = np.arange(1, F.shape[1] + 1) if isinstance(predictor, NARMAPredictor) else 1
    return (np.abs(F) / predictor.rate**delays).sum(axis=1).max()


@every_structure
@pytest.mark.parametrize("activation", ["tanh", "logistic"])
@pytest.mark.parametrize(("method", "step"), [("kalman", 0), ("gradient", 9), ("normalised", 1.9)])
def test_the_bound_holds_after_every_update(kind, sizes, activation, method, step):
    settings = {"activation": activation, "method": method, "learning_rate": step, "drift": 0.01}
    predictor = kind(**sizes, **settings, taps=1, rate=0.1)
    series = np.sign(generated.tones(500)) + generated.moving_average(500)
    gains = [feedback_gain(predictor.partial_fit([sample])) for sample in series]
    assert 0.8 < max(gains) <= 1 + 1e-12
    assert rs.certify(predictor.network_, input_range=(-np.inf, np.inf)).status == "stable"


@every_structure
@pytest.mark.parametrize("inputs", [None, generated.noise(400, 3)])
def test_a_fitted_network_is_inside_the_bound_and_certifies(kind, sizes, inputs):
    predictor = kind(**sizes, taps=2, iterations=15).fit(generated.tones(400), inputs=inputs)
    assert inputs is not None or feedback_gain(predictor) <= 1
    assert rs.certify(predictor.network_, input_range=(-np.inf, np.inf)).status == "stable"


@every_structure
def test_a_rate_of_zero_holds_the_feedback_at_zero(kind, sizes):
    x = generated.tones(300)
    predictor = kind(**sizes, taps=2, rate=0, iterations=5).fit(x).partial_fit(x)
    assert not predictor.weights_[: sizes.get("neurons", 1), 3:].any()


@every_structure
@pytest.mark.parametrize("with_inputs", [False, True])
def test_the_network_reproduces_the_predictions_in_the_series_units(kind, sizes, with_inputs):
    x, u = 50 + 7 * generated.tones(500), 3 + generated.noise(500, 1)
    head, tail = (u[:200], u[200:]) if with_inputs else (None, None)
    settings = {"taps": 2, "rate": 0.7, "iterations": 5, "blend": kind is RNNPredictor}
    predictor = kind(**sizes, **settings).fit(x[:200], inputs=head)
    net = predictor.network_
    if kind is RNNPredictor or with_inputs:
        drive = np.column_stack([x[199:-1], x[198:-2], u[199:-1], u[198:-2]])[:, : net.input_size]
    else:
        drive = (x[200:] if kind is PRNNPredictor else x[199:-1])[:, None]
    outputs = net.output(net.run(drive), drive)[:, 0]
    assert_allclose(outputs[100:], predictor.filter(x[200:], inputs=tail, learn=False)[100:])
