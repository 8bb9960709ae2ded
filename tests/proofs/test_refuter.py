import numpy as np
import pytest
from zoo import KINDS, network

import rnnstab as rs
from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.program.evaluation import step
from rnnstab.search.certify import Refuter
from rnnstab.search.equilibria import solve_periodic
from rnnstab.search.refute import periodic, witnesses
from rnnstab.search.refute.amplified import amplified
from rnnstab.search.refute.leashed import LIMIT, leashed
from rnnstab.search.refute.population import Population
from rnnstab.search.refute.search_space import SearchSpace
from rnnstab.search.refute.stiff import run_on, settled


def unit_box(net):
    return Box(-np.ones(net.input_size), np.ones(net.input_size))


def hidden_latch(inputs=12):
    """The last unit latches only near one corner of the box, beside a slow mode that never does."""
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], inputs)
    U = np.array([np.zeros(inputs), 0.3 * signs])
    return rs.Elman(np.diag([0.999, 1.05]), U, [0.0, -0.28 * inputs])


@pytest.mark.parametrize("kind", KINDS)
def test_a_gain_of_one_changes_nothing(kind):
    net, rng = network(kind), np.random.default_rng(0)
    x, u = rng.uniform(-1, 1, (4, net.state_size)), rng.uniform(-1, 1, (4, net.input_size))
    moved = step(amplified(net.program), x, np.c_[u, np.ones(4)])
    np.testing.assert_allclose(moved, net.step(x, u), atol=1e-14)


@pytest.mark.parametrize("kind", ["elman", "leaky", "gru_before", "lstm"])
def test_each_run_has_its_own_gain_on_the_recurrent_weights(kind):
    net, rng, gains = network(kind), np.random.default_rng(0), [0.5, 2.0]
    x, u = rng.uniform(-1, 1, (2, net.state_size)), rng.uniform(-1, 1, (2, net.input_size))
    expected = [net.with_scale(gain).step(x[k], u[k]) for k, gain in enumerate(gains)]
    np.testing.assert_allclose(step(amplified(net.program), x, np.c_[u, gains]), expected)


def test_a_latch_that_a_slow_mode_hides_is_found_whatever_the_seed():
    net = hidden_latch()
    refuters = (Refuter(net, unit_box(net), seed, lambda _: None) for seed in (1, 2))
    first, second = (refuter.thoroughly(1, Budget()).witness for refuter in refuters)
    assert first.period == 1
    np.testing.assert_array_equal(first.inputs, second.inputs)
    # Slopes are at most 1, so two equilibria need the second unit's drive within this of zero.
    assert abs(first.inputs[0] @ net.U[1] + net.b[1]) < 0.01


def test_the_distance_to_a_witness_is_near_the_gain_that_is_missing():
    net = rs.Elman([[-0.8]], [1.0])
    population = Population(SearchSpace(net, unit_box(net), 0), 48, 48, [1])
    assert not any(population.round(Budget()) for _ in range(3))
    assert 0.95 < 0.8 * np.exp(population.distance) < 1.2


def test_threads_change_nothing(monkeypatch):
    net, traces = network("gru", units=13, scale=0.5), []
    monkeypatch.setattr("rnnstab.search.refute.population.CLIMBS_PER_ROUND", 3)
    for threshold in (0, np.inf):
        monkeypatch.setattr(periodic, "_THREADED_NUMBERS", threshold)
        space = SearchSpace(net, unit_box(net), 0)
        lanes = [periodic.Lane(space.seeded(k), [8], constant=False) for k in range(2)]
        outcomes = list(periodic._climb(lanes, 6, 0.0, Budget()))
        assert outcomes == [None] * 6
        traces.append([lane._population._now.inputs for lane in lanes])
    np.testing.assert_array_equal(*traces)


@pytest.mark.parametrize(("units", "gaining", "rounds"), [(3, 0, 4), (20, 0, 42), (20, 20, 62)])
def test_the_search_goes_on_only_while_it_gains(units, gaining, rounds, monkeypatch):
    net, distances = network("elman", units=units), iter(5 * 0.85 ** np.arange(gaining))

    def one_round(lane, budget):
        lane.distance = next(distances, np.inf)

    monkeypatch.setattr(periodic.Lane, "round", one_round)
    space = SearchSpace(net, unit_box(net), 0)
    assert len(list(periodic.climb_periodic(space, 0, 12, Budget(30), persist=True))) == rounds


def test_no_dense_step_begins_without_the_time_for_it(monkeypatch):
    net = rs.Elman(2 * np.eye(1500), np.ones(1500))
    monkeypatch.setattr(witnesses, "jacobian", None)
    assert Refuter(net, unit_box(net), 0, lambda _: None).quickly(Budget(1)) is None
    assert witnesses.refute_with(net, np.zeros((1, 1500)), np.zeros((1, 1)), Budget(1)) is None


def counting_lstm(feedback):
    """Both cells keep all but 1e-5 of themselves. The first counts, and the second feeds back."""
    W, b = np.zeros((8, 2)), np.array([0, 0, 11.5, 11.5, 0.5, 0.01, 5, 5])
    W[5, 1] = feedback
    return rs.LSTM(W, np.full((8, 1), 1e-3), b)


def test_the_leash_holds_cells_and_leaves_other_networks_alone():
    program, x = leashed(counting_lstm(1.0).program), np.array([0.0, 0.0, 100.0, 0.1])
    held, free = step(program, x, np.zeros(1)), counting_lstm(1.0).step(x, np.zeros(1))
    np.testing.assert_array_equal(held, np.minimum(free, LIMIT))
    assert leashed(gru := network("gru").program) is gru


def test_long_runs_tell_a_latch_from_a_slow_cell_and_implicit_steps_reach_its_orbits():
    pairs, u = np.array([[[0, 0, 1, 1.0]], [[0, 0, -1, -1.0]]]), np.zeros((1, 4, 1))
    calm, latch = (leashed(counting_lstm(feedback).program) for feedback in (-0.1, 1.0))
    assert not run_on(calm, pairs, u, Budget(1)).lasts[0]
    runs = run_on(latch, pairs, u, Budget(1))
    assert runs.lasts[0]
    ends = np.array([settled(latch, x, u[0, :1], Budget(1)) for x in runs.ends[:, 0]])
    net = counting_lstm(1.0)
    points = solve_periodic(net.program, ends, u[0, :1]).points
    assert np.abs(points).max() > 1e4
    assert witnesses.refute_with(net, points, u[0, :1], Budget(1)).witness.kind == "two_orbits"
