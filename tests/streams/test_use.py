"""Aging, context and windows, against their definitions written out with plain loops."""

import math

import numpy as np
import pytest

import rnnstab as rs
from rnnstab import arguments
from rnnstab.budget import Budget
from rnnstab.dynamics.measure.use import Questions, measure_use

DATA = np.random.default_rng(0).uniform(-1, 1, (200, 1))


def use_of(model, data=DATA, duration=None, within_db=-40, window=None, work=3.0):
    asked, rest = Questions.of(model, duration, within_db, window, None), np.zeros(data.shape[1])
    return measure_use(model, data, rest, asked, Budget(work), probed=False, tell=lambda _: None)


def outputs(net, data):
    return net.output(net.run(data), data)


def level(errors, y):
    return 10 * math.log10(np.mean(errors**2) / np.mean((y - y.mean(axis=0)) ** 2))


def slow_and_quick(keep, head="linear"):
    readout = rs.Readout(rs.Dense([[1.0, 4.0]], activation=head))
    weights = np.diag([keep, 0.5])
    return rs.Elman(weights, [[0.0], [1.0]], [1e-3, 0.0], activation="linear", readout=readout)


def test_aging_follows_its_definition():
    net, passes = slow_and_quick(0.999), 60
    y = outputs(net, np.tile(DATA, (passes, 1))).reshape(passes, 200, 1)[:, 100:]
    levels = np.array([level(later - y[0], y[0]) for later in y[1:]])
    ages = 200 * np.arange(1, passes) + 100
    use = use_of(net, duration=200 * passes + 199, within_db=-15)
    np.testing.assert_allclose(use.aging.levels, levels, atol=1e-6)
    assert use.aging.levels_off_after == ages[np.argmax(levels > levels[-1] - 1)]
    assert use.aging.reset_interval == ages[np.argmax(levels > -15)] > ages[0]
    assert use.aging.peak == pytest.approx(np.abs(y[-1] - y[0]).max())
    assert use.aging.changed is None
    assert use.silence.db == pytest.approx(levels[-1], abs=1e-6)  # the same variance divides it
    assert use.reset.db == pytest.approx(level(outputs(net, DATA[100:]) - y[0], y[0]))


def test_an_integrator_never_levels_off_and_changes_decisions():
    net = slow_and_quick(1.0, "logistic")
    y = outputs(net, np.tile(DATA, (700, 1))).reshape(700, 200)[:, 100:]
    assert use_of(net, duration=2000).aging.levels_off_after is None
    aging = use_of(net, duration=140_000).aging
    assert aging.changed == ((y[-1] > 0.5) != (y[0] > 0.5)).sum() > 0
    assert aging.steps == 140_000
    assert len(aging.levels) < 500


def test_a_model_that_forgets_needs_no_reset_however_long_it_runs():
    report = rs.check(slow_and_quick(0.5), data=DATA, duration="24h", sample_rate=48_000)
    assert report.aging_db < -200
    assert (report.reset_interval, report.levels_off_after) == (None, 0)
    assert report.use.aging.steps == 24 * 3600 * 48_000


@pytest.mark.parametrize("seed", range(3))
def test_context_and_window_follow_their_definitions(seed):
    rng = np.random.default_rng(seed)
    net = rs.GRU(rng.normal(size=(9, 3)) / 2, rng.normal(size=(9, 1)), rng.normal(size=9))
    y = outputs(net, DATA)[100:]
    windows = np.stack([DATA[t - 59 : t + 1] for t in range(100, 200)], axis=1)
    levels = [level(outputs(net, windows[-n:])[-1] - y, y) for n in range(1, 60)]
    needed = max(n for n in range(1, 60) if levels[n - 1] > -40) + 1
    use = use_of(net, window=3)
    assert use.context.steps == needed
    assert use.window.kept.db == pytest.approx(levels[2])
    assert not use.window.enough
    assert use_of(net.replace(window=needed)).window.enough


def test_what_the_data_is_too_short_for_is_none():
    use = use_of(slow_and_quick(1.0), duration=399, within_db=-60, window=200)
    assert (use.aging, use.context.steps, use.window.kept) == (None, None, None)
    assert len(use.notes) == 2


def test_durations_as_people_type_them():
    typed = ["1h", "60 min", "1:00:00", "0.5h30m", "3.6e5", 360_000]
    assert {arguments.duration(text, 100) for text in typed} == {360_000}
    for text in ("1,5h", "100,000", "soon", "-1h", "inf", "nan", 0, True):
        with pytest.raises(rs.InputError, match="duration must be"):
            arguments.duration(text, 100)
    with pytest.raises(rs.InputError, match="needs a sample rate"):
        arguments.duration("1h", None)


@pytest.mark.parametrize(
    ("name", "frame", "hop", "spectrum", "expected"),
    [
        ("dtln_model1_lstm2x128", 512, 128, "magnitude", {2: -20.0, 3: -13.4, 6: -9.8}),
        ("silero_vad_16k_op15_lstm128", 576, 512, None, {2: -28.1, 6: -22.1}),
    ],
)
def test_published_models_age_as_they_do_on_onnxruntime(
    corpus, name, frame, hop, spectrum, expected
):
    data = rs.frames(corpus / "series" / "speech_jfk_16k.wav", frame, hop, spectrum=spectrum)
    path = corpus / "models" / f"{name}.onnx"
    model = rs.load_stream(path, width=data.width, sample_rate=data.sound_rate).as_run
    aging = use_of(model, data.samples, 6 * len(data.samples), work=0.01).aging
    assert {number: aging.levels[number - 2] for number in expected} == pytest.approx(
        expected, abs=0.1
    )
