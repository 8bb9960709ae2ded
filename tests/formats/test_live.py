"""Live objects are run beside what was read from them."""

import pickle
import random

import keras
import numpy as np
import pytest
import torch
from keras import layers
from reservoirpy import nodes
from torch import nn

import rnnstab as rs
from rnnstab.formats.common import runtime

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class HandWritten(nn.Module):
    def __init__(self, forget_bias=0.0, limit=None):
        super().__init__()
        self.forget_bias, self.limit = forget_bias, limit or torch.inf
        for name, parameter in nn.LSTMCell(2, 3).named_parameters():
            self.register_parameter(name, parameter)

    def step(self, u, state):
        drive = u @ self.weight_ih.T + state[0] @ self.weight_hh.T + self.bias_ih + self.bias_hh
        i, f, g, o = drive.chunk(4, -1)
        c = (f + self.forget_bias).sigmoid() * state[1] + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c.clamp(-self.limit, self.limit)

    forward = step


class OverSequences(HandWritten):
    def forward(self, inputs):
        self.state, outputs = (torch.zeros(len(inputs), 3),) * 2, []
        for u in inputs.unbind(1):
            self.state = self.step(u, self.state)
            outputs.append(self.state[0])
        return torch.stack(outputs, 1)


@pytest.mark.parametrize("kind", [HandWritten, OverSequences])
def test_hand_written_code_opens_only_if_it_is_stock(kind):
    module = kind()
    assert "own code" in " ".join(rs.load(module).assumptions)
    assert rs.load(module).fingerprint == rs.load(module.state_dict()).fingerprint
    assert not hasattr(module, "state")
    for source in (kind(1.0), kind(0.01), nn.ModuleList([nn.Linear(1, 2), kind(1.0)])):
        with pytest.raises(rs.InputError, match=r"forward of its own.*differ by"):
            rs.load_all(source)


@pytest.mark.parametrize("change", [{"forget_bias": 1.0}, {"limit": 0.2}])
def test_other_hand_written_code_is_read_as_it_runs(change, inputs, agrees):
    module = OverSequences(**change)
    agrees(rs.load(module), inputs, module(torch.tensor(inputs)[None]).detach())


@pytest.mark.parametrize(("kind", "limit"), [(HandWritten, 50), (OverSequences, 3)])
def test_a_clamp_far_from_rest_is_found(kind, limit):
    with pytest.raises(rs.InputError, match="differ by"):
        rs.load_all(kind(limit=limit))


@pytest.mark.parametrize(
    ("build", "before", "hook"),
    [
        (lambda: nn.GRUCell(2, 3), False, lambda module, given, h: 1.01 * h),
        (lambda: nn.GRU(2, 3, 2), False, lambda module, given, out: (out[0], 2 * out[1])),
        (lambda: nn.LSTM(2, 3, 2, bidirectional=True), False, lambda m, g, o: (-o[0], o[1])),
        (lambda: nn.RNN(2, 3), True, lambda module, given: (given[0], 3 * given[1])),
        (lambda: nn.RNNCell(2, 3), False, lambda m, g, h: h + 0.01 * torch.randn_like(h)),
    ],
)
def test_a_hook_that_changes_values_is_refused(build, before, hook):
    model = nn.ModuleDict({"hooked": build(), "plain": nn.GRU(1, 1)})
    model.hooked.register_forward_hook(lambda *_: None)
    assert len(rs.load_all(model)) >= 2
    (model.hooked.register_forward_pre_hook if before else model.hooked.register_forward_hook)(hook)
    with pytest.raises(rs.InputError, match="has a forward hook"):
        rs.load_all(model)
    assert rs.load(model, layer="plain").state_size == 1


def test_a_mode_that_is_not_the_nonlinearity_is_refused():
    module = nn.RNN(2, 3, 2)
    module.mode = "RNN_RELU"
    for layer in (None, "rnn.l1"):
        with pytest.raises(rs.InputError, match="mode is RNN_RELU but its nonlinearity tanh"):
            rs.load(module, layer=layer)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("scale", [0.01, 1, 30])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_rounding_is_no_mismatch(kind, scale, dtype):
    module = getattr(nn, kind)(5, 24, 3, batch_first=True, dropout=0.5).to(dtype)
    for parameter in module.parameters():
        parameter.data *= scale
    network = rs.load(module)
    assert (network.fingerprint, network.assumptions) == (
        rs.load(module.state_dict(), activation="tanh").fingerprint,
        (),
    )


def test_the_module_and_the_generators_stay_as_they_were():
    def generators():
        numpy = np.random.get_state()  # noqa: NPY002
        return pickle.dumps((random.getstate(), numpy, torch.get_rng_state().numpy()))

    def watch(module, given, result):
        module.seen = random.random() + np.random.rand() + torch.rand(1)  # noqa: NPY002
        module.calls += 1

    module, u = nn.LSTM(2, 3), torch.ones(4, 2)
    expected, parameters = module(u)[0], list(module.parameters())
    module.register_buffer("calls", torch.zeros(()))
    module.register_forward_hook(watch)
    before = generators()
    rs.load(module)
    assert generators() == before
    assert (module.training, hasattr(module, "seen"), module.calls) == (True, False, 0)
    assert torch.equal(module(u)[0], expected)
    module(u)[0].sum().backward()
    assert all(parameter.grad is not None for parameter in parameters)


def sigmoid(v):
    return 2 * keras.ops.sigmoid(v)


def sequential(*parts):
    return keras.Sequential([keras.Input(batch_shape=(1, 4, 2)), *parts])


@pytest.mark.parametrize(
    "build",
    [
        lambda: layers.GRU(2, recurrent_activation=sigmoid),
        lambda: layers.Bidirectional(
            layers.LSTM(2), backward_layer=layers.LSTM(2, sigmoid, go_backwards=True)
        ),
        lambda: layers.RNN([layers.GRUCell(2), layers.SimpleRNNCell(2, sigmoid)]),
    ],
)
def test_a_keras_function_with_a_stock_name_is_refused(build):
    model = sequential(build())
    for source in (model, model.layers[0]):
        with pytest.raises(rs.InputError, match=r"activation sigmoid is not"):
            rs.load_all(source)


def test_a_keras_head_that_is_not_what_it_says_is_left_out():
    network = rs.load(sequential(layers.GRU(2), layers.Dense(1, sigmoid, name="head")))
    assert network.readout is None
    assert "head (" in " ".join(network.notes)


def test_a_patched_keras_cell_is_refused():
    model = sequential(layers.SimpleRNN(2))
    cell, stock = model.layers[0].cell, model.layers[0].cell.call
    cell.call = lambda u, states, training=False: stock(2 * u, states)
    with pytest.raises(rs.InputError, match="does not compute what its config says"):
        rs.load(model)


@pytest.mark.parametrize("dtype", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_a_keras_model_stays_as_it_was(dtype):
    model = sequential(layers.LSTM(3, stateful=True, dropout=0.5, dtype=dtype), layers.Dense(1))
    model(np.ones((1, 4, 2)))
    values, config = [variable.numpy() for variable in model.variables], model.get_config()
    assert rs.load(model).output_size == 1
    np.testing.assert_equal([variable.numpy() for variable in model.variables], values)
    assert model.get_config() == config


@pytest.mark.parametrize("kind", [layers.SimpleRNNCell, layers.GRUCell, layers.LSTMCell])
def test_a_keras_cell_opens_alone(kind):
    model = sequential(layers.RNN(cell := kind(3)))
    assert rs.load(cell).fingerprint == rs.load(model).fingerprint


def test_a_reservoir_that_runs_its_own_way_is_refused(inputs):
    class Doubled(nodes.Reservoir):
        def _run(self, state, x):
            return super()._run({"out": 2 * state["out"]}, x)

    stock, doubled = nodes.Reservoir(20, seed=0), Doubled(20, seed=0)
    last, _ = stock.run(inputs)[-1], doubled.run(inputs)
    rs.load(stock)
    np.testing.assert_array_equal(stock.state["out"], last)
    with pytest.raises(rs.InputError, match="does not run as a stock Reservoir"):
        rs.load(doubled)


def test_a_runtime_that_shows_nothing_confirms_nothing():
    for result in [(None, None), (np.full((49, 1), np.nan), None), (np.zeros((49, 2)), None)]:
        assert runtime.mismatch(rs.Elman([[0.5]]), runtime.Runtime(lambda *_, r=result: r))
