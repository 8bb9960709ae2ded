"""Forecasts many steps ahead: seasons, bounds, trends, intervals and backtests."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from predict import generated

import rnnstab as rs
from rnnstab.formats.signals import read_signal
from rnnstab.predict import HorizonWarning, NARMAPredictor, RNNPredictor
from rnnstab.predictors import contraction
from rnnstab.predictors.forecasting import structural
from rnnstab.predictors.forecasting.history import KEPT
from rnnstab.predictors.forecasting.seasons import find_seasons


def small(**settings):
    return RNNPredictor(**{"neurons": 4, "taps": 3, "iterations": 15} | settings)


def seasons(count, *periods, seed=0):
    k = np.arange(count)
    waves = (np.exp(np.sin(2 * np.pi * k / period + seed)) for period in periods)
    return sum(waves) + 0.2 * generated.noise(count, seed)


@pytest.mark.parametrize(
    ("count", "periods"),
    [(32, [4]), (48, [12]), (300, [365.25 / 7]), (900, [7, 365.25]), (900, [17.3]), (2000, [250])],
)
def test_seasons_are_found_under_a_trend_and_gaps(count, periods):
    x = seasons(count, *periods) + 0.01 * np.arange(count)
    x[5::23] = np.nan
    assert sorted(small().partial_fit(x).outlook(1).seasons) == pytest.approx(periods, rel=0.002)


@pytest.mark.parametrize("make", [generated.noise, generated.random_walk, generated.growth])
def test_seasons_are_seldom_found_where_there_are_none(make):
    outlooks = (small().partial_fit(make(200, seed)).outlook(0) for seed in range(20))
    assert sum(bool(outlook.seasons) for outlook in outlooks) <= 2


def test_two_and_a_half_years_of_months_show_their_season():
    months = (np.resize(generated.noise(12, seed), 30) for seed in range(10))
    found = [find_seasons(x + 0.1 * generated.noise(30, 99))[0].period for x in months]
    assert found == [12] * 10


def test_seasons_can_be_given_or_ruled_out():
    predictor = small().partial_fit(seasons(200, 12))
    assert 12 in predictor.outlook(1).lags
    assert predictor.set_params(seasons=6).outlook(1).seasons == (6,)
    assert predictor.set_params(seasons=()).outlook(1).seasons == ()


def test_the_structural_filter_gives_the_gaussians_conditional_mean():
    x = seasons(30, 6)
    x[[7, 20]] = np.nan
    design = structural.Design(x, find_seasons(np.nan_to_num(x), [6]), generated.noise(30)[None])
    choice, trend = structural.FIRST_CHOICE, structural.TRENDS[2]
    value = {name: structural.GRIDS[name][place] for name, place in choice.items()}
    unit, size = 1 / (1 + value["level"]), len(design.prior)
    step, noises = np.eye(size), np.zeros(size)
    step[0, 1], step[1, 1], step[2, 2] = 1, trend.damping, value["memory"]
    noises[:3] = value["level"] * unit, value["slope"], value["transient"] * unit
    noises[design.waves] = value["season"] * design.drifts
    # Each sample as a sum of the first state and every step's noise.
    powers = [np.linalg.matrix_power(step, k) for k in range(30)]
    mixing = np.array(
        [[design.rows[k] @ powers[k - j] * (j <= k) for j in range(30)] for k in range(30)]
    ).reshape(30, -1)
    joint = mixing * np.r_[design.prior, np.tile(noises, 29)] @ mixing.T
    joint += (1 - value["transient"]) * unit * np.eye(30)
    seen = np.flatnonzero(~np.isnan(x[:24]))
    expected = joint[24:, seen] @ np.linalg.solve(joint[np.ix_(seen, seen)], x[seen])
    inputs = generated.noise(30)[None, None, 24:]
    forecast = structural.Structural(design, trend, choice).ahead(np.array([24]), 6, inputs)
    assert_allclose(forecast[0], expected, rtol=1e-6)


@pytest.mark.parametrize("make", [generated.henon, generated.lorenz, generated.logistic_map])
def test_a_forecast_of_chaos_starts_as_the_network_and_stays_in_range(make):
    x = make(1000, seed=7)
    predictor = small().fit(x[:600])
    for stretch in np.split(x[600:], 5):
        outlook = predictor.partial_fit(stretch).outlook(2000)
        assert outlook.shares["network"][0] > 0.5
        assert np.abs(outlook.values - (x.max() + x.min()) / 2).max() < np.ptp(x)


def test_a_network_that_runs_away_does_not_take_the_forecast_along():
    x, weights = generated.resonance(400), np.zeros((2, 3))
    weights[1, 0] = 1.5
    settings = {"blend": False, "method": "gradient", "learning_rate": 0}
    predictor = small(neurons=1, taps=1, initial_weights=weights, **settings).partial_fit(x)
    assert np.abs(predictor.forecast(200)).max() < np.abs(x).max()
    assert np.abs(predictor.set_params(forecaster="network").forecast(200)).max() > np.ptp(x)


def test_the_lasers_forecast_stays_in_range(corpus):
    x = np.load(corpus / "series" / "santafe_laser.npy")[:1000]
    forecast = RNNPredictor().fit(x).forecast(100)
    assert 0 <= forecast.min() < forecast.max() < 320


def test_weekly_co2_is_within_0_9_two_years_ahead(corpus):
    x = read_signal(corpus / "series" / "co2_mauna_loa_weekly.csv").values
    assert RNNPredictor().backtest(x, 104).rmse < 0.9


@pytest.mark.parametrize(
    ("trend", "miss"),
    [
        (lambda k: 0.5 * k, 0.1),
        (lambda k: 110 - 0.5 * k, 0.1),  # through zero, just after the history ends
        (lambda k: 20 * np.exp(0.015 * k), 0.25),
        (lambda k: 2.0 * np.maximum(k - 100, 0), 0.5),  # no older than the horizon, so hedged
    ],
)
def test_a_real_trend_is_followed_far_out_of_the_range(trend, miss):
    x = trend(np.arange(300)) + seasons(300, 12)
    error = small().fit(x[:200]).forecast(100) - x[200:]
    assert np.abs(error).max() < miss * abs(x[-1] - x[199])


def test_a_spike_or_a_gap_at_the_end_leaves_the_forecast_in_step():
    x = seasons(330, 12)
    damaged = np.r_[x[:295], np.full(5, np.nan)]
    damaged[250] = 1e9
    predictor = small().partial_fit(damaged)
    assert np.abs(predictor.forecast(30) - x[300:]).max() < 0.7
    assert np.abs(predictor.outlook(30).naive - x[300:]).max() < 1.2


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_about_as_often_as_they_say(level):
    inside = []
    for seed in range(15):
        for x in (generated.random_walk(220, seed), seasons(220, 12, seed=seed)):
            low, high = NARMAPredictor().partial_fit(x[:200]).interval(20, level)
            inside.append((low <= x[200:]) & (x[200:] <= high))
    assert np.mean(inside) == pytest.approx(level, abs=0.07)


@pytest.mark.parametrize("forecaster", ["combined", "network"])
def test_intervals_nest_around_the_forecast_and_keep_its_index(forecaster):
    series = pd.Series(generated.counts(300), pd.date_range("2020", periods=300))
    predictor = small(forecaster=forecaster).fit(series)
    (low, high), (lower, higher) = predictor.interval(20, 0.5), predictor.interval(20)
    table = pd.concat([lower, low, predictor.forecast(20), high, higher], axis=1)
    assert (np.diff(table) >= 0).all()
    assert (higher > high).all()
    assert table.index[0] == pd.Timestamp("2020-10-27")
    assert_allclose(predictor.forecast(100)[:20], predictor.forecast(20), rtol=1e-9)


@pytest.mark.parametrize(("scale", "level"), [(1e-90, 0), (-1e90, 0), (1, 1e9)])
def test_units_do_not_matter_to_a_forecast(scale, level):
    x = seasons(150, 12) - 1
    plain, scaled = (small().partial_fit(y).interval(12) for y in (x, level + scale * x))
    assert_allclose(np.sort((np.array(scaled) - level) / scale, axis=0), plain, atol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_any_history_gives_a_finite_forecast(seed):
    rng = np.random.default_rng(seed)
    for count in (1, 7, 8, 9, 13, 40, 300):
        spiky = rng.random(count) < 0.1
        for x in (generated.hostile(300, seed)[-count:], 1.0 * spiky, 10.0 ** (90 * spiky)):
            periods = [None, 2, 30.5, [4, 8]][seed]
            outlook = small(seasons=periods).partial_fit(x, inputs=x[::-1]).outlook(4)
            assert np.isfinite(outlook.values).all()
            assert outlook.too_far or np.isfinite(outlook.interval()).all()


def test_a_backtest_uses_only_what_was_known_and_changes_nothing():
    x, u = seasons(160, 12), generated.noise(160, 5)
    predictor = small(input_delay=0)
    backtest = predictor.backtest(x + u, 12, inputs=u, origins=3)
    assert not hasattr(predictor, "network_")
    assert backtest.origins.tolist() == [80, 114, 148]
    predictor.fit((x + u)[:80], inputs=u[:80]).filter((x + u)[80:114], inputs=u[80:114])
    assert_array_equal(backtest.forecasts[1], predictor.forecast(12, inputs=u[114:126]))
    assert_array_equal(backtest.high[1], predictor.interval(12, inputs=u[114:126])[1])
    assert_array_equal(backtest.naive[1], (x + u)[102:114])
    assert_array_equal(backtest.actual[2], (x + u)[148:])
    assert backtest.mae < backtest.rmse < 0.3 < backtest.naive_rmse


def test_a_horizon_past_the_history_gets_a_message():
    x = seasons(60, 12)
    predictor = small().fit(x)
    with pytest.warns(HorizonWarning, match="60 samples are enough for 40"):
        assert len(predictor.forecast(41)) == 41
    for ask in (lambda: predictor.interval(41), lambda: predictor.backtest(x, 25)):
        with pytest.raises(rs.InputError, match="longer than the history supports"):
            ask()
    assert len(predictor.backtest(x, 24).origins) == 1


def test_the_history_is_the_last_samples_however_they_came():
    x = seasons(KEPT + 900, 24)
    whole, pieces = NARMAPredictor().partial_fit(x), NARMAPredictor().partial_fit(x[:-600])
    early = copy.copy(pieces)
    for sample in x[-600:]:
        pieces.filter([sample])
    assert whole.outlook(1).samples == KEPT
    assert_array_equal(pieces.forecast(5), whole.forecast(5))
    assert_array_equal(early.partial_fit(x[-600:]).forecast(5), whole.forecast(5))


@pytest.mark.parametrize("taps", [1, 4])
@pytest.mark.parametrize("helped", [False, True])
def test_the_closed_loop_is_the_one_that_makes_the_networks_forecast(taps, helped):
    x = 50 + 9 * generated.henon(300)
    inputs = np.r_[generated.noise(290), np.ones(10)] if helped else None
    predictor = small(taps=taps, forecaster="network", method="normalised").fit(x, inputs=inputs)
    loop = predictor.loop_
    held = np.tile(loop.input_range.low, (12, 1))
    assert_allclose(loop.output(loop.run(held), held)[:, 0], predictor.forecast(12), rtol=1e-9)


@pytest.mark.parametrize("predictor", [small(), small(rate=None), NARMAPredictor()])
def test_the_slopes_of_the_bounded_feedback_match_differences(predictor):
    plan = predictor._plan(0)
    free, change = generated.noise((2, plan.neurons, plan.neurons * plan.delays))
    ends = [contraction.squashed(plan, free + step * change) for step in (1e-6, -1e-6)]
    found = contraction.squashed_slopes(plan, free) @ change.ravel()
    assert_allclose(found, (ends[0] - ends[1]).ravel() / 2e-6, atol=1e-8)
