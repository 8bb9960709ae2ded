"""Named chains of state dicts, and live modules with a forward of their own."""

import numpy as np
import pytest
import torch
from torch import nn

import rnnstab as rs

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Chain(nn.Module):
    def __init__(self):
        super().__init__()
        self.front, self.norm = nn.Linear(2, 4), nn.BatchNorm1d(4)
        self.gru, self.lstm = nn.GRU(4, 3, 2), nn.LSTM(3, 5)
        self.head = nn.Sequential(nn.Linear(5, 4), nn.ELU(0.5), nn.Dropout(), nn.Linear(4, 1))
        self.norm.running_mean.normal_()
        self.eval()

    def forward(self, x):
        x = self.norm(self.front(x).flatten(0, 1)).unflatten(0, x.shape[:2]).relu()
        return self.head(self.lstm(self.gru(x)[0])[0])


CHAIN = "front,norm,relu,gru,lstm,head.0,elu:0.5,head.3"


def test_a_named_chain_agrees_with_torch(tmp_path, inputs, agrees):
    model = Chain()
    expected = model(torch.tensor(inputs)[:, None]).detach()
    torch.save(model.state_dict(), path := tmp_path / "a.pt")
    agrees(rs.load(path, chain=CHAIN), inputs, expected)
    assert "chain that was named" in " ".join(rs.load(path, chain=CHAIN).assumptions)
    agrees(
        rs.load(model, chain=["front", "norm", "relu", "gru", "lstm"], readout="head"),
        inputs,
        expected,
    )
    agrees(rs.load(model), inputs, expected)
    agrees(rs.load(model.double()), inputs, expected)
    assert isinstance(rs.load(path, chain="gru, lstm"), rs.Stack)


@pytest.mark.parametrize(
    ("chain", "reason"),
    [
        ("lstm,gru", "lstm gives 5 values but gru takes 4"),
        ("lstm,head", "head.0, head.3"),
        ("gru,rleu", "neither an activation"),
        ("front", "no recurrent module"),
        ("gru,gru", "twice"),
        ("", "names of layers"),
    ],
)
def test_chains_that_do_not_fit(chain, reason):
    with pytest.raises(rs.InputError, match=reason):
        rs.load(Chain().state_dict(), chain=chain)


class MinGRU(nn.Module):
    def __init__(self):
        super().__init__()
        self.both, self.out = nn.Linear(2, 8), nn.Linear(4, 1)

    def forward(self, x, h=None):
        z, candidate = self.both(x).chunk(2, -1)
        h = torch.zeros_like(z) if h is None else h
        h = torch.lerp(h, candidate, z.sigmoid())
        return self.out(h), h


class CfC(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Linear(2 + 3, 6)
        self.f, self.g, self.a, self.b = (nn.Linear(6, 3) for _ in range(4))

    def forward(self, input, hx, ts=1.0):
        x = 1.7159 * torch.tanh(0.666 * self.backbone(torch.cat([input, hx], 1)))
        t = torch.sigmoid(self.a(x) * ts + self.b(x))
        new = self.f(x).tanh() * (1.0 - t) + t * self.g(x).tanh()
        return new, new


class Diagonal(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate, self.B, self.C = nn.Parameter(torch.randn(4)), nn.Linear(2, 4), nn.Linear(4, 1)

    def forward(self, inputs):
        h, outputs = torch.zeros(len(inputs), 4), []
        for u in inputs.unbind(1):
            h = torch.exp(-self.rate.exp()) * h + self.B(u)
            outputs.append(self.C(h))
        return torch.stack(outputs, 1)


class DiagonalStep(Diagonal):
    """A state of one value would broadcast, and has the shape of the output."""

    def __init__(self):
        super().__init__()
        self.B = nn.Linear(1, 4)

    def forward(self, u, state):
        state = self.rate.sigmoid() * state + self.B(u)
        return self.C(state), state


def test_the_output_is_not_taken_for_the_state(inputs, agrees):
    module, u = DiagonalStep(), inputs[:, :1]
    agrees(rs.load(module), u, stepped(module, 4, u))


class Transition(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3 + 2, 8), nn.Tanh(), nn.Linear(8, 3))

    def forward(self, x, u):
        return 0.3 * x + 0.5 * self.net(torch.cat([x, u], -1))


def stepped(step, size, inputs):
    h, outputs = torch.zeros(1, size), []
    for u in torch.tensor(inputs)[:, None]:
        y, h = step(u, h)
        outputs.append(y)
    return torch.cat(outputs).detach()


OWN = {
    MinGRU: lambda m, inputs: stepped(m, 4, inputs),
    CfC: lambda m, inputs: stepped(m, 3, inputs),
    Diagonal: lambda m, inputs: m(torch.tensor(inputs)[None]).detach(),
    Transition: lambda m, inputs: stepped(lambda u, x: (m(x, u),) * 2, 3, inputs),
}


@pytest.mark.parametrize("kind", OWN)
def test_a_cell_of_ones_own_is_read_and_proved(kind, inputs, agrees):
    module = kind()
    network = rs.load(module)
    agrees(network, inputs, OWN[kind](module, inputs))
    assert (network.window, module.training) == (None, True)
    assert rs.certify(network, time_limit=5).status == "stable"


class Timed(CfC):
    def forward(self, input, hx, ts):
        return super().forward(input, hx, ts)


class Branching(Transition):
    def forward(self, x, u):
        return super().forward(x, u) if x.abs().max() < 2 else 2 * x


class Remembering(Chain):
    last = 0.0

    def forward(self, x):
        y = super().forward(x + self.last)
        self.last = y[-1:].detach()
        return y


class StateFirst(MinGRU):
    def forward(self, x, h):
        h = super().forward(x, h)[1]
        return h, 3 * h.tanh()


def test_what_cannot_be_told_is_asked(inputs, agrees):
    module = Timed()
    with pytest.raises(rs.InputError, match="example="):
        rs.load(module)
    network = rs.load(module, example=(torch.zeros(1, 2), np.zeros((1, 3)), 0.5))
    agrees(network, inputs, stepped(lambda u, h: module(u, h, 0.5), 3, inputs))
    with pytest.raises(rs.InputError, match="which result is the next h"):
        rs.load(module := StateFirst())
    expected = stepped(lambda u, h: module(u, h)[::-1], 4, inputs)
    agrees(rs.load(module, state="h=output0"), inputs, expected)


def test_what_a_trace_misses_is_found():
    with pytest.raises(rs.InputError, match="differ by"):
        rs.load(Branching())
    with pytest.raises(rs.InputError, match="separate recurrent blocks"):
        rs.load(Remembering())
