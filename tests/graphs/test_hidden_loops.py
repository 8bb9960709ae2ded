"""No verdict leaves out a loop of the model, or closes one that the model lacks."""

import numpy as np
import pytest
import torch
from graph_models import Model, Sequence, Step, export, unit
from torch import nn, zeros

import rnnstab as rs
from rnnstab.budget import Budget
from rnnstab.checking.sources import open_subject

pytestmark = pytest.mark.filterwarnings("ignore")
ANY_LENGTH = {"input_names": ["x"], "dynamic_axes": {"x": {0: "time"}}}


@pytest.fixture
def saved(tmp_path):
    """The function gets a layer that forgets and one that latches, before its arguments."""

    def save(function, *example, **options):
        model = Model(function, unit(0.3), unit(3.0, 0.1))
        return export(tmp_path / "m.onnx", model, *example, **options)

    return save


def verdict(source, **options):
    found = open_subject(source, None, **options)
    if isinstance(found, rs.Network):
        return rs.certify(found)
    return found.report(None, None, Budget.lasting(0.2), 0, lambda _: None).verdict


def elementwise_backwards(quiet, _, x):
    h, outputs = zeros(1, 1), []
    for u in (y := quiet(x)[0]).flip(0):
        outputs.append(h := torch.tanh(3 * h + 0.1 * u))
    return torch.stack(outputs[::-1]) + y


@pytest.mark.parametrize(
    "forward",
    [
        lambda quiet, latch, x: quiet(x)[0][-1] + latch(x[::4])[0][-1],
        lambda quiet, latch, x: quiet(x)[0][-1] + latch(x[:8])[0][-1],
        lambda quiet, _, x: quiet(x)[0] + quiet(9 * x.flip(0))[0],
        lambda quiet, _, x: quiet(x)[0].cumsum(0),
        elementwise_backwards,
    ],
)
def test_a_loop_beside_the_one_along_the_input_withholds_the_verdict(forward, saved):
    found = verdict(saved(forward, zeros(16, 1, 1)))
    assert (found.status, "loop" in found.reason) == ("undecided", True)


def test_an_encoder_of_another_length_is_not_left_out(saved):
    path = saved(lambda a, b, x, e: a(x, b(e)[1])[0], zeros(8, 1, 1), zeros(12, 1, 1))
    assert verdict(path).status == "undecided"


def test_a_start_that_is_made_from_an_input_is_an_assumption(saved):
    path = saved(lambda a, _, x, e: a(x, 2 * e[None])[0], zeros(8, 1, 1), zeros(1, 1))
    assert "computed initial state" in " ".join(verdict(path).assumptions)


@pytest.mark.parametrize("axes", [{}, {"dynamic_axes": {"x": {1: "time"}}}])
def test_a_batch_of_one_is_not_taken_for_time(axes, saved):
    path = saved(lambda a, _, x: a(x.T[..., None])[0][-1], zeros(1, 30), input_names=["x"], **axes)
    net, x = rs.load(path), np.linspace(-1, 1, 30)[:, None]
    assert (net.input_size, net.window) == (1, None if axes else 30)
    expected = unit(0.3)(torch.tensor(x).float())[0].detach().numpy()
    np.testing.assert_allclose(net.output(net.run(x), x), expected, atol=1e-6)


class Scheduled(nn.Module):
    def forward(self, x):
        h = torch.zeros(1, 1)
        for step in range(x.size(0)):
            h = torch.tanh((3.0 if step >= 30 else 0.3) * h + 0.1 * x[step])
        return h


def test_steps_that_change_with_their_number_are_not_judged_by_the_first(saved, tmp_path):
    path = export(tmp_path / "a.onnx", torch.jit.script(Scheduled()), zeros(9, 1, 1), **ANY_LENGTH)
    with pytest.raises(rs.InputError, match="change with their number"):
        rs.load(path)
    path = saved(lambda a, _, x: a(x * x.shape[0])[0], zeros(9, 1, 1), **ANY_LENGTH)
    assert "length of its sequence" in verdict(path).reason


def test_one_step_does_not_stand_for_calls_of_any_length(saved):
    def forward(_, latch, x, h):
        y, h = latch(x, h)
        return 2 * y, 0.2 * h  # this forgets if it is done at every step

    names = ANY_LENGTH | {"input_names": ["x", "h"], "output_names": ["y", "h_out"]}
    found = verdict(saved(forward, zeros(5, 1, 1), zeros(1, 1, 1), **names))
    assert (found.status, "length of a call" in found.reason) == ("undecided", True)


def test_dropout_that_stays_on_withholds_the_verdict(saved):
    def forward(quiet, _, x):
        return quiet(nn.functional.dropout(x, 0.5, True))[0]

    path = saved(forward, zeros(5, 1, 1), training=torch.onnx.TrainingMode.TRAINING)
    assert "other values on every run" in " ".join(rs.load(path).notes)


def two_states(quiet, _, x, h, s):
    y, h = quiet(x, h)
    return h, torch.tanh(3 * s + 0.1 * y[0])


def fed_back(quiet, _, x, h, previous):
    y, h = quiet(x + previous, h)
    return h, 4 * y


@pytest.mark.parametrize(
    ("forward", "shape", "names"),
    [
        (two_states, (1, 2), ("a", "b")),
        (two_states, (1, 1), ("s", "s_out")),
        (fed_back, (1, 1, 1), ("y_prev", "y")),
    ],
)
def test_a_state_with_no_telling_name_is_asked_about(forward, shape, names, saved):
    ports = {"input_names": ["x", "h", names[0]], "output_names": ["h_out", names[1]]}
    path = saved(forward, zeros(1, 1, 1), zeros(1, 1, 1), zeros(shape), **ports)
    with pytest.raises(rs.InputError, match="--state IN=OUT"):
        verdict(path)
    assert verdict(path, state="=".join(names)).status == "unstable"


def test_an_only_output_of_the_states_shape_is_asked_about(saved):
    def forward(quiet, _, x, h):
        return torch.tanh(8 * quiet(x, h)[1])

    path = saved(forward, zeros(1, 1, 1), zeros(1, 1, 1))
    with pytest.raises(rs.InputError, match="--state IN=OUT"):
        verdict(path)


@pytest.mark.parametrize(
    ("first", "output"), [("x", "y"), ("state", "action"), ("input_buffer", "output_buffer")]
)
def test_data_with_a_name_like_a_states_is_not_fed_back(first, output, saved):
    def forward(quiet, _, x, h, *c):
        y, h = quiet(x + sum(c), h)
        return 9 * y, h

    inputs = [first, "h"] + ["c"] * (first == "x")
    example = (zeros(1, 1, 1) for _ in inputs)
    net = rs.load(saved(forward, *example, input_names=inputs, output_names=[output, "h_out"]))
    assert (net.input_size, rs.certify(net).status) == (len(inputs) - 1, "stable")


def test_a_model_with_no_input_but_its_state_is_read(saved):
    names = {"input_names": ["h"], "output_names": ["h_out"]}
    path = saved(lambda _, latch, h: latch(zeros(1, 1, 1), h)[1], zeros(1, 1, 1), **names)
    assert verdict(path).status == "unstable"


def test_data_that_is_cached_beside_a_state_is_not_held_at_zero(tmp_path):
    model = Sequence(Step(["convolution", "gru"]))
    assert not rs.load(export(tmp_path / "m.onnx", model, zeros(9, 1, 2))).assumptions


class Keeping(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.h = unit(0.5, 0.01), None

    def forward(self, x):
        y, h = self.rnn(x, self.h)
        self.h = torch.tanh(8 * h).detach()
        return y


def test_a_state_that_a_module_keeps_shows_from_an_example_of_zeros():
    assert verdict(Keeping(), example=(zeros(1, 1, 1),)).status == "undecided"
