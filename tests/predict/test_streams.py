"""Causality, chunks, files, and series that are damaged or extreme."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from predict import generated

import rnnstab as rs
from rnnstab import storage
from rnnstab.predict import NARMAPredictor, PRNNPredictor, RNNPredictor, linear_rls, load

KINDS = [RNNPredictor, NARMAPredictor, PRNNPredictor]
every_kind = pytest.mark.parametrize("kind", KINDS)
every_method = pytest.mark.parametrize("method", ["kalman", "gradient", "normalised"])
pytestmark = pytest.mark.filterwarnings("ignore::rnnstab.predict.HorizonWarning")
STORED = Path(__file__).with_name("stored")


@every_kind
@every_method
def test_changing_a_sample_changes_no_prediction_up_to_it(kind, method):
    x, u = generated.hostile(400, seed=3), generated.noise(400)
    usual = kind(method=method, taps=4).filter(x, inputs=u)
    for k in (0, 1, 7, 40, 41, 200, 398):
        for value in (1e7, 0.1, np.nan):
            y, v = x.copy(), u.copy()
            y[k] = v[k] = value
            changed = kind(method=method, taps=4).filter(y, inputs=v)
            assert_array_equal(changed[: k + 1], usual[: k + 1])
            assert np.isnan(value) or (changed != usual).any()


@every_kind
@every_method
def test_chunks_copies_and_files_give_the_same_numbers(kind, method, tmp_path):
    x, u = generated.hostile(3000, seed=1), generated.hostile(3000, seed=2)
    unbroken = kind(method=method, taps=4)
    whole = unbroken.filter(x, inputs=u)

    def reopened(predictor):
        predictor.save(tmp_path / "p.npz")
        return load(tmp_path / "p.npz")

    moves = [reopened, copy.copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))]
    cuts = [1, 2, 2, *np.sort(np.random.default_rng(0).integers(2, 3000, 12))]
    predictor, parts = kind(method=method, taps=4), []
    for number, rows in enumerate(np.split(np.arange(3000), cuts)):
        parts.append(predictor.filter(x[rows], inputs=u[rows]))
        predictor.forecast(3)
        predictor.score(x[:20], inputs=u[:20])
        predictor = moves[number % 4](predictor)
    assert_array_equal(predictor.forecast(9), unbroken.forecast(9))
    assert_array_equal(np.concatenate(parts), whole)
    assert predictor.n_samples_seen_ == 3000


@pytest.mark.parametrize("name", ["rnn", "narma", "prnn"])
def test_a_file_of_format_1_opens_and_resumes(name):
    """Never write these files again: they stand for those that users hold.

    Each was fitted to samples 0 to 99 of the series and then filtered 100 to 149.
    """
    expected = np.genfromtxt(STORED / "format_1.csv", delimiter=",", names=True)
    predictor = load(STORED / f"format_1_{name}.npz")
    assert type(predictor).__name__ == f"{name.upper()}Predictor"
    assert (predictor.n_samples_seen_, predictor.taps) == (150, 3)
    assert_allclose(predictor.filter(expected["series"]), expected[name], rtol=1e-8)
    forecast = predictor.forecast(30)  # in that format, a forecast is the network's own
    assert_array_equal(forecast, predictor.filter(np.full(30, np.nan)))


def test_a_file_of_format_2_opens_with_its_history():
    """Never write this file again. It was fitted to the first 120 samples, with input `u`."""
    expected = np.genfromtxt(STORED / "format_2.csv", delimiter=",", names=True)
    predictor = load(STORED / "format_2_rnn.npz")
    outlook = predictor.outlook(24, inputs=expected["u"])
    assert (outlook.samples, outlook.seasons, predictor.seasons) == (120, (12,), (12,))
    assert np.abs(outlook.values - expected["series"]).max() < 1
    predictions = predictor.filter(expected["series"], inputs=expected["u"])
    assert_allclose(predictions, expected["rnn"], rtol=1e-8)


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "p.npz"
    content = storage.read(STORED / "format_1_rnn.npz", "predictor", 1, {})
    storage.write(path, "predictor", 3, content)
    with pytest.raises(rs.InputError, match="Upgrade"):
        load(path)
    content["settings"]["neurons"] = 9
    storage.write(path, "predictor", 1, content)
    with pytest.raises(rs.InputError, match="does not fit"):
        load(path)
    rs.Elman([[0.5]]).save(path)
    with pytest.raises(rs.InputError, match="not a predictor"):
        load(path)
    path.write_bytes((STORED / "format_1_rnn.npz").read_bytes()[:2000])
    with pytest.raises(rs.InputError, match="cut off"):
        load(path)


@every_kind
def test_a_gap_is_predicted_through_and_teaches_nothing(kind):
    x = generated.tones(400)
    predictor = kind(iterations=5, forecaster="network").fit(x[:300]).partial_fit(x[300:])
    weights, forecast = predictor.weights_, predictor.forecast(30)
    assert_array_equal(predictor.filter(np.full(30, np.nan)), forecast)
    assert_array_equal(predictor.weights_, weights)


@every_kind
@every_method
@pytest.mark.parametrize("scaling", [True, False])
def test_a_hostile_series_gives_finite_predictions(kind, method, scaling):
    x = generated.hostile(30_000, seed=4)
    x[5000:5100] *= 1e80
    x[9000:12_000] *= 1e-300
    predictor = kind(method=method, scaling=scaling, taps=4)
    assert np.isfinite(predictor.filter(x)).all()
    assert np.isfinite(predictor.forecast(500)).all()
    assert np.isfinite(predictor.weights_).all()


@every_kind
@pytest.mark.parametrize("seed", range(3))
def test_a_hostile_series_can_be_fitted(kind, seed):
    x = generated.hostile(2000, seed)
    predictor = kind(iterations=8, taps=4).fit(x[:1000], inputs=x[:999:-1])
    assert np.isfinite(predictor.filter(x[1000:], inputs=x[:1000])).all()
    assert np.isfinite(linear_rls(x)).all()


def test_ten_million_hostile_samples_take_constant_memory():
    predictor, peaks = RNNPredictor(neurons=2, taps=4), []
    predictor.filter([0.0])
    for seed in range(10):
        x = generated.hostile(10**6, seed)
        tracemalloc.start()
        assert np.isfinite(predictor.filter(x)).all()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert max(peaks) < 1.5 * x.nbytes  # the result, and one chunk
    x = generated.resonance(30_000)
    assert predictor.partial_fit(x[:25_000]).score(x[25_000:]) > 6


@pytest.mark.parametrize("event", ["spike", "jump", "silence", "gap"])
def test_it_soon_recovers_from_an_event(event):
    x = generated.henon(4000)
    predictor = RNNPredictor(neurons=5, taps=3).partial_fit(x[:1000])
    undisturbed = copy.copy(predictor).partial_fit(x[1000:3500]).score(x[3500:])
    events = {"spike": [1e9], "jump": [], "silence": np.zeros(50_000), "gap": np.full(999, np.nan)}
    level = 1000 * (event == "jump")
    predictor.partial_fit(events[event]).partial_fit(level + x[1000:3500])
    assert predictor.score(level + x[3500:]) > undisturbed - 6 > 15


@every_kind
@pytest.mark.parametrize("level", [0.0, -7.25, 1e30])
def test_a_constant_series_is_predicted_exactly(kind, level):
    x = np.full(100, level)
    assert_array_equal(kind().filter(x)[1:], x[1:])
    predictor = kind().fit(x)
    assert_array_equal(predictor.forecast(100), x)
    assert np.isnan(predictor.score(x))
    assert rs.certify(predictor.network_).status == "stable"


def test_fit_skips_a_silent_opening_and_learns_past_its_batch_online():
    x = generated.henon(1500)
    predictor = RNNPredictor(neurons=5, taps=3, batch_size=500).fit(np.r_[np.zeros(900), x[:1000]])
    assert predictor.n_samples_seen_ == 1900
    assert predictor.score(x[1000:]) > 25
