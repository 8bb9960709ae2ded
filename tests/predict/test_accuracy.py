"""How well the default settings predict."""

import numpy as np
import pytest
from predict import generated

import rnnstab as rs
from rnnstab.formats.signals import read_signal
from rnnstab.predict import NARMAPredictor, PRNNPredictor, RNNPredictor, linear_rls, prediction_gain


def lead_over_rls(predictor, x, split):
    """In dB, on the samples from `split` on, for a predictor that has seen the others."""
    return predictor.score(x[split:]) - prediction_gain(x[split:], linear_rls(x)[split:])


def test_the_laser_reaches_27_1_db_certified(corpus):
    x = np.load(corpus / "series" / "santafe_laser.npy")
    predictor = RNNPredictor().fit(x[:5000])
    errors = x[5000:, 0] - predictor.filter(x[5000:])
    assert 10 * np.log10(x[5000:].var() / errors.var()) >= 27.1
    assert rs.certify(predictor.network_).status == "stable"


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("sunspots_yearly.csv", None),
        ("co2_mauna_loa_weekly.csv", None),
        ("cascaded_tanks.csv", "yEst"),
        ("cascaded_tanks.csv", "yVal"),
        ("speech_jfk_16k.wav", None),
    ],
)
def test_real_series_are_predicted_no_worse_than_by_rls(corpus, name, column):
    x = read_signal(corpus / "series" / name, columns=column).values[:20_000, 0]
    split = min(len(x) // 2, 2000)
    assert lead_over_rls(RNNPredictor().fit(x[:split]), x, split) > 0
    assert lead_over_rls(RNNPredictor().partial_fit(x[:split]), x, split) > 0


@pytest.mark.parametrize("make", generated.KINDS)
def test_online_learning_is_never_far_behind_rls(make):
    x = make(3000, seed=5)
    assert lead_over_rls(RNNPredictor().partial_fit(x[:1500]), x, 1500) > -0.5


@pytest.mark.parametrize(
    ("predictor", "make", "lead"),
    [
        (RNNPredictor(), generated.henon, 20),
        (RNNPredictor(), generated.switching, 4),
        (RNNPredictor(method="normalised", blend=False), generated.henon, 3),
        (RNNPredictor(method="gradient", blend=False, taps=3), generated.henon, 3),
        (PRNNPredictor(), generated.henon, 5),
    ],
)
def test_each_kind_and_method_learns(predictor, make, lead):
    x = make(8000, seed=5)
    assert lead_over_rls(predictor.partial_fit(x[:6000]), x, 6000) > lead


def test_feedback_earns_3_db_where_memory_outlasts_the_taps():
    x = generated.echo(3000, seed=5)
    fed_back, without = (RNNPredictor(rate=r).fit(x[:2000]).score(x[2000:]) for r in (0.99, 0))
    assert fed_back > without + 3


def test_a_perceptrons_feedback_undoes_a_moving_average():
    x = generated.moving_average(4000)
    fed_back, without = (NARMAPredictor(taps=1, rate=r).fit(x[:2000]) for r in (0.99, 0))
    assert fed_back.score(x[2000:]) > 2.5 > without.score(x[2000:]) + 1  # the limit is 2.88 dB


def test_going_on_learning_does_not_spoil_a_close_fit():
    x = generated.mackey_glass(3000)
    predictor = RNNPredictor().fit(x[:1500])
    learning = predictor.score(x[1500:])
    assert learning > prediction_gain(x[1500:], predictor.filter(x[1500:], learn=False)) - 1


def test_it_learns_anew_when_the_series_changes_its_law():
    before, after = generated.mackey_glass(1000), 0.9 + 0.3 * generated.henon(4000)
    predictor = RNNPredictor(iterations=15).fit(before).partial_fit(after[:3000])
    assert lead_over_rls(predictor, after, 3000) > 15


@pytest.mark.parametrize("delay", [0, 1])
def test_outside_inputs_explain_what_the_past_cannot(delay):
    u = 20 + generated.noise(1200)
    x = np.tanh(np.roll(u, delay) - 20) + 0.01 * generated.noise(1200, 1)
    predictor = RNNPredictor(taps=2, neurons=4, input_delay=delay).fit(x[:800], inputs=u[:800])
    assert predictor.score(x[800:], inputs=u[800:]) > 30
    assert prediction_gain(x[800:], predictor.forecast(400, inputs=u[800:])) > 30


@pytest.mark.parametrize("series", [np.sin(np.arange(400) / 5), np.arange(400.0) / 100])
def test_a_forecast_continues_a_sine_and_a_ramp(series):
    forecast = RNNPredictor(iterations=10).fit(series[:350]).forecast(50)
    assert np.abs(forecast - series[350:]).max() < 0.02


@pytest.mark.parametrize(("scale", "level"), [(1e-90, 0), (1e90, 0), (1, 1e9)])
def test_units_do_not_matter(scale, level):
    x = generated.henon(1500)
    gains = [
        RNNPredictor(neurons=5, taps=3).partial_fit(y[:1000]).score(y[1000:])
        for y in (x, level + scale * x)
    ]
    assert gains[1] == pytest.approx(gains[0], abs=0.1)
