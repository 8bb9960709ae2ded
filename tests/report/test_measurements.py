import itertools
import math
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
import scipy.stats
import zoo

import rnnstab as rs
from rnnstab.budget import Budget
from rnnstab.dynamics.measure.basins import Basin, basin
from rnnstab.dynamics.measure.exponents import driven_drift, lyapunov_exponent, merging
from rnnstab.dynamics.measure.settling import settle, with_only_equilibrium
from rnnstab.dynamics.measure.trigger import find_trigger
from rnnstab.running.long_runs import playing

NO_INPUT = np.zeros(0)
QUICK = Budget(0.2)


def rng():
    return np.random.default_rng(0)


def exponent_of(net, data, skip=0):
    return lyapunov_exponent(
        net, net.reset_state[None], playing(data), len(data), skip=skip, budget=Budget(), rng=rng()
    )


def lstm_with_a_counting_cell():
    """Cell 1 never forgets, and gains a little at each step."""
    b = np.array([0, 0, 0, 0, 50, 0, 0.5, 0.01, 0.5, 0, 0, 0.0])
    U = np.zeros((12, 1))
    U[6] = 1.0
    return rs.LSTM(np.zeros((12, 3)), U, b)


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_warmup_is_the_last_step_outside_the_tolerance(kind):
    net, u = zoo.network(kind, scale=0.6), np.array([0.3, -0.2])
    u = u[: net.input_size]
    states = np.vstack([net.reset_state, net.run(np.tile(u, (3000, 1)))])
    outside = np.flatnonzero(np.abs(states - states[-1]).max(axis=1) > 1e-6)
    found = settle(net, u, tol=1e-6, budget=QUICK)
    assert found.warmup_steps == max(outside, default=-1) + 1
    np.testing.assert_allclose(found.state, states[-1], atol=1e-11)


def test_warmup_waits_for_a_transient_that_comes_back():
    # A delay line passes a tiny value along, and its last tap amplifies it.
    W = np.diag([1.0] * 58 + [1e7], -1)
    net = rs.Elman(W, activation="linear", reset_state=1e-8 * np.eye(60)[0])
    assert settle(net, NO_INPUT, tol=1e-6, budget=QUICK).warmup_steps == 60


def test_a_run_that_creeps_off_a_saddle_is_followed_to_its_end():
    found = settle(rs.Elman([[1.05]], b=[1e-18]), NO_INPUT, tol=1e-6, budget=QUICK)
    assert found.state[0] == pytest.approx(0.37070573, abs=1e-6)


def test_a_slow_unit_is_not_taken_to_be_at_rest():
    net = rs.Elman(np.zeros((2, 2)), b=[1.0, 1.0], leak=[1.0, 1e-15])
    found = settle(net, NO_INPUT, tol=1e-6, budget=Budget(0.01))
    assert found.warmup_steps is None
    assert found.drift.units.tolist() == [1]


def test_a_proved_equilibrium_is_found_before_the_run_gets_there():
    net = rs.Elman([[0.0]], b=[1.0], leak=1e-8)
    found = settle(net, NO_INPUT, tol=1e-6, budget=Budget(0.01))
    found = with_only_equilibrium(net, NO_INPUT, found, QUICK)
    assert found.state[0] == pytest.approx(math.tanh(1), abs=1e-6)
    assert found.warmup_steps is None


@pytest.mark.parametrize(
    ("net", "ending"),
    [
        (rs.Elman([[-2.0]], b=[0.1]), "oscillates"),
        (rs.Elman([[1.2, -0.3], [0.3, 1.2]], b=[0.01, 0]), "oscillates"),
        (rs.Elman([[2.0]], b=[1.0], activation="relu"), "overflows"),
        (rs.Elman([[1.0]], b=[1.0], activation="relu"), "drifts"),
    ],
)
def test_runs_that_never_rest(net, ending):
    found = settle(net, NO_INPUT, tol=1e-6, budget=QUICK)
    assert (found.ending, found.state, found.warmup_steps) == (ending, None, None)


@pytest.mark.parametrize("seconds", [0.0003, 0.001, 0.003])
def test_slow_settling_is_not_drift(seconds):
    net = rs.Elman([[0.0]], b=[1.0], leak=1e-3)  # it rests from step 13,537
    found = settle(net, NO_INPUT, tol=1e-9, budget=Budget(seconds))
    assert (found.ending, found.drift) == ("unfinished", None)


def test_a_run_that_the_clock_cut_short_is_not_said_to_drift(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 100)
    net = rs.Elman([[0.0]], b=[1.0], leak=1e-5)
    found = settle(net, NO_INPUT, tol=1e-6, budget=Budget.lasting(0.9))
    assert found.last.stop > 256
    assert (found.ending, found.drift) == ("unfinished", None)


def test_growth_that_slows_but_never_ends_is_drift():
    # x' = x + σ(-x) grows like log k.
    net = rs.Lure([[1.0]], [[1.0]], [[-1.0]], activation="logistic")
    assert settle(net, NO_INPUT, tol=1e-6, budget=Budget(0.003)).ending == "drifts"


def test_slow_settling_under_data_is_not_drift():
    net, data = rs.Elman([[0.0]], [[0.01]], [1.0], leak=5e-4), rng().uniform(-1, 1, (4000, 1))
    assert driven_drift(net, exponent_of(net, data), playing(data), QUICK) is None


@pytest.mark.parametrize(
    ("net", "decides"),
    [
        (rs.Elman(4 * rng().standard_normal((40, 40)) / 40**0.5, b=0.1), True),
        (rs.Elman([[1.2, -0.3], [0.3, 1.2]], b=[0.01, 0]), False),
        (rs.Elman([[1.05]], b=[1e-18]), False),
        (rs.Elman([[2.0]], b=[1.0], activation="relu"), False),
        (lstm_with_a_counting_cell(), False),
    ],
)
def test_rounding_decides_only_a_chaotic_run(net, decides):
    found = settle(net, np.zeros(net.input_size), tol=1e-6, budget=Budget(0.02))
    assert found.rounding_decides == decides


def test_a_chaotic_run_ends_the_same_way_the_second_time_in_a_process():
    script = """
import numpy as np, rnnstab as rs
from rnnstab.budget import Budget
from rnnstab.dynamics.measure.settling import settle
net = rs.Elman(np.random.default_rng(0).normal(size=(40, 40)), b=0.1)
first, second = (settle(net, np.zeros(0), tol=1e-6, budget=Budget(0.3)) for _ in range(2))
assert first.rounding_decides and (first.last.last == second.last.last).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_drift_names_the_cell_at_rest_and_under_data():
    net = lstm_with_a_counting_cell()
    drift = settle(net, np.zeros(1), tol=1e-6, budget=QUICK).drift
    assert drift.units.tolist() == [4]
    assert drift.per_step[0] == pytest.approx(0.5 * math.tanh(0.01))
    data = rng().uniform(-1, 1, (4000, 1))
    assert driven_drift(net, exponent_of(net, data), playing(data), QUICK).units.tolist() == [4]


def test_a_trend_in_the_data_is_not_drift():
    net, ramp = rs.Elman([[0.5]], [[1.0]]), np.linspace(0, 1, 4000)[:, None]
    assert driven_drift(net, exponent_of(net, ramp), playing(ramp), QUICK) is None


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_exponent_matches_a_product_of_jacobians(kind):
    net = zoo.network(kind, scale=1.0, units=6)
    data = rng().uniform(-1, 1, (1500, net.input_size))
    before = np.vstack([net.reset_state, net.run(data)[:-1]])
    v, total = rng().standard_normal(net.state_size), 0.0
    v /= np.linalg.norm(v)
    for jacobian in net.jacobian(before, data):
        v = jacobian @ v
        if not v.any():
            total = -math.inf
            break
        total += math.log(np.linalg.norm(v))
        v /= np.linalg.norm(v)
    assert exponent_of(net, data).value == pytest.approx(total / len(data), abs=1e-9)


@pytest.mark.parametrize("gain", [1e-120, 0.5, 3.0, 1e120])
def test_exponent_survives_extreme_gains(gain):
    found = exponent_of(rs.Elman([[gain]]), np.zeros((2000, 0)), skip=10)
    assert found.value == pytest.approx(math.log(gain))


def test_exponent_of_a_run_that_overflows_comes_from_its_finite_part():
    found = exponent_of(rs.Elman([[2.0]], b=[1.0], activation="linear"), np.zeros((5000, 0)))
    assert found.overflowed
    assert found.value == pytest.approx(math.log(2))


def test_a_million_samples_need_no_more_memory_than_a_few():
    net, data = zoo.network("gru", units=4, inputs=1), rng().uniform(-1, 1, (1_000_000, 1))
    exponent_of(net, data[:30_000])  # loads the compiled loop
    tracemalloc.start()
    found = exponent_of(net, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.steps == len(data)
    assert peak < data.nbytes


def test_memory_is_the_time_that_runs_take_to_merge():
    feed = playing(rng().uniform(-1, 1, (500, 1)))
    halving = rs.Elman([[0.5]], [[1.0]], activation="linear")
    starts = np.array([[0.0], [1.0], [-0.25]])
    assert merging(halving, starts, feed, 500, tol=1e-6, budget=QUICK).memory_steps == 20
    latched = merging(rs.Elman([[5.0]], [[0.1]]), starts, feed, 500, tol=1e-6, budget=QUICK)
    assert (latched.memory_steps, latched.apart) == (None, 1)


def test_patience_is_for_runs_that_are_not_closing_in():
    feed, starts = playing(np.zeros((5000, 0))), np.array([[0.5], [-0.5]])
    slow, latched = (
        merging(net, starts, feed, 5000, tol=1e-6, budget=QUICK, patience=200)
        for net in (rs.Elman([[0.99]], activation="linear"), rs.Elman([[2.0]]))
    )
    assert slow.memory_steps == math.ceil(math.log(1e-6) / math.log(0.99))
    assert latched.steps < 300
    assert not latched.closing


def test_share_of_starts_and_its_bound():
    net = rs.Elman([[4.0]], b=[1.0])
    rest = settle(net, NO_INPUT, tol=1e-6, budget=QUICK).state
    found = basin(net, NO_INPUT, rest, tol=1e-6, warmup=20, budget=QUICK, rng=rng())
    true_share = (1 + 0.33745) / 2  # the basin ends at the saddle
    assert found.share - 0.06 < found.lower_bound < found.share
    assert found.share == pytest.approx(true_share, abs=0.08)
    assert found.stopped == len(found.others) == found.starts - found.reached


@pytest.mark.parametrize(("reached", "starts"), [(0, 20), (7, 20), (300, 300)])
def test_bound_is_clopper_pearson(reached, starts):
    exact = scipy.stats.binomtest(reached, starts, alternative="greater").proportion_ci(0.95).low
    assert Basin(starts, reached, 0, 1, None).lower_bound == pytest.approx(exact)


def trigger_for(net, hints, hold=((0.0,),), reach=1.0):
    box = np.full(net.input_size, reach)
    return find_trigger(
        net, np.array(hold), np.array(hints), -box, box, budget=Budget(0.5), rng=rng()
    )


def test_trigger_flips_a_latch_and_leaves_the_knob_alone():
    net = rs.Elman([[2.0]], [[2.0, 2.0]], [0.1])
    signal = trigger_for(net, [[-0.1]], hold=[[0.0, 0.0]]).signal
    assert net.run(signal)[-1, 0] < -0.9 < 0.9 < net.run(0 * signal)[-1, 0]
    assert np.abs(signal).max() <= 1
    assert not signal[:, 1].any()


def test_trigger_that_no_constant_input_can_be():
    # Units 0 and 1 detect a large step of the input, which alone sets the latch, unit 2.
    W, U, b = [[0, 0, 0], [-16, 0, 0], [0, 12, 12]], [[20], [16], [0]], [0, -12, -6]
    net = rs.Elman(W, U, b, "logistic", reset_state=[1.0, 0, 0])
    constants = np.tile(np.linspace(-1, 1, 21)[:, None], (200, 1, 1))
    assert net.run(constants)[-1, :, 2].max() < 0.5
    assert net.run(trigger_for(net, [[0.5, 0, 1]]).signal)[-1, 2] > 0.9


def test_no_trigger_is_invented():
    out_of_reach = rs.Elman([[4.0]], [[0.1]], [0.5])
    assert trigger_for(out_of_reach, [[-1.0]]) is None
    one_cycle = rs.Elman([[1.2, -0.3], [0.3, 1.2]], [[1.0], [0.0]], [0.01, 0])
    assert trigger_for(one_cycle, [[0.5, 0.5], [-0.3, 0.2]]) is None
