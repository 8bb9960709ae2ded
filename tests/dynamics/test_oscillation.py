import numpy as np
import pytest

import rnnstab as rs
from rnnstab.dynamics.measure.oscillation import oscillation, tones

NO_INPUT = np.zeros(0)


def rotation(period, gain):
    c, s = np.cos(2 * np.pi / period), np.sin(2 * np.pi / period)
    return gain * np.array([[c, -s], [s, c]])


@pytest.mark.parametrize("period", [2.7, 24.0, 57.31, 400.123])
def test_a_linear_oscillator_has_its_own_period_and_swing(period):
    net = rs.Elman(rotation(period, 1.0), activation="linear")
    found = oscillation(net, np.array([0.3, 0.0]), NO_INPUT)
    assert found.frequency == pytest.approx(1 / period, rel=1e-5)
    assert found.swing == pytest.approx(0.6, rel=1e-2)
    assert found.repeats == (period < 50)
    assert (found.period * found.frequency) == pytest.approx(10 if period == 2.7 else 1)


def test_a_flip_is_at_half_the_sample_rate():
    found = oscillation(rs.Elman([[-3.0]]), np.array([0.99490153]), NO_INPUT)
    assert (found.period, found.frequency, found.repeats) == (2, 0.5, True)
    assert tones(np.cos(np.pi * np.arange(100))[:, None], 1) == [0.5]


def test_rest_drift_and_overflow_have_no_frequency():
    def measured(gain, bias):
        return oscillation(rs.Elman([[gain]], b=[bias], activation="linear"), np.ones(1), NO_INPUT)

    assert measured(0.5, 0.5)[:3] == (1, None, 0.0)
    assert measured(1.0, 0.1)[:2] == (None, None)
    assert measured(2.0, 0.0) is None
