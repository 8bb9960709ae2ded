"""What a witness does to the output, against values from plain runs and from algebra."""

import numpy as np
import pytest
from scipy.optimize import brentq

import rnnstab as rs
from rnnstab.budget import Budget
from rnnstab.data import knobs
from rnnstab.dynamics.measure.effects import outcome, runaway
from rnnstab.dynamics.measure.severity import Survey

WORK = Budget(0.5)
PEDAL = rs.Box([-1, 0], [1, 1])


def survey_of(net):
    box = net.input_range
    return Survey(net, box, box.nearest_zero, knobs(net, box), np.random.default_rng(0))


def rotation(gain, cycles):
    c, s = np.cos(2 * np.pi * cycles), np.sin(2 * np.pi * cycles)
    return gain * np.array([[c, -s], [s, c]])


def outputs(net, signal):
    return net.output(net.run(signal), signal)


def whistler():
    """Saturated at rest. An input near 0.5 brings it to where its gain is 1.2."""
    readout = rs.Readout(rs.Dense([[0.5, 0]]))
    return rs.Elman(rotation(1.2, 0.1), [[4.0], [0]], [-2.0, 0.01], readout=readout)


def test_a_latch_is_sized_at_the_worst_knob_setting_and_played_without_turning_it():
    # x = tanh(2 x + 4 knob - 2.8) has two attractors only for knobs within 0.133 of 0.7.
    net = rs.Elman([[2.0]], [[3.0, 4.0]], [-2.8], input_range=PEDAL, reset_state=[-1.0])
    survey = survey_of(net)
    (found,) = survey.effects(survey.rest[None], np.zeros((0, 1)), WORK)
    assert found.settings.hits[:, 1].tolist() == [0.6, 0.7, 0.8]
    assert found.effect.size == pytest.approx(2 * brentq(lambda x: np.tanh(2 * x) - x, 0.1, 1))
    signal = survey.with_trigger(found, WORK).trigger.signal
    assert signal[:, 1] == pytest.approx(0.7)
    assert net.run(signal)[-1, 0] > 0.9
    # No input below the fold at 0.533 / 3 can do it, and the one found is not far above.
    assert 0.533 / 3 < np.abs(signal[:, 0]).max() < 0.6


def test_a_whistle_has_the_swing_and_pitch_of_its_trigger_and_a_range_of_inputs():
    net, survey = whistler(), survey_of(whistler())
    (found,) = survey.effects(np.array([[0.5]]), np.zeros((1, 2)), WORK)
    found = survey.with_trigger(survey.with_levels(found, WORK), WORK)
    heard = outputs(net, found.trigger.signal)[-1000:, 0]
    assert found.effect.size == pytest.approx(np.ptp(heard), rel=1e-2)
    assert found.effect.power == pytest.approx(heard.var(), rel=2e-2)
    pitch = np.abs(np.fft.rfft(heard - heard.mean())).argmax() / 1000
    assert found.effect.frequency == pytest.approx(pitch, abs=1e-3)
    assert 0 < len(found.levels.hits) < len(found.levels.inputs) / 2
    for level, size in zip(*found.levels, strict=True):
        swing = np.ptp(outputs(net, np.full((4000, 1), level))[-500:])
        assert size == pytest.approx(swing, abs=0.01)


@pytest.mark.parametrize(("level", "reached"), [(0.45, True), (0.1, False)])
def test_data_brings_a_whistle_on_only_by_staying_where_it_is(level, reached):
    survey = survey_of(whistler())
    (found,) = survey.effects(np.array([[0.5]]), np.zeros((1, 2)), WORK)
    passing = np.sin(np.arange(300))
    data = np.r_[passing, np.full(100, level), passing][:, None]
    found = survey.with_levels(found, WORK)
    moment = survey.with_data(found, data, np.array([False]), WORK, pauses=True).in_data
    assert (300 < moment <= 402) if reached else moment is None


@pytest.mark.parametrize(("peak", "pauses", "reached"), [(1, 1, 1), (0.05, 1, 0), (1, 0, 0)])
def test_data_that_may_stop_anywhere_can_leave_a_latch_set(peak, pauses, reached):
    survey = survey_of(rs.Elman([[2.0]], [[3.0]], reset_state=[-1.0]))
    (found,) = survey.effects(np.zeros((1, 1)), np.ones((1, 1)), WORK)
    data = peak * np.sin(np.arange(500) / 9)[:, None]
    found = survey.with_data(found, data, np.array([False]), WORK, pauses=pauses)
    assert (found.in_data is not None) == reached


def test_ringing_that_dies_away_slowly_is_no_oscillation():
    net = rs.Elman(rotation(0.9998, 0.1), activation="linear", reset_state=[1.0, 0])
    assert not outcome(net, np.zeros((1, 0)), net.reset_state[None], 5000, WORK).effects


@pytest.mark.parametrize(("ramp", "kinds"), [(0.0, ["oscillation"]), (1.0, [])])
def test_a_drifting_cell_hides_no_swing_and_is_not_taken_for_one(ramp, kinds):
    readout = rs.Readout(rs.Dense([[1.0, ramp]]))
    net = rs.Lure(
        np.diag([0.0, 1.0]), [[-2.0, 0], [0, 1]], [[1.0, 0], [0, 0]], s=[0.1, 0.1], readout=readout
    )
    found = outcome(net, np.zeros((1, 0)), np.zeros((1, 2)), 2000, WORK)
    assert [effect.kind for effect in found.effects] == kinds


def test_under_a_periodic_input_only_what_it_does_not_explain_counts():
    hold, starts = np.array([[0.1], [-0.1], [0.0]]), np.array([[1.0], [-1.0]])
    assert not outcome(rs.Elman([[0.5]], [[1.0]]), hold, starts, 2000, WORK).effects
    net = rs.Elman([[2.0]], [[1.0]], reset_state=[1.0])
    (latch,) = outcome(net, hold, starts, 2000, WORK).effects
    apart = net.run(np.tile(hold, (50, 1))) - net.run(np.tile(hold, (50, 1)), starts[1])
    assert (latch.kind, latch.size) == ("latch", pytest.approx(apart[-3:].max()))
    (swing,) = outcome(net.replace(W=[[-2.0]]), hold, starts, 2000, WORK).effects
    assert (swing.kind, swing.frequency) == ("oscillation", pytest.approx(0.5, abs=1e-3))


@pytest.mark.parametrize(("bias", "from_reset"), [(1.0, True), (-1.0, False)])
def test_an_escape_has_no_bound_and_may_need_another_start(bias, from_reset):
    net = rs.Elman([[2.0]], b=[bias], activation="relu")
    found = runaway(net, np.zeros((1, 0)), np.array([5.0]), 100, WORK)
    assert (found.size, found.from_reset) == (np.inf, from_reset)
