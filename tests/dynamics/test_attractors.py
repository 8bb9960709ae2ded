"""`attractors`, against maps whose attractors are known and against plain simulation."""

import json
import pickle
from pathlib import Path

import mpmath
import numpy as np
import pytest
import zoo
from scipy.linalg import block_diag

import rnnstab as rs
from rnnstab.cli import main
from rnnstab.dynamics.attractors.floquet import enclosure, is_attracting
from rnnstab.search.equilibria import orbits_from, polish


def rotation(period, gain):
    c, s = np.cos(2 * np.pi / period), np.sin(2 * np.pi / period)
    return gain * np.array([[c, -s], [s, c]])


def sine(period, amplitude=1.0):
    return amplitude * np.sin(2 * np.pi * np.arange(period) / period)


def turn_length(states):
    """The mean steps between rising crossings of the mean."""
    x = states[:, 0] - states[:, 0].mean()
    k = np.flatnonzero((x[:-1] < 0) & (x[1:] >= 0))
    times = k - x[k] / (x[k + 1] - x[k])
    return (times[-1] - times[0]) / (len(times) - 1)


# A latch beside an oscillator: two invariant circles.
TWO_CIRCLES = rs.Elman(block_diag(rotation(17.3, 1.2), 2.0), U=[1.0, 0, 0])
# The tent map, x -> 1.9 min(x, 1 - x), whose exponent is ln 1.9.
TENT = rs.Lure([[1.9]], [[-3.8]], [[1.0]], [-0.5], activation="relu")


def test_a_latch_has_two_proved_points_with_the_shares_of_their_basins():
    net = rs.Elman([[2.0]], b=[0.2])
    found = rs.attractors(net, starts=np.linspace(-1, 1, 201))
    low, edge, high = rs.fixed_points(net).states[:, 0]
    assert [(a.kind, a.period, a.swing, a.proved) for a in found] == [("point", 1, 0, True)] * 2
    assert [a.states[0, 0] for a in found] == pytest.approx([high, low])
    assert found[0].multipliers == pytest.approx([2 * (1 - high**2)])
    assert found[1].share == pytest.approx((edge + 1) / 2, abs=0.005)
    assert (found.ends == (found.starts[:, 0] < edge)).all()


def test_the_phases_of_a_cycle_are_one_attractor_and_the_proof_holds_the_true_orbit():
    (cycle,) = rs.attractors(rs.Elman([[-3.0]]))
    assert (cycle.kind, cycle.period, cycle.frequency, cycle.share) == ("cycle", 2, 0.5, 1)
    assert cycle.proved
    with mpmath.workdps(40):
        exact = mpmath.findroot(lambda x: mpmath.tanh(3 * x) - x, 1)
        assert abs(abs(cycle.states[0, 0]) - exact) <= cycle.radii[0, 0] < 1e-10
    assert cycle.swing == pytest.approx(2 * float(exact))
    assert cycle.multipliers == pytest.approx([float(3 * (1 - exact**2)) ** 2])


def test_no_proof_is_given_of_a_saddle_cycle_or_of_a_longer_period():
    net, none = rs.Elman(np.diag([-3.0, 1.01])), np.zeros((1, 0))
    x = polish(net.program, np.array([[0.99, 0.0]]), np.zeros((2, 0))).points
    orbit = orbits_from(net.program, x, np.zeros((4, 0)))[0]
    radii = enclosure(net, orbit[:2], none)
    assert radii is not None
    assert not is_attracting(net, orbit[:2], radii, none, 0.5)  # even if told that it attracts
    assert enclosure(net, orbit[:4], none) is None


@pytest.mark.parametrize("period", [2.37, 7.3, 12, 57, 400])
def test_an_oscillation_has_the_period_and_swing_of_a_long_run(period):
    net = rs.Elman(rotation(period, 1 + 1 / (period + 3)))
    (circle,) = rs.attractors(net, starts=16)
    run = net.run(40_000, [0.5, 0.0])[10_000:]
    assert (circle.kind, circle.share, circle.proved) == ("circle", 1, False)
    assert circle.period == pytest.approx(turn_length(run), rel=1e-4)
    assert circle.swing == pytest.approx(np.ptp(run, axis=0).max(), rel=1e-3)
    np.testing.assert_allclose(net.step(circle.states[:-1]), circle.states[1:], atol=1e-12)


def test_circles_are_told_apart_and_have_a_neutral_multiplier():
    found = rs.attractors(TWO_CIRCLES)
    assert [a.kind for a in found] == ["circle"] * 2
    sides = np.sign([a.states[0, 2] for a in found])
    assert (sides[found.ends] == np.sign(found.starts[:, 2])).all()
    assert found.ends_from([[0.1, 0, sides[1]], [0, 0.9, sides[0]]]).tolist() == [1, 0]
    along, _, latch = found[0].multipliers.real
    assert along == pytest.approx(1, abs=1e-4)
    assert latch == pytest.approx((2 * (1 - 0.957504**2)) ** found[0].period, rel=1e-2)
    assert pickle.loads(pickle.dumps(found))[1].period == found[1].period


@pytest.mark.parametrize(
    ("W", "kind"),
    [
        (block_diag(rotation(7.3, 1.2), rotation(17.9, 1.1)), "torus"),
        (block_diag(rotation(7.3, 1.2), -2.0), "circle"),  # two curves, visited in turn
        (rotation(17.3, 0.999), "point"),  # a slow spiral is no circle
    ],
)
def test_kinds_that_look_like_one_circle(W, kind):
    assert [(a.kind, a.share) for a in rs.attractors(rs.Elman(W), starts=8)] == [(kind, 1)]


def test_chaos_has_its_exponent_and_no_period():
    found = rs.attractors(TENT, starts=[0.1, 0.3, 0.77, -0.1, 1.2], max_steps=2048)
    (chaos,) = found
    assert (chaos.kind, chaos.period, chaos.share, found.escaped) == ("chaos", None, 0.6, 0.4)
    assert chaos.exponents == pytest.approx([np.log(1.9)])
    assert chaos.swing == pytest.approx(0.95 - 0.095, abs=0.01)


def test_chaos_in_narrow_bands_around_a_cycle_is_no_circle():
    """A faint chaotic unit drives a strongly locked cycle of 13 steps."""
    shift = np.roll(np.eye(13), 1, axis=0)
    A = block_diag(np.zeros((13, 13)), [[1.9]])
    A[0, -1] = 0.002
    # Each unit of the ring passes on a clipped copy of itself, which is made of two ReLUs.
    B = block_diag(np.hstack([shift, -shift]), [[-3.8]])
    C = block_diag(np.vstack([3 * np.eye(13)] * 2), [[1.0]])
    net = rs.Lure(A, B, C, [1] * 13 + [-1] * 13 + [-0.5], activation="relu")
    start = np.append(2.0 * (np.arange(13) < 6), 0.3)
    assert [a.kind for a in rs.attractors(net, starts=start, max_steps=2048)] == ["chaos"]


def test_a_pi_controller_that_is_too_aggressive_makes_the_loop_oscillate():
    head = rs.Readout(rs.Dense([[1.0]]))
    plant = rs.Elman([[0.5]], U=[1.0], leak=0.3, readout=head)

    def loop(gain):  # with a step of delay
        controller = ([[1.0, 0], [gain, 0]], [[1.0], [gain]], [[0, 1.0]], [[0.0]])
        return rs.feed_back(plant, controller=controller, saturation=2)

    (point,) = rs.attractors(loop(0.1), 0.2, starts=8)
    assert (point.proved, point.outputs[0, 0]) == (True, pytest.approx(0.2))
    (swinging,) = rs.attractors(loop(2.5), 0.2, starts=8)
    outputs = loop(2.5).output(loop(2.5).run(np.full(20_000, 0.2))[10_000:], 0.2)
    assert 1 / swinging.frequency == pytest.approx(turn_length(outputs), rel=1e-3)
    assert swinging.swing == pytest.approx(np.ptp(outputs), rel=1e-2)
    wound_up = rs.attractors(loop(0.1), 5.0, starts=4, max_steps=2048)
    assert wound_up.escaped == 1
    assert wound_up.growing in range(loop(0.1).state_size)[loop(0.1).state_parts["controller"]]


def test_a_chaotic_transient_is_no_attractor():
    leaky = rs.Lure([[2.0005]], [[-4.001]], [[1.0]], [-0.5], activation="relu")
    found = rs.attractors(leaky, starts=np.random.default_rng(0).random(64))
    assert not found
    assert found.escaped > 0.9


@pytest.mark.parametrize(
    ("period", "amplitude", "kind", "response"),
    [(21, 0.3, "cycle", 21), (7, 0.5, "cycle", 21), (13, 0.02, "circle", None)],
    ids=["locked", "subharmonic", "beating"],
)
def test_a_forced_oscillator(period, amplitude, kind, response):
    net, u = rs.Elman(rotation(20, 1.3), U=[1.0, 0]), sine(period, amplitude)
    (found,) = rs.attractors(net, np.tile(u, 2)[:, None], starts=32)
    assert (found.kind, found.proved) == (kind, kind == "cycle")
    assert found.period == (response or pytest.approx(turn_length(found.states), rel=1e-3))
    run = net.run(np.resize(u, len(found.states) - 1), found.states[0])
    np.testing.assert_allclose(run, found.states[1:], atol=1e-9)


def test_an_attractor_that_only_another_phase_reaches_is_unreached():
    net, u = rs.Elman([[1.5]], U=[1.0], leak=0.2), 0.3 * np.array([1, 1, -1, -1])
    found = rs.attractors(net, u, starts=[0.0] * 16)
    assert [(a.period, a.share) for a in (*found, *found.unreached)] == [(4, 1), (4, 0)]
    assert found.unreached[0].proved
    np.testing.assert_allclose(np.roll(-found[0].states, 2, 0), found.unreached[0].states)


@pytest.mark.parametrize(
    ("net", "kinds", "escaped"),
    [
        (rs.Elman([[1.0]], b=[0.1], activation="linear"), [], 1),
        (rs.Elman(rotation(17.3, 1.002), activation="linear"), [], 1),
        (rs.Elman(rotation(17.31, 1.0), activation="linear"), ["continuum"], 0),
        (rs.Elman(np.diag([1.0, 0.5]), activation="hard_tanh"), ["continuum"], 0),
        (rs.Elman([[1.0]]), [], 0),  # it closes in too slowly to tell
    ],
    ids=["integrator", "growing", "neutral", "line", "marginal"],
)
def test_runs_that_reach_no_attractor_are_counted(net, kinds, escaped):
    found = rs.attractors(net, starts=8, max_steps=4096)
    assert ([a.kind for a in found], found.escaped) == (kinds, escaped)
    assert sum(a.share for a in found) + found.escaped + found.unsettled == 1
    assert not any(a.proved for a in found)


def test_a_start_on_a_saddle_and_a_very_slow_latch():
    (point,) = rs.attractors(rs.Elman([[2.0]]), starts=[0.0])
    assert abs(point.states[0, 0]) == pytest.approx(0.957504)
    slow = rs.attractors(rs.Elman([[2.0]], leak=1e-4), starts=[-0.5, 0.3, 0.9], max_steps=2048)
    assert [(a.proved, a.share) for a in slow] == [(True, 2 / 3), (True, 1 / 3)]


def test_a_nam_model_is_followed_with_the_curves_that_it_is_played_with():
    net = rs.Elman([[0.998]], arithmetics=("fast-tanh",))  # whose slope at 0 is 1.0043
    found = rs.attractors(net, starts=[-0.5, 0.5])
    assert found.fast_tanh
    assert [a.proved for a in found] == [True, True]
    assert found[0].states == pytest.approx(-found[1].states)
    assert "exact" in rs.fixed_points(net).assumptions[-1]


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_every_kind_of_network_ends_where_plain_runs_do(kind):
    net = zoo.network(kind, 1, units=4, scale=4.0)
    found = rs.attractors(net, starts=12)
    with np.errstate(all="ignore"):
        last = net.run(np.zeros((5000, net.input_size)), found.starts)[-1]
    assert not found.unsettled
    for x, end in zip(last, found.ends, strict=True):
        if end >= 0:
            gap = np.abs(found[end].states - x).max(axis=1).min()
            assert gap < (1e-6 if found[end].repeats else 0.1)
        elif end == -2:
            assert not np.abs(x).max() < 1e6
    assert all(a.proved for a in found if a.repeats)


@pytest.mark.parametrize(("name", "periods"), [("phase", [57] * 2), ("rate", [126, 126, 152, 152])])
def test_trained_oscillators(corpus, name, periods):
    options = {"input_weights": "rnn.w_inp.T*rnn.w_inp_scale", "form": "rate", "leak": 0.1}
    path = corpus / f"models/macke_{name}_ctrnn100.pkl"
    net = rs.load(path, weights="rnn.w_rec", activation="tanh", **options)
    assert sorted(a.period for a in rs.attractors(net)) == pytest.approx(periods, abs=0.6)
    locked = rs.attractors(net, np.outer(sine(62), [1, 0, 0]))
    assert [(a.kind, a.period) for a in locked] == [("cycle", 62)] * 2
    assert locked[1].proved


def test_a_sweep_follows_a_point_into_a_circle():
    net = rs.Elman(rotation(17.3, 1.0))
    result = rs.sweep(net, "scale", [1.2, 0.5, 0.8, 1.1], jobs=1)
    assert [(b.values, b.attractors[0].kind) for b in result.branches] == [
        ([0.5, 0.8], "point"),
        ([1.1, 1.2], "circle"),
    ]
    shown = rs.plot_sweep(result).axes[1].lines[0].get_xydata()
    np.testing.assert_allclose(shown, [[1.1, 17.3], [1.2, 17.3]], atol=0.5)


def test_each_attractor_has_its_colour_in_every_picture():
    found = rs.attractors(TWO_CIRCLES, starts=32)
    for result in (found, rs.fixed_points(TWO_CIRCLES, starts=32)):
        (axes,) = rs.plot_basins(result, resolution=6).axes
        image = np.asarray(axes.images[0].get_array())
        assert (image[:, :3] == image[0, 0]).all()
        assert (image[:, 3:] == image[0, -1]).all()
        assert (image[0, 0] != image[0, -1]).any()
    traces = rs.plot_attractors(found).axes[1].lines
    assert len({line.get_color() for line in traces}) == 2


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rs.Elman(rotation(20, 1.1), U=[[1.0, 0], [0, 1]], sample_rate=48_000).save("net.npz")

    def run(line, status=0):
        assert main(["attractors", "net.npz", "--starts", "16", *line.split()]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_the_command(run):
    assert "1 invariant circle" in (text := run(""))
    assert "2,38" in text  # Hz
    by_sine = json.loads(run("--sine 21:0.3 --json --plot a.svg"))
    (cycle,) = by_sine["attractors"]
    assert (cycle["kind"], cycle["period"], cycle["proved"]) == ("cycle", 21, True)
    assert "<svg" in Path("a.svg").read_text()
    np.savetxt("u.csv", by_sine["input"], delimiter=",")
    assert json.loads(run("--data u.csv --json"))["attractors"] == [cycle]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--sine 20.5", "whole number"),
        ("--sine 20:inf", "finite"),
        ("--sine 20 --channel 2", "from 0 to 1"),
        ("--channel 1", "--sine"),
        ("--sine 9 --data net.npz", "not both"),
        ("--plot net.npz", "also uses"),
    ],
)
def test_bad_options(run, line, message):
    assert message in run(line, 2)


@pytest.mark.parametrize(
    ("input", "message"),
    [
        (np.ones((5, 2)), r"shape \(period, 1\)"),
        (np.ones((0, 1)), "shape"),
        ([0, np.nan], "finite|NaN"),
        (np.arange(10**6), "one period"),
    ],
)
def test_bad_inputs(input, message):
    with pytest.raises(rs.InputError, match=message):
        rs.attractors(TWO_CIRCLES, input)
