import copy
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rnnstab as rs
from rnnstab.torch import constrain, release

MODULES = {
    "rnn": lambda: nn.RNN(2, 6),
    "relu_stack": lambda: nn.RNN(2, 6, 2, nonlinearity="relu"),
    "gru": lambda: nn.GRU(2, 6),
    "gru_stack": lambda: nn.GRU(2, 6, 2, batch_first=True),
    "gru_no_bias": lambda: nn.GRU(2, 6, bias=False),
    "gru_both_ways": lambda: nn.GRU(2, 4, bidirectional=True),
    "lstm": lambda: nn.LSTM(2, 6),
    "lstm_stack": lambda: nn.LSTM(2, 6, 2),
    "lstm_projected": lambda: nn.LSTM(2, 6, 2, proj_size=3),
}
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def make(kind, scale=1.0):
    torch.manual_seed(0)
    module = MODULES[kind]()
    for name, weight in module.named_parameters():
        weight.data *= scale if name.startswith("weight_hh") else 1.0
    return module


def train_to_latch(module, steps, rate=0.3):
    """The loss asks for the sign of the first sample at the last step. Yields after each update."""
    signs, inputs = torch.tensor([-1.0, 1.0]), torch.zeros(12, 2, 2)
    inputs[0] = signs[:, None]
    inputs = inputs.transpose(0, 1) if module.batch_first else inputs
    optimiser = torch.optim.Adam(module.parameters(), lr=rate)
    for step in range(steps):
        optimiser.zero_grad()
        outputs = module(inputs)[0]
        last = outputs[:, -1] if module.batch_first else outputs[-1]
        (-(last.mean(1) * signs).sum()).backward()
        optimiser.step()
        yield step


def statuses(module, **settings):
    return {rs.certify(net, **settings).status for net in rs.load_all(module).values()}


@pytest.mark.parametrize("kind", MODULES)
def test_stays_certified_under_a_loss_that_rewards_latching(kind):
    module = constrain(make(kind))
    for step in train_to_latch(module, 60):
        if step % 12 == 11:
            assert statuses(module) == {"stable"}
    assert not any(rs.stabilize(net, rate=0.99).changed for net in rs.load_all(module).values())


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm"])
def test_the_same_training_makes_a_free_module_unstable(kind):
    module = make(kind)
    list(train_to_latch(module, 60))
    assert statuses(module, input=[0, 0], time_limit=3) == {"unstable"}


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm_stack"])
def test_holds_the_rate_on_the_given_range(kind):
    settings = {"rate": 0.8, "input_range": rs.Box(low=[0, -5], high=[3, 5])}
    module = constrain(make(kind, 3.0), **settings)
    list(train_to_latch(module, 20))
    assert not rs.stabilize(rs.load(module), **settings).changed


@pytest.mark.parametrize("kind", MODULES)
def test_stable_weights_are_kept(kind):
    module, inputs = make(kind, 0.02), torch.rand(5, 3, 2)
    before = module(inputs)[0]
    assert constrain(module) is module
    torch.testing.assert_close(module(inputs)[0], before, atol=1e-5, rtol=0)


def test_starts_from_the_nearest_stable_weights():
    module = make("rnn", 3.0)
    net = rs.load(module)
    moved = np.linalg.norm(rs.load(constrain(module)).W - net.W)
    assert (
        0 < moved < 1.05 * rs.stabilize(net, rate=0.99, input_range=(-np.inf, np.inf)).weight_change
    )


@pytest.mark.parametrize("kind", MODULES)
def test_release_leaves_a_plain_module_with_the_same_outputs(kind):
    module, inputs = constrain(make(kind, 3.0)), torch.rand(5, 3, 2)
    list(train_to_latch(module, 3))
    before, plain = module(inputs)[0], make(kind)
    release(nn.Sequential(module))
    assert type(module) is type(plain)
    plain.load_state_dict(module.state_dict())
    torch.save(module, io.BytesIO())
    for other in (module, plain):
        torch.testing.assert_close(other(inputs)[0], before, atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm_projected"])
def test_copies_and_checkpoints_are_independent_and_equal(kind):
    module, inputs = constrain(make(kind, 3.0)), torch.rand(5, 3, 2)
    list(train_to_latch(module, 3))
    before, twin, resumed = module(inputs)[0], copy.deepcopy(module), constrain(make(kind))
    resumed.load_state_dict(module.state_dict())
    list(train_to_latch(module, 3))
    assert not torch.equal(module(inputs)[0], before)
    release(module)
    for other in (twin, resumed):
        torch.testing.assert_close(other(inputs)[0], before, atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm_projected"])
def test_first_and_second_derivatives_are_right(kind):
    module, inputs = constrain(make(kind, 3.0).double()), torch.rand(3, 1, 2).double()
    parameters = list(module.parameters())
    for parameter in parameters:  # off the kinks, where the nearest weights lie
        parameter.data += 0.1 * torch.randn_like(parameter)
    moves = [torch.randn_like(parameter) for parameter in parameters]

    def along(value, **options):
        found = torch.autograd.grad(value, parameters, **options)
        return sum((gradient * move).sum() for gradient, move in zip(found, moves, strict=True))

    def moved(step):
        for parameter, move in zip(parameters, moves, strict=True):
            parameter.data += step * move
        loss = module(inputs)[0].square().sum()
        return np.array([loss.item(), along(loss).item()])

    slope = along(module(inputs)[0].square().sum(), create_graph=True)
    exact = [slope.item(), along(slope).item()]
    np.testing.assert_allclose((moved(1e-7) - moved(-2e-7)) / 2e-7, exact, rtol=1e-5)


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm"])
def test_works_in_inference_mode_and_then_trains(kind):
    module = constrain(make(kind, 3.0))
    with torch.inference_mode():
        module(torch.rand(5, 3, 2))
    list(train_to_latch(module, 2))
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


@pytest.mark.parametrize("kind", ["rnn", "gru"])
def test_half_precision_is_refused_later_too(kind):
    with pytest.raises(rs.InputError, match="release it"):
        constrain(make(kind)).bfloat16()


@pytest.mark.parametrize(
    ("module", "settings", "cause"),
    [
        (nn.GRU(1, 2), {"rate": 1.0}, "below 1"),
        (nn.GRU(1, 2), {"input_range": (0, np.inf)}, "finite input_range"),
        (nn.GRU(1, 2, bias=False), {"rate": 0.4}, "Without biases"),
        (nn.GRU(1, 2).half(), {}, "float16"),
        (nn.GRUCell(1, 2), {}, "GRUCell"),
        (constrain(nn.RNN(1, 2)), {}, "already"),
    ],
)
def test_a_refusal_leaves_the_module_as_it_was(module, settings, cause):
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(rs.InputError, match=cause):
        constrain(module, **settings)
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)


def test_a_constrained_checkpoint_of_0_1_0_resumes_with_the_same_weights():
    held = json.loads((Path(__file__).parent / "stored/constrained-gru-0.1.0.json").read_text())
    module = nn.Sequential(constrain(nn.GRU(1, 2).double()))
    module.load_state_dict(
        {f"0.{k}": torch.tensor(v, dtype=torch.float64) for k, v in held["state_dict"].items()}
    )
    np.testing.assert_allclose(module[0].weight_hh_l0.detach(), held["weight_hh_l0"], rtol=1e-9)
