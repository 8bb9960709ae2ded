import numpy as np
import pytest
import torch
from zoo import KINDS, network

import rnnstab as rs
from rnnstab.dynamics.linearised import tangent
from rnnstab.intervals import Interval
from rnnstab.program import differentials, evaluation


def from_cell(cell):
    p = {name: value.detach().numpy() for name, value in cell.named_parameters()}
    W, U, b = p["weight_hh"], p["weight_ih"], p["bias_ih"] + p["bias_hh"]
    if isinstance(cell, torch.nn.GRUCell):
        n = 2 * cell.hidden_size
        b[n:] = p["bias_ih"][n:]
        return rs.GRU(W, U, b, candidate_bias=p["bias_hh"][n:])
    if isinstance(cell, torch.nn.LSTMCell):
        return rs.LSTM(W, U, b)
    return rs.Elman(W, U, b, cell.nonlinearity)


@pytest.mark.parametrize("name", ["RNNCell", "GRUCell", "LSTMCell"])
@pytest.mark.parametrize("depth", [1, 3])
def test_step_run_and_jacobian_agree_with_torch(name, depth):
    torch.manual_seed(0)
    cells = [getattr(torch.nn, name)(5 if k else 2, 5).double() for k in range(depth)]
    net = rs.Stack([from_cell(cell) for cell in cells]) if depth > 1 else from_cell(cells[0])

    def step(x, u):
        parts = []
        for cell, state in zip(cells, x.chunk(depth), strict=True):
            new = cell(u, state.chunk(2)) if name == "LSTMCell" else (cell(u, state),)
            parts += new
            u = new[0]
        return torch.cat(parts)

    inputs = torch.randn(20, 2, dtype=torch.float64)
    x = start = torch.randn(net.state_size, dtype=torch.float64)
    states = [x := step(x, u).detach() for u in inputs]
    assert net.run(inputs, start) == pytest.approx(torch.stack(states).numpy(), abs=1e-12)
    expected = torch.autograd.functional.jacobian(lambda x: step(x, inputs[0]), start)
    assert net.jacobian(start, inputs[0]) == pytest.approx(expected.numpy(), abs=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_jacobian_and_tangent_match_differences_in_a_batch(kind):
    net, rng = network(kind), np.random.default_rng(1)
    x, u = rng.normal(size=(4, 1, net.state_size)), rng.normal(size=(2, net.input_size))
    dx = rng.normal(size=net.state_size)
    expected = (net.step(x + 1e-6 * dx, u) - net.step(x - 1e-6 * dx, u)) / 2e-6
    assert expected.shape == (4, 2, net.state_size)
    assert net.jacobian(x, u) @ dx == pytest.approx(expected, abs=1e-7)
    registers = evaluation.evaluate(net.program, x, u)
    assert np.abs(tangent(net.program, registers, dx) - expected).max() < 1e-7


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("radius", [1e-9, 0.1, 3.0])
def test_enclosures_hold_every_sampled_step_and_jacobian(kind, radius):
    net, rng = network(kind), np.random.default_rng(2)
    x, u = rng.normal(size=net.state_size), rng.normal(size=net.input_size)
    boxes = Interval.around(x, radius), Interval.around(u, radius)
    xs = x + radius * rng.uniform(-2, 2, (300, len(x))).clip(-1, 1)
    us = u + radius * rng.uniform(-2, 2, (300, len(u))).clip(-1, 1)
    assert Interval.of(net.step(xs, us)).within(evaluation.enclose_step(net.program, *boxes)).all()
    ball = differentials.enclose_jacobian(net.program, *boxes)
    assert (np.abs(net.jacobian(xs, us) - ball.middle) <= ball.radius + 1e-15).all()
    assert radius > 1e-9 or ball.radius.max() < 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_network_comes_back_whole(kind, tmp_path):
    net = network(kind)
    net = net.replace(reset_state=0.25, notes=["a note"], sample_rate=8000)
    net.save(tmp_path / "net.npz")
    back = rs.load(tmp_path / "net.npz")
    inputs = np.ones((5, net.input_size))
    assert np.array_equal(back.run(inputs), net.run(inputs))
    assert (back.fingerprint, back.notes, back.sample_rate) == (net.fingerprint, ("a note",), 8000)
    assert net.fingerprint != network(kind, seed=1).fingerprint


def test_the_general_form_holds_elman_and_rate_networks():
    rng = np.random.default_rng(0)
    W, U, b, x, u = (rng.normal(size=shape) for shape in [(3, 3), (3, 2), 3, 3, 2])
    general = rs.Lure(0.75 * np.eye(3), 0.25 * np.eye(3), W, b, U)
    assert rs.Elman(W, U, b, leak=0.25).step(x, u) == pytest.approx(general.step(x, u), abs=1e-15)
    expected = 0.75 * x + 0.25 * (W @ np.tanh(x) + U @ u + b)
    assert rs.RateRNN(W, U, b, leak=0.25).step(x, u) == pytest.approx(expected, abs=1e-15)


def test_a_network_is_immutable_and_keeps_its_own_copy():
    W = np.eye(2)
    net = rs.Elman(W)
    W[0, 0] = 5
    assert net.W[0, 0] == 1
    with pytest.raises(ValueError, match="read-only"):
        net.W[0, 0] = 5
    with pytest.raises(AttributeError):
        net.leak = 0.5


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: rs.Elman([[np.nan]]), "NaN"),
        (lambda: rs.Elman([[1.0]], b=[np.inf]), "infinite"),
        (lambda: rs.Elman([[1j]]), "real numbers"),
        (lambda: rs.Elman([[1, 2], [3]]), "equal length"),
        (lambda: rs.Elman(np.ones((2, 3))), "square"),
        (lambda: rs.Elman(np.eye(3), np.ones((2, 3))), "transposed"),
        (lambda: rs.Elman(np.zeros((0, 0))), "rows"),
        (lambda: rs.Elman([[1.0]], leak=0), "leak"),
        (lambda: rs.Elman([[1.0]], activation="gelu"), "Unknown activation"),
        (lambda: rs.Elman([[1.0]], activation=rs.Tanh([1, 2])), "2 slopes"),
        (lambda: rs.Logistic(0), "positive"),
        (lambda: rs.NARMA([]), "empty"),
        (lambda: rs.GRU(np.ones((4, 2))), "3 blocks"),
        (lambda: rs.LSTM(np.ones((8, 3))), "shape"),
        (lambda: rs.Stack([rs.Elman(np.eye(2)), rs.Elman(np.eye(2))]), "layer 2 takes 0"),
        (lambda: network("elman").step(np.zeros(3), [1, 2, 3]), "takes 2"),
        (lambda: network("elman").run(np.zeros((5, 3))), "steps, 2"),
    ],
)
def test_bad_arguments_name_their_cause(build, cause):
    with pytest.raises(rs.InputError, match=cause):
        build()
