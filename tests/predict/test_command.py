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
