"""Closed loops, against plain loops in NumPy, torch and python-control."""

import tracemalloc
from dataclasses import dataclass

import flint
import numpy as np
import pytest
import recheck
import zoo

import rnnstab as rs
from rnnstab.intervals import Interval
from rnnstab.program import evaluation, tight

LAG = ([[0.6]], [[0.4]], [[0.5]], [[0.1]])


def plant(kind, inputs=2, outputs=1, scale=0.8):
    net, rng = zoo.network(kind, 1, inputs=inputs, scale=scale), np.random.default_rng(2)
    W, skip = (
        rng.normal(size=(outputs, net.hidden_size)),
        rng.normal(size=(outputs, net.input_size)),
    )
    start = 0.1 * rng.uniform(-1, 1, net.state_size)
    return net.replace(readout=rs.Readout(rs.Dense(W, 0.1), 0.2 * skip), reset_state=start)


def outputs_of(loop, inputs):
    return loop.output(loop.run(inputs))


def by_hand(net, free, window=None, history=()):
    """Output 0 goes to the last input. `history` is played first."""
    rows, x, fed, ys = [np.zeros(net.input_size)] * (window or 0), net.reset_state, 0.0, []
    for row in [*history, *free]:
        rows.append(row if len(row) == net.input_size else np.append(row, fed))
        x = net.run(rows[-window:])[-1] if window else net.step(x, rows[-1])
        ys.append(fed := net.output(x, rows[-1])[0])
    return np.array(ys)


@pytest.mark.parametrize("window", [None, 1, 4])
@pytest.mark.parametrize("kind", ["leaky", "gru", "lstm_projected", "narx", "stack", "wired"])
def test_the_next_input_is_the_last_output(kind, window, tmp_path):
    net, rng = plant(kind), np.random.default_rng(0)
    free, data = rng.uniform(-1, 1, (9, 1)), rng.uniform(-1, 1, (6, 2))
    loop = rs.feed_back(net, window, channels=1)
    np.testing.assert_allclose(outputs_of(loop, free)[:, 0], by_hand(net, free, window), atol=1e-12)
    warm, expected = loop.warmed(data), by_hand(net, free, window, data)
    assert warm.output(warm.reset_state) == pytest.approx(expected[5])
    np.testing.assert_allclose(outputs_of(warm, free)[:, 0], expected[6:], atol=1e-12)
    warm.save(tmp_path / "loop.npz")
    opened = rs.load(tmp_path / "loop.npz")
    assert opened.fingerprint == loop.fingerprint
    np.testing.assert_array_equal(outputs_of(opened, free), outputs_of(warm, free))


def test_a_window_matches_torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    lstm, head = torch.nn.LSTM(1, 5).double(), torch.nn.Linear(5, 1).double()
    readout = rs.Readout(rs.Dense(head.weight, head.bias))
    series = list(np.sin(np.arange(20.0)))
    loop = rs.feed_back(rs.load(lstm).replace(readout=readout), window=12).warmed(series)
    for _ in range(6):
        series.append(head(lstm(torch.tensor(series[-12:])[:, None])[0][-1]).item())
    np.testing.assert_allclose(outputs_of(loop, 5)[:, 0], series[-5:], atol=1e-12)
    x, steps = loop.reset_state, 1e-6 * np.eye(12)
    differences = (loop.step(x + steps) - loop.step(x - steps)).T / 2e-6
    np.testing.assert_allclose(loop.jacobian(x), differences, atol=1e-8)


def test_a_controller_matches_python_control():
    control = pytest.importorskip("control")
    A, B, C = np.array([[0.5, 0.2], [-0.1, 0.7]]), np.array([[1.0], [0.3]]), np.array([[0.4, 1.0]])
    net = rs.Elman(A, B, activation="linear", readout=rs.Readout(rs.Dense(C)), sample_rate=10)
    K = control.tf([0.3, -0.2, 0.05], [1, -1.2, 0.2], 0.1)
    # The output is read after the step, and the command is applied at the next one.
    closed = control.feedback(control.ss(A, B, C, 0, 0.1) * K)
    r = np.random.default_rng(0).uniform(-1, 1, 40)
    expected = control.forced_response(closed, U=r).outputs
    system = control.ss(K)
    for given in (K, system, (system.A, system.B, system.C, system.D)):
        found = outputs_of(rs.feed_back(net, controller=given), r)[:, 0]
        np.testing.assert_allclose(found, expected, atol=1e-10)
    with pytest.raises(rs.InputError, match=r"continuous time.*c2d"):
        rs.feed_back(net, controller=control.tf([1], [1, 1]))
    with pytest.raises(rs.InputError, match=r"sample time is 0\.2 s"):
        rs.feed_back(net, controller=control.tf([1], [1, 0.5], 0.2))
    with pytest.raises(rs.InputError, match="no state-space form"):
        rs.feed_back(net, controller=control.tf([1, 0, 0], [1, 0.5], 0.1))


def test_a_gentle_controller_is_proved_and_an_aggressive_one_oscillates():
    control = pytest.importorskip("control")
    W, U = 0.2 * np.ones((3, 1)), [[0.1], [0.1], [0.8]]
    net = rs.GRU(W, U, [0, 1.5, 0], readout=rs.Readout(rs.Dense([[1.0]])))
    lags = control.tf([0.02, 0.01], np.poly([0.5, 0.7]), True)
    for gentle in (0.3, LAG, lags):
        assert rs.certify(rs.feed_back(net, controller=gentle)).status == "stable"
    r, system = np.linspace(-1, 1, 30), control.ss(lags)
    realised, as_given = (rs.feed_back(net, controller=K) for K in (lags, system))
    np.testing.assert_allclose(outputs_of(realised, r), outputs_of(as_given, r), atol=1e-13)
    loop = rs.feed_back(net, controller=(1, 1, 8, 20), saturation=1)
    assert rs.certify(loop, input=0).status == "unstable"
    x, s, u, y = np.zeros(1), 0.0, 0.1, []
    for _ in range(2000):
        y.append((x := net.step(x, np.clip(u, -1, 1)))[0])
        u, s = 8 * s - 20 * y[-1], s - y[-1]
    cycle = rs.attractors(loop, 0, starts=16)[0]
    assert cycle.swing == pytest.approx(np.ptp(y[1000:]), rel=0.01)
    assert cycle.period > 1


@pytest.mark.parametrize("limits", [0.2, (-0.1, 0.3), (0.0, np.inf)])
def test_saturation_clips_the_command(limits):
    net, r = plant("gru", inputs=1), np.random.default_rng(0).uniform(-1, 1, 30)
    low, high = limits if isinstance(limits, tuple) else (-limits, limits)
    x, command, expected = net.reset_state, 0.0, []
    for reference in r:
        u = [np.clip(command, low, high)]
        x = net.step(x, u)
        expected.append(net.output(x, u)[0])
        command = 2 * (reference - expected[-1])
    loop = rs.feed_back(net, controller=2, saturation=limits)
    np.testing.assert_allclose(outputs_of(loop, r)[:, 0], expected, atol=1e-12)


def test_a_model_with_no_state_can_be_looped(tmp_path):
    def model(weight):
        return rs.Stateless([rs.Dense([[0.3, weight]], 0.0, "tanh"), rs.Dense([[1.0]])])

    model(2.0).save(tmp_path / "map.npz")
    latch = rs.load(tmp_path / "map.npz")
    assert latch.output(latch.run([[0, 1]]), [[0, 1]]) == pytest.approx(np.tanh(2))
    with pytest.raises(rs.InputError, match="feed_back"):
        rs.certify(latch)
    assert rs.certify(rs.feed_back(latch, channels=[1])).status == "unstable"
    assert rs.certify(rs.feed_back(model(0.9), channels=[1])).status == "stable"
    loop = rs.feed_back(latch, channels=1).warmed([[0.0, 1.0]])
    assert loop.reset_state == pytest.approx([np.tanh(2)])


def test_a_proof_of_a_loop_is_bound_to_all_that_closes_it():
    net = plant("elman", inputs=1, scale=0.3)
    other = net.replace(readout=rs.Readout(rs.Dense(np.ones((1, 3)))))
    loops = [
        rs.feed_back(net),
        rs.feed_back(other),
        rs.feed_back(net, 3),
        rs.feed_back(net, 4),
        rs.feed_back(net.replace(reset_state=0.5), 3),
        rs.feed_back(net, saturation=1),
        rs.feed_back(net, controller=1),
        rs.feed_back(net, controller=LAG),
    ]
    assert len({net.fingerprint, *(loop.fingerprint for loop in loops)}) == len(loops) + 1


def test_a_cell_from_outside_is_saved_inside_its_loop(tmp_path):
    @dataclass(frozen=True, eq=False, repr=False)
    class Halver(rs.Network):
        state_size = input_size = 1

        def _check_weights(self):
            pass

        def equations(self, ops, x, u):
            return [ops.affine((np.full(1, 0.5), x), (np.full(1, 0.25), u))]

    loop = rs.feed_back(Halver())
    loop.save(tmp_path / "loop.npz")
    opened = rs.load(tmp_path / "loop.npz")
    assert isinstance(opened.plant, rs.Traced)
    assert opened.fingerprint == loop.fingerprint


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "1 output for 2 inputs. Choose the inputs"),
        ({"channels": [2]}, "from 0 to 1"),
        ({"channels": [0, 0]}, "different numbers"),
        ({"channels": 0.5}, "channels must"),
        ({"channels": 0, "window": 0}, "window must"),
        ({"channels": 0, "window": 10**9}, "window must"),
        ({"controller": LAG}, "gives 1 command, but the network has 1 output for 2 inputs"),
        ({"channels": 0, "controller": (*LAG, 0)}, "continuous time"),
        ({"channels": 0, "controller": LAG[:3]}, r"\(A, B, C, D\)"),
        ({"channels": 0, "controller": (np.eye(2), *LAG[1:])}, "shapes"),
        ({"channels": 0, "controller": "pid"}, "real numbers"),
        ({"channels": 0, "saturation": (1, -1)}, "saturation.*reversed"),
    ],
)
def test_what_does_not_fit_is_refused(options, message):
    with pytest.raises(rs.InputError, match=message):
        rs.feed_back(plant("gru"), **options)


def test_memory_grows_with_the_window_and_no_faster():
    net = zoo.network("lstm", units=24, inputs=1)
    net = net.replace(readout=rs.Readout(rs.Dense(np.ones((1, 24)))))

    def peak(window):
        tracemalloc.start()
        loop = rs.feed_back(net, window)
        loop.jacobian(np.zeros((4, window)))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(120) < 5 * peak(30)


def test_increments_are_added_to_the_input_that_they_feed():
    step = rs.Stateless([rs.Dense([[0.2, -0.5]], 0.1, "tanh")])
    loop, value, expected = rs.feed_back(step, channels=1, increments=True), 0.4, []
    for u in (0.3, 0.0, 1.0, -1.0):
        expected.append(value := value + np.tanh(0.2 * u - 0.5 * value + 0.1))
    warm = loop.warmed([[0.3, 0.4]])
    assert warm.reset_state == pytest.approx(expected[:1])
    assert outputs_of(warm, [0.0, 1.0, -1.0])[:, 0] == pytest.approx(expected[1:])


def wrapping_loop(kind, activation, window):
    """Its |W| grows plain intervals several times over at each step."""
    rng, units = np.random.default_rng(3), 12
    blocks, make = {"elman": (1, rs.Elman), "gru": (3, rs.GRU), "lstm": (4, rs.LSTM)}[kind]
    W = np.vstack([np.linalg.qr(rng.normal(size=(units, units)))[0] for _ in range(blocks)])
    W, U = W * (0.95 if kind == "elman" else 2.0), 0.3 * rng.normal(size=(len(W), 1))
    readout = rs.Readout(rs.Dense(rng.normal(size=(1, units))))
    return rs.feed_back(make(W, U, activation=activation, readout=readout), window)


@pytest.mark.parametrize("radius", [0.0, 1e-9, 1e-5])
@pytest.mark.parametrize(
    ("kind", "activation"),
    [("elman", rs.LeakyReLU(0.9)), ("elman", "tanh"), ("gru", "tanh"), ("lstm", "tanh")],
)
def test_enclosures_over_a_window_are_tight_and_true(kind, activation, radius):
    loop, rng = wrapping_loop(kind, activation, 24), np.random.default_rng(0)
    x, u = 0.1 * rng.normal(size=24), np.zeros(0)
    box, nothing = Interval.around(x, radius), Interval.of(u)
    values = tight.enclose_step(loop.program, box, nothing)
    slopes = tight.enclose_jacobian(loop.program, box, nothing)
    assert values.radius[0] < 0.01 * evaluation.enclose_step(loop.program, box, nothing).radius[0]
    J = loop.jacobian(x)
    corner = np.clip(x + radius * np.sign(J[0]), box.low, box.high)
    with flint.ctx.workprec(300):
        after, h = recheck.step(loop.program, recheck.exact(corner), u), flint.arb(2) ** -120
        assert all(after >= values.low)
        assert all(after <= values.high)
        moved = recheck.step(loop.program, recheck.exact(corner) + h * np.eye(24)[-1], u)
        assert all(abs((moved - after) / h - slopes.middle[:, -1]) <= slopes.radius[:, -1] + 1e-30)


def test_the_corpus_forecaster_is_proved_to_have_two_equilibria(corpus):
    loop = rs.feed_back(rs.load(corpus / "models" / "hk_temp_simplernn50.keras"), window=30)
    proof = rs.certify(loop).proof
    assert (proof.kind, proof.period) == ("two_orbits", 1)
    for value in loop.output(proof.states)[:, 0]:
        assert min(abs(value - known) for known in (0.43275, 0.67759, 0.82490)) < 1e-5
