"""Where forecasts end, for forecasters whose answer is known."""

import json

import numpy as np
import pytest

import rnnstab as rs
from rnnstab.cli import main

SERIES = 0.9 * np.sin(np.arange(300) / 7)


def forecaster(W, U, C, **options):
    return rs.Elman(W, U, readout=rs.Readout(rs.Dense(C)), **options)


LATCH = forecaster([[0.2]], [[1.2]], [[1.0]])


def test_a_latch_is_flat_at_two_values_by_season():
    loop = rs.feed_back(LATCH)
    endings = rs.rollouts(loop, SERIES).endings
    assert [ending.kind for ending in endings] == ["flat", "flat"]
    for ending in endings:
        assert ending.value == pytest.approx(np.tanh(1.4 * ending.value), abs=1e-6)
        for start, steps in zip(ending.starts, ending.steps, strict=True):
            y = [LATCH.run(SERIES[:start])[-1, 0]]
            for _ in range(200):
                y.append(np.tanh(1.4 * y[-1]))
            far = np.abs(np.array(y) - ending.value) > 0.01 * np.ptp(SERIES)
            assert steps == far.argmin()


@pytest.mark.parametrize("period", [2, 7.3, 40])
def test_a_cycle_has_the_period_and_swing_of_a_plain_simulation(period):
    c, s = np.cos(2 * np.pi / period), np.sin(2 * np.pi / period)
    W = 1.05 * np.array([[c, -s], [s, c]])
    net = forecaster(W - np.diag([0.5, 0]), [0.5, 0.0], [[1.0, 0.0]])
    x, y = np.array([0.1, 0.0]), []
    for _ in range(6000):
        y.append((x := np.tanh(W @ x))[0])
    rises = np.flatnonzero(np.diff(np.sign(y[2000:])) > 0)
    for ending in rs.rollouts(rs.feed_back(net), SERIES).endings:
        assert ending.kind == "cycle"
        assert ending.period == pytest.approx(np.diff(rises).mean(), rel=2e-3)
        assert ending.swing == pytest.approx(np.ptp(y[2000:]), rel=0.01)


def test_a_forecast_that_leaves_says_when_and_where_to():
    growing = rs.feed_back(forecaster([[0.0]], [[1.1]], [[1.0]], activation="linear"))
    (ending,) = rs.rollouts(growing, np.linspace(0.2, 0.5, 50)).endings
    assert (ending.kind, ending.value, ending.steps[-1]) == ("leaves", None, 0)
    found = rs.rollouts(rs.feed_back(forecaster([[0.0]], [[0.1]], [[20.0]])), np.abs(SERIES) + 0.01)
    assert found.endings[0].value == pytest.approx([19.15], abs=0.01)
    assert "leaves the data's range" in str(found)


def test_chaos_is_no_cycle():
    tent = rs.Stateless([rs.Dense([[1.0], [1.0]], [0, -0.5], "relu"), rs.Dense([[1.9, -3.8]])])
    (ending,) = rs.rollouts(rs.feed_back(tent), 0.5 + SERIES / 2, time_limit=0.2).endings
    assert ending.kind == "irregular"


def test_the_command_reports_rollouts_and_points_to_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    LATCH.replace(window=5).save("net.npz")
    np.save("series.npy", SERIES)
    check = ["check", "net.npz", "--time-limit", "1"]
    assert main(check) == 0
    assert "--feedback --window 5 --data" in " ".join(capsys.readouterr().out.split())
    loop = [*check, "--feedback", "--window", "5", "--data", "series.npy"]
    assert main(loop) == 1
    assert "the forecast is flat at -0.81" in " ".join(capsys.readouterr().out.split())
    assert main([*loop, "--json"]) == 1
    endings = json.loads(capsys.readouterr().out)["rollouts"]["endings"]
    assert sorted(round(ending["value"][0], 2) for ending in endings) == [-0.81, 0.81]
    assert main([*check, "--channels", "0"]) == 2
    assert "Add --feedback" in capsys.readouterr().err
    np.savez("pi.npz", A=0.0, B=1.0, C=1.0, D=1.0, dt=0)
    assert main([*check, "--feedback", "--controller", "pi.npz"]) == 2
    assert "continuous time" in capsys.readouterr().err


def test_free_inputs_take_their_own_columns_of_the_data():
    loop = rs.feed_back(forecaster([[0.2]], [[0.1, 0.5]], [[1.0]]), channels=1)
    report = rs.check(loop, data=np.column_stack([SERIES / 9, SERIES]), time_limit=1)
    assert report.driven.span.high == pytest.approx([0.1], abs=1e-3)
    assert report.rollouts.endings[0].value == pytest.approx([0], abs=1e-5)
    with pytest.raises(rs.InputError, match="at least 9 steps"):
        rs.rollouts(rs.feed_back(LATCH, 9), SERIES[:4])


def test_a_latch_that_forecasts_end_in_is_reached_by_the_data():
    report = rs.check(rs.feed_back(LATCH.replace(window=5)), data=SERIES, time_limit=10)
    assert [(each.kind, each.reached) for each in report.findings] == [("latch", "data")]
    advice = " ".join(report.as_dict()["next"])
    assert "add --window 5" in advice
    assert "stabilize" not in advice
