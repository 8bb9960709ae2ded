"""The compiled run against NumPy, torch and mpmath."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
import scipy.sparse
import zoo

import rnnstab as rs
from rnnstab.program.activations import NAMES
from rnnstab.program.curves import CURVES
from rnnstab.program.operations import trace
from rnnstab.running import run_compiled, run_in_numpy
from rnnstab.running.lowering import CURVE_CODES, lower


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape)


def assert_runs_agree(net, x0, inputs):
    compiled, plain = (run(net.program, x0, inputs) for run in (run_compiled, run_in_numpy))
    assert compiled.shape == plain.shape
    np.testing.assert_allclose(compiled, plain, rtol=1e-12, atol=1e-12)


def compiled_activation(activation, values):
    net = rs.Elman(np.zeros((2, 2)), np.ones(2), activation=activation)
    return run_compiled(net.program, np.zeros(2), np.asarray(values)[:, None])[:, 0]


@pytest.mark.parametrize("kind", zoo.KINDS)
@pytest.mark.parametrize(("units", "inputs"), [(1, 1), (3, 2), (8, 0), (27, 9), (41, 1)])
def test_every_kind_runs_as_in_numpy(kind, units, inputs):
    net = zoo.network(kind, units=units, inputs=inputs, scale=0.6)
    assert_runs_agree(net, noise(net.state_size), noise(40, net.input_size))


@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_state_carries_over_chunks(extra):
    net = zoo.network("stack", units=30, inputs=10, scale=0.6)
    steps = 2 * lower(net.program).chunk + extra
    assert_runs_agree(net, noise(net.state_size), noise(steps, 10))


@pytest.mark.parametrize(
    ("states", "inputs"), [((4,), ()), ((4,), (4,)), ((2, 3), (3,)), ((2, 3), (2, 1)), ((0,), ())]
)
def test_batch_axes_broadcast(states, inputs):
    net = zoo.network("lstm", inputs=9)
    assert_runs_agree(net, noise(*states, net.state_size), noise(7, *inputs, 9))


@pytest.mark.parametrize("activation", ["logistic", "centred_logistic", rs.Tanh([0.7], 1.3), "elu"])
@pytest.mark.parametrize(("feedback", "feedforward"), [(1, 0), (1, 1), (3, 2), (40, 20), (70, 1)])
def test_perceptrons_run_as_in_numpy(activation, feedback, feedforward):
    net = rs.NARMA(noise(feedback) / feedback, noise(feedforward), 0.3, activation)
    assert_runs_agree(net, noise(2, net.state_size), noise(150, net.input_size))


def test_a_perceptron_carries_its_state_over_chunks():
    assert_runs_agree(rs.NARMA([2.0, -1.0], [1.0, 0.5]), noise(3), noise(9000, 1))


def test_sparse_input_weights_and_empty_rows():
    W = scipy.sparse.random_array((16, 16), density=0.05, random_state=0)
    U = scipy.sparse.random_array((16, 12), density=0.2, random_state=1)
    assert_runs_agree(rs.Elman(W, U), noise(16), noise(30, 12))


def random_program(rng, unit):
    """Operations on any parts of earlier values, so that they are merged, fused and shared."""

    def equations(ops, x, u):
        values = [x, u]

        def part():
            whole = values[-1 if rng.random() < 0.5 else rng.integers(len(values))]
            start = unit * rng.integers(len(whole) // unit)
            return whole[start : start + unit]

        for kind in rng.integers(6, size=14):
            if kind == 0:
                size = unit * rng.integers(1, 4)
                terms = [(rng.normal(size=(size, unit)) / unit, part()) for _ in range(3)]
                values.append(ops.affine(*terms[rng.integers(3) :], bias=rng.normal(size=size)))
            elif kind < 4:
                values.append(ops.activate([rs.Tanh(), rs.Logistic()][kind // 3], part()))
            else:
                values.append(
                    ops.product(part(), part())
                    if kind == 4
                    else ops.blend(*(part() for _ in "zab"))
                )
        return [part() for _ in range(3)]

    return trace(equations, 3 * unit, unit)


def test_random_programs_run_as_in_numpy():
    rng = np.random.default_rng(0)
    for unit in (1, 3, 4, 8) * 100:
        program, x, u = random_program(rng, unit), noise(3 * unit), noise(3, unit)
        compiled, plain = (run(program, x, u) for run in (run_compiled, run_in_numpy))
        np.testing.assert_allclose(compiled, plain, rtol=1e-9, atol=1e-12)


def test_no_steps_give_no_states():
    assert_runs_agree(zoo.network("gru"), np.zeros(3), np.zeros((0, 2)))


def test_every_curve_has_an_instruction():
    assert set(CURVE_CODES) == set(CURVES)


@pytest.mark.parametrize(
    "activation", [*NAMES.values(), rs.Tanh(0.7, 1.7), rs.ELU(0.3), rs.Linear(2.0, 1.0)]
)
def test_activations_match_numpy_from_tiny_to_huge(activation):
    values = np.outer([-1, 1], [0, *np.geomspace(1e-200, 1e200, 401), *np.arange(0, 40, 0.1)])
    expected = activation(values.ravel())
    got = compiled_activation(activation, values.ravel())
    slack = 2e-16 if isinstance(activation, rs.HardSigmoid | rs.Linear) else 1e-300
    slack = 5e-16 if isinstance(activation, rs.FastSigmoid) else slack  # it cancels near zero
    np.testing.assert_allclose(got, expected, rtol=2e-15, atol=slack)


@pytest.mark.parametrize(
    ("name", "exact"), [("tanh", mpmath.tanh), ("logistic", lambda v: 1 / (1 + mpmath.exp(-v)))]
)
def test_sigmoids_are_within_four_ulps(name, exact):
    values = (noise(3, 700) * [[1e-3], [1], [30]]).ravel()
    with mpmath.workdps(40):
        for v, y in zip(values, compiled_activation(name, values), strict=True):
            assert abs(exact(mpmath.mpf(v)) - y) <= 4 * np.spacing(abs(y))


def test_overflow_goes_on_quietly_and_stays_in_its_unit():
    net = rs.Elman(scipy.sparse.diags_array([3.0, 0.5]), b=1.0, activation="relu")
    states = run_compiled(net.program, np.zeros(2), np.zeros((1000, 0)))
    assert states[-1].tolist() == [np.inf, 2.0]


@pytest.mark.parametrize("name", ["tanh", "logistic", "relu", "hard_tanh", "elu", "softplus"])
def test_activations_do_not_hide_nan(name):
    assert np.isnan(compiled_activation(name, [np.nan])).all()


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_agrees_with_torch(kind):
    import torch

    torch.manual_seed(0)
    module = getattr(torch.nn, kind)(2, 40, num_layers=2).double()
    net, inputs = rs.load(module), noise(500, 2)
    states = run_compiled(net.program, net.reset_state, inputs)
    expected = module(torch.from_numpy(inputs))[0].detach().numpy()
    np.testing.assert_allclose(net.output(states, inputs), expected, rtol=0, atol=1e-12)


def test_threads_share_a_network():
    net, inputs = zoo.network("gru", units=16), noise(4, 20_000, 2)
    expected = [run_compiled(net.program, net.reset_state, signal) for signal in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(net.run, inputs)), expected)


def test_a_long_run_needs_memory_only_for_its_output():
    net, inputs = rs.NARMA([0.5, 0.2], [1.0]), noise(1_000_000)
    net.run(inputs)
    tracemalloc.start()
    states = net.run(inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < states.nbytes + 2**20


def test_numba_is_loaded_only_for_a_long_run_and_changes_no_other():
    script = """
import sys, numpy as np, rnnstab as rs
rng = np.random.default_rng(0)
net = rs.Elman(rng.normal(size=(40, 40)), b=0.1)  # chaotic, so that any change of rounding shows
for _ in range(3):
    before = net.run(300)
assert 'numba' not in sys.modules
net.run(5000)
assert 'numba' in sys.modules
assert (net.run(300) == before).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
