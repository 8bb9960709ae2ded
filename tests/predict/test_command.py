import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from predict import generated

from rnnstab.cli import main
from rnnstab.formats.signals import read_signal, write_signal, written_kind
from rnnstab.predict import RNNPredictor, linear_rls, load

X = generated.henon(300)
SMALL = ("--neurons", 3, "--taps", 2)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run `rnnstab predict` in a folder that holds a few series."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    rows = (f"{k},{x!r},{u!r}" for k, (x, u) in enumerate(np.c_[X, np.roll(X, -1)].tolist()))
    Path("two.csv").write_text("\n".join(["time,level,hint", *rows]))

    def run(*words, status=0):
        assert main(["predict", *map(str, words)]) == status
        out, err = capsys.readouterr()
        assert not (out if status else err)
        return json.loads(out) if "--json" in words else out + err

    return run


def test_the_command_gives_the_librarys_numbers(run):
    record = run("x.npy", *SMALL, "--json", "-o", "p.csv", "--save-forecast", "f.npy")
    predictor = RNNPredictor(neurons=3, taps=2)
    expected = np.r_[predictor.filter(X[:150]), predictor.fit(X[:150]).filter(X[150:])]
    assert_array_equal(np.loadtxt("p.csv", skiprows=1), expected)
    assert_array_equal(np.load("f.npy"), predictor.forecast(10))
    assert record["forecast"] == predictor.forecast(10).tolist()
    assert (record["status"], record["trained"], record["scored_from"]) == ("stable", 150, 150)
    rivals = {"predictor": expected, "linear_rls": linear_rls(X), "persistence": np.roll(X, 1)}
    for name, values in rivals.items():
        gain = 10 * np.log10(X[150:].var() / (X - values)[150:].var())
        assert record["gain_db"][name] == pytest.approx(gain)


@pytest.mark.parametrize(
    ("model", "plot", "mark"),
    [("rnn", "p.png", b"\x89PNG"), ("narma", "p.svg", b"<?xml"), ("prnn", "p.PDF", b"%PDF")],
)
def test_each_model_reports_and_draws(run, model, plot, mark):
    text = run("two.csv", "--column", "level", "--model", model, "--taps", 2, "--plot", plot)
    for words in ("column level: 300 samples", "Linear RLS", "Persistence", "stable for every"):
        assert words in text
    assert Path(plot).read_bytes().startswith(mark)


def test_inputs_are_used(run):
    alone, helped = (
        run("two.csv", "--column", "level", *SMALL, "--json", *more)["gain_db"]["predictor"]
        for more in ((), ("--inputs", "hint"))
    )
    assert helped > alone + 10


def test_sound_goes_in_and_out(run):
    soundfile.write("x.wav", X / 2, 8000, "DOUBLE")
    run("x.wav", *SMALL, "--train", 0, "-o", "p.wav")
    predictions, rate = soundfile.read("p.wav")
    assert rate == 8000
    assert_allclose(predictions, RNNPredictor(neurons=3, taps=2).filter(X / 2), atol=1e-6)


def test_output_rows_line_up_with_the_files_and_carry_its_dates(run):
    dates = pd.date_range("2021-01-01", periods=len(X)).strftime("%b %d, %Y")
    frame = pd.DataFrame({"day": dates, "level": X})
    frame.assign(level=frame.level.where(frame.index != 200)).to_csv("clean.csv", index=False)
    rows = np.random.default_rng(0).permutation([*range(200), *range(201, len(X)), 7])
    frame.iloc[rows].to_csv("messy.csv", index=False)
    clean, messy = (
        run(f"{name}.csv", *SMALL, "--json", "-o", f"{name}_p.csv") for name in ("clean", "messy")
    )
    assert messy["forecast"] == clean["forecast"]
    written = pd.read_csv("messy_p.csv")
    assert written.day.tolist() == dates[rows].tolist()
    assert_array_equal(written.prediction, pd.read_csv("clean_p.csv").prediction[rows])


@pytest.mark.parametrize(
    ("series", "suffix"), [("two.csv --column level", "csv"), ("x.npy", "tsv"), ("x.wav", "wav")]
)
def test_only_earlier_outputs_of_the_same_kind_are_replaced(run, series, suffix):
    soundfile.write("x.wav", X / 2, 8000)
    words, one, other = [*series.split(), *SMALL, "--train", 0], f"p.{suffix}", f"f.{suffix}"
    for _ in range(2):
        run(*words, "-o", one, "--save-forecast", other)
    before = Path(other).read_bytes()
    assert "--overwrite" in run(*words, "-o", other, status=2)
    assert Path(other).read_bytes() == before
    run(*words, "-o", other, "--overwrite")
    assert Path(other).stat().st_size == Path(one).stat().st_size


@pytest.mark.parametrize("last", [2.5, -3e-7, 1.5e22, 0.0])
def test_a_table_is_known_by_a_mark_that_changes_no_number(run, last):
    values, days = [1.0, last], ["2024-01-01", "2024-01-02"]
    write_signal("ours.csv", values, names=["forecast"], times=("date", days), kind="forecast")
    assert written_kind(Path("ours.csv")) == "forecast"
    assert np.loadtxt("ours.csv", delimiter=",", skiprows=1, usecols=1).tolist() == values
    assert read_signal("ours.csv").values[:, 0].tolist() == values
    frame = pd.read_csv("ours.csv")
    assert frame.to_dict("list") == {"date": days, "forecast": values}
    frame.to_csv("theirs.csv", index=False)
    assert "--overwrite" in run("x.npy", "--save-forecast", "theirs.csv", status=2)


def sales(days):
    promo = 1.0 * (generated.noise(days, 1) > 1)
    level = 100 + 10 * np.sin(2 * np.pi * np.arange(days) / 7) + 30 * promo + generated.noise(days)
    dates = pd.date_range("2023-01-01", periods=days).strftime("%Y-%m-%d")
    return pd.DataFrame({"date": dates, "sales": level, "promo": promo})


def test_rows_after_the_last_sample_are_known_inputs(run):
    truth = sales(228)
    truth.assign(sales=truth.sales[:200]).to_csv("s.csv", index=False)
    words = ["s.csv", "--column", "sales", *SMALL]
    files = ["-o", "p.csv", "--save-forecast", "f.csv", "--save-interval", "i.csv"]
    for _ in range(2):
        record = run(*words, "--inputs", "promo", *files, "--json")
    forecast, interval, predictions = (pd.read_csv(f"{name}.csv") for name in "fip")
    assert record["forecast_times"] == forecast.date.tolist() == truth.date[200:].tolist()
    assert np.abs(forecast.forecast - truth.sales[200:].to_numpy()).max() < 4
    assert_allclose(predictions.prediction[200:], record["forecast"])
    assert_allclose(interval.interval_high, record["interval"]["high"])
    assert record["backtest"]["rmse"] < 0.1 * record["backtest"]["naive_rmse"]
    longer = run(*words, "--inputs", "promo", "--forecast", 30, "--plot", "p.svg")
    assert "From 2023-07-20 to 2023-08-18" in longer
    assert "For the other 2, each input keeps" in longer
    assert "90% interval" in Path("p.svg").read_text()
    assert "name their columns with --inputs" in run(*words)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (pd.date_range("2019-01-31", periods=60, freq="ME"), ["2024-01-31", "2024-02-29"]),
        (pd.bdate_range(end="2024-03-07", periods=60), ["2024-03-08", "2024-03-11"]),
        (np.arange(1950, 2010), ["2010", "2011"]),
        (np.cumsum(np.exp(generated.noise(60))), None),
    ],
)
def test_a_forecast_carries_the_times_that_follow(run, times, expected):
    pd.DataFrame({"time": times, "level": X[:60]}).to_csv("t.csv", index=False)
    assert run("t.csv", *SMALL, "--forecast", 2, "--json")["forecast_times"] == expected


def test_the_backtest_is_the_librarys_and_no_proof_is_claimed_for_the_forecast(run):
    np.save("s.npy", x := sales(200).sales.to_numpy())
    backtest = RNNPredictor(neurons=3, taps=2).backtest(x, 14)
    one_step, shown, forecast = run("s.npy", *SMALL, "--forecast", 14).split("\n\n")[1:]
    for words in (f"{backtest.rmse:.4g}", f"{backtest.naive_rmse:.4g}", "Seasonal naive (7)"):
        assert words in shown
    assert "proved" in one_step
    assert "stable" not in shown + forecast
    assert "No proof covers the forecast" in forecast


def test_a_horizon_past_the_history_is_called_untested(run):
    text = run("x.npy", *SMALL, "--forecast", 500, "--plot", "p.png")
    for words in ("no backtest", "300 samples are enough for 200", "untested"):
        assert words in text


def test_a_saved_predictor_resumes_exactly_even_for_one_sample(run):
    run("x.npy", *SMALL, "--train", 100, "-o", "whole.npy")
    for number, part in enumerate(np.split(X, [200, 299])):
        np.save("part.npy", part)
        start = ("--resume", "p.npz") if number else (*SMALL, "--train", 100)
        run("part.npy", *start, "--save", "p.npz", "-o", f"{number}.npy", "--plot", "p.png")
    parts = [np.load(f"{number}.npy") for number in range(3)]
    assert_array_equal(np.concatenate(parts), np.load("whole.npy"))
    assert load("p.npz").n_samples_seen_ == 300


def test_a_constant_series_with_gaps_has_a_forecast_but_no_gain(run):
    Path("flat.csv").write_text("x\n" + "4.5\n" * 40 + "nan\n" + "4.5\n" * 40)
    text = run("flat.csv", "--forecast", 2, "--plot", "p.png")
    for words in ("1 of them missing", "never vary", "Forecast: 4.5 4.5\n"):
        assert words in text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("two.csv", "Choose one with --column"),
        ("two.csv --column depth", "no column 'depth'"),
        ("two.csv --column level --inputs level", "the series itself"),
        ("short.csv", "has 3 samples"),
        ("words.csv", "numbers"),
        ("absent.csv", "absent.csv"),
        ("x.npy --train 300", "too few to predict"),
        ("x.npy --train 5", "fit needs 16"),
        ("x.npy --rate 1", "rate must be"),
        ("x.npy --model narma --neurons 2", "has no --neurons"),
        ("x.npy --forecast 999999999999", "--forecast"),
        ("x.npy --level 90", "level must lie between 0 and 1"),
        ("x.npy --seasons weekly", "--seasons takes periods"),
        ("x.npy --train 0 --forecast 500 --save-interval i.csv", "longer than the history"),
        ("x.npy -o x.npy", "also uses it"),
        ("x.npy -o p.xlsx", "save a prediction as"),
        ("x.npy -o short.csv", "--overwrite"),
        ("x.npy --save-forecast two.csv", "--overwrite"),
        ("x.npy -o p.wav", "no sample rate"),
        ("x.npy -o p.csv --plot p.doc", ".png, .svg or .pdf"),
        ("x.npy --resume p.npz --taps 3", "Leave out --taps"),
        ("x.npy --resume two.csv", "not an .npz"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(run, words, cause):
    Path("short.csv").write_text("1\n2\n4\n")
    Path("words.csv").write_text("low\nhigh\n" * 20)
    before = set(Path().iterdir())
    (line,) = run(*words.split(), status=2).splitlines()
    assert cause in line
    assert set(Path().iterdir()) == before


def test_a_long_file_shows_progress_and_stops_cleanly_on_ctrl_c(run):
    np.save("long.npy", generated.resonance(3_000_000))
    run("x.npy", "--train", 0)  # compiles the loop
    before, (screen, terminal) = set(Path().iterdir()), pty.openpty()
    words = [sys.executable, "-m", "rnnstab", "predict", "long.npy", "--train", "0", "-o", "p.csv"]
    with subprocess.Popen(words, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as child:
        os.close(terminal)
        shown = b""
        while b"of 3,000,000" not in shown:
            shown += os.read(screen, 4096)
        child.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # a full terminal would block the child
            while os.read(screen, 4096):
                pass
    os.close(screen)
    assert child.returncode == 130
    assert set(Path().iterdir()) == before


def test_the_report_says_where_the_networks_own_loop_goes(run):
    weights = np.zeros((2, 3))
    for slope, kind, words in ((1.5, "runaway", "runs away"), (0.5, "point", "goes flat at")):
        weights[1, 0] = slope
        frozen = {"blend": False, "method": "gradient", "learning_rate": 0}
        predictor = RNNPredictor(neurons=1, taps=1, initial_weights=weights, **frozen)
        predictor.partial_fit(X).save("p.npz")
        record = run("x.npy", "--resume", "p.npz", "--json")
        end = predictor.partial_fit(X).set_params(forecaster="network").forecast(500)[-1]
        assert (record["status"], record["closed_loop"]["kind"]) == ("stable", kind)
        assert record["closed_loop"]["low"] == pytest.approx(end)
        assert words in run("x.npy", "--resume", "p.npz")
