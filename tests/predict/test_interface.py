"""scikit-learn's and pandas's conventions, and bad input."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from predict import generated
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted

import rnnstab as rs
from rnnstab.predict import NARMAPredictor, NotFittedError, PRNNPredictor, RNNPredictor

every_kind = pytest.mark.parametrize("kind", [RNNPredictor, NARMAPredictor, PRNNPredictor])
X = generated.henon(200)


def small(**settings):
    return RNNPredictor(**{"neurons": 3, "taps": 2, "iterations": 10} | settings)


@every_kind
@pytest.mark.parametrize(
    "check",
    [
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimator_cloneable",
        "check_estimator_repr",
    ],
)
def test_scikit_learns_checks_of_settings(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind())


@every_kind
def test_fitted_attributes_come_with_fitting_and_go_with_cloning(kind):
    predictor = kind(taps=3, iterations=2)
    assert predictor.fit(X) is predictor
    check_is_fitted(predictor)
    assert (predictor.n_iter_, predictor.n_samples_seen_) == (2, 200)
    fresh = clone(predictor)
    assert repr(fresh) == f"{kind.__name__}(taps=3, iterations=2)"
    assert not hasattr(fresh, "network_")
    with pytest.raises(NotFittedError, match="Call fit"):
        fresh.forecast(1)
    assert_array_equal(fresh.fit(-X).fit(X).weights_, predictor.weights_)


def test_a_grid_search_finds_that_the_henon_map_needs_two_taps():
    search = GridSearchCV(small(rate=0), {"taps": [1, 2]}, cv=TimeSeriesSplit(2)).fit(X)
    assert search.best_params_ == {"taps": 2}


def test_a_method_can_change_midway_but_a_size_cannot():
    predictor = small().fit(X).set_params(method="gradient", learning_rate=0)
    weights = predictor.weights_
    assert_array_equal(predictor.partial_fit(X).weights_, weights)
    with pytest.raises(rs.InputError, match="neurons has changed"):
        predictor.set_params(neurons=4).filter(X)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-01-01", periods=203, freq="h", tz="Europe/Paris"),
        pd.DatetimeIndex(list(pd.date_range("2020-01-01", periods=203, freq="MS"))),
        pd.date_range("2020-01-01", periods=203, freq="MS") + pd.Timedelta(days=14),
        pd.DatetimeIndex(list(pd.bdate_range("2020-01-01", periods=203))),
        pd.period_range("2020-01", periods=203, freq="M"),
        pd.to_timedelta(np.arange(203), unit="s"),
        pd.RangeIndex(1700, 2106, 2),
    ],
)
def test_a_pandas_index_is_kept_and_continued(index):
    series, predictor = pd.Series(X, index[:200], name="x"), small()
    out = predictor.filter(series)
    pd.testing.assert_series_equal(out, pd.Series(small().filter(X), series.index, name="x"))
    assert list(predictor.forecast(3).index) == list(index[200:])


def test_other_containers_give_the_same_numbers():
    x = np.round(10 * X)
    x[50] = np.nan
    expected = small().filter(x)
    masked = np.ma.array(np.nan_to_num(x, nan=99), mask=np.isnan(x))
    nullable, listed = pd.Series(x).astype("Int64"), [None if np.isnan(v) else v for v in x]
    tensor = torch.tensor(x, dtype=torch.float32, requires_grad=True)
    for given in (x[:, None], np.repeat(x, 2)[::2], masked, nullable, listed, tensor):
        assert_array_equal(small().filter(given), expected)


@pytest.mark.parametrize(
    ("series", "cause"),
    [
        (X[:5], "has 5 samples; fit needs 6"),
        ([], "has 0 samples"),
        (np.full(50, np.nan), "has 0 samples"),
        (["a", "b"] * 20, "real numbers"),
        (X + 1j, "real numbers"),
        (None, "real numbers"),
        (pd.Series(pd.date_range("2020", periods=30)), "real numbers"),
        (np.r_[X, np.inf], "inf at position 200"),
        (X.reshape(-1, 2), "one column"),
        (pd.Series(X, pd.date_range("2020", periods=200)[::-1]), "newest first"),
    ],
)
def test_a_bad_series_is_refused_with_the_cause_and_loses_nothing(series, cause):
    predictor = small().fit(X)
    forecast = predictor.forecast(2)
    with pytest.raises(rs.InputError, match=cause):
        predictor.fit(series)
    assert_array_equal(predictor.forecast(2), forecast)


@pytest.mark.parametrize(
    "setting",
    [
        {"taps": 0},
        {"taps": 2.5},
        {"neurons": 90},
        {"rate": 1},
        {"rate": np.nan},
        {"method": "adam"},
        {"activation": "relu"},
        {"seed": -1},
        {"forecaster": "oracle"},
        {"seasons": [12, 1]},
        {"seasons": "weekly"},
        {"initial_weights": np.ones((4, 6))},
        {"initial_weights": np.zeros((2, 2))},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(rs.InputError, match=next(iter(setting))):
        small(**setting).fit(X)


def test_inputs_must_stay_as_they_were():
    table = pd.DataFrame({"a": X[::-1], "b": X**2})
    predictor = small().fit(X, inputs=table)
    for inputs, cause in [
        (None, "takes 2 inputs"),
        (table[["b", "a"]], "in that order"),
        (table[:9], "a row for each"),
        (table.set_index(table.index + 1), "different indexes"),
    ]:
        with pytest.raises(rs.InputError, match=cause):
            predictor.filter(pd.Series(X), inputs=inputs)
