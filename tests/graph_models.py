"""Random recurrent models in torch, exported as step graphs and as sequence graphs."""

import warnings

import numpy as np
import onnxruntime
import torch
from torch import nn


class Stock(nn.Module):
    """A stock layer, stepped with a flat state."""

    def __init__(self, kind, inputs, units):
        super().__init__()
        self.rnn, self.size, self.width = (
            kind(inputs, units),
            units * (1 + (kind is nn.LSTM)),
            units,
        )

    def forward(self, u, x):
        if isinstance(self.rnn, nn.LSTM):
            y, (h, c) = self.rnn(u[None], (x[None, :, : self.width], x[None, :, self.width :]))
            return y[0], torch.cat([h[0], c[0]], 1)
        y, h = self.rnn(u[None], x[None])
        return y[0], h[0]


class Unrolled(nn.Module):
    """A cell that the exporter writes as plain operations."""

    def __init__(self, kind, inputs, units):
        super().__init__()
        self.cell, self.width = kind(inputs, units), units
        self.size = units * (1 + (kind is nn.LSTMCell))

    def forward(self, u, x):
        if isinstance(self.cell, nn.LSTMCell):
            gates = self.cell.weight_ih @ u[0] + self.cell.weight_hh @ x[0, : self.width]
            i, f, g, o = (gates + self.cell.bias_ih + self.cell.bias_hh)[None].chunk(4, 1)
            c = f.sigmoid() * x[:, self.width :] + i.sigmoid() * g.tanh()
            return (h := o.sigmoid() * c.tanh()), torch.cat([h, c], 1)
        return (h := self.cell(u, x)), h


class Own(nn.Module):
    def __init__(self, inputs, units):
        super().__init__()
        self.size = self.width = units
        self.a, self.b = nn.Linear(inputs, units), nn.Linear(inputs, units)
        self.both = nn.ModuleList(nn.Linear(inputs + units, units) for _ in range(3))
        self.back, self.decay = nn.Linear(units, units), nn.Parameter(torch.randn(units))


class MinGRU(Own):
    def forward(self, u, x):
        z = self.a(u).sigmoid()
        return (h := (1 - z) * x + z * self.b(u)), h


class CfC(Own):
    def forward(self, u, x):
        first, second, gate = (layer(torch.cat([u, x], 1)) for layer in self.both)
        t = gate.sigmoid()
        return (h := first.tanh() * (1.0 - t) + t * second.tanh()), h


class DiagonalSSM(Own):
    def forward(self, u, x):
        h = torch.exp(-torch.exp(self.decay)) * x + self.a(u)
        return self.back(h) + self.b(u), h


class Transition(Own):
    def forward(self, u, x):
        return (h := self.back(self.both[0](torch.cat([u, x], 1)).relu())), h


class Euler(Own):
    def forward(self, u, x):
        return (h := x + 0.25 * (self.back(x.tanh()) + self.a(u) - x)), h


class Altered(Own):
    """A GRU whose state is changed between steps."""

    def __init__(self, inputs, units):
        super().__init__(inputs, units)
        self.stock = Stock(nn.GRU, inputs, units)

    def forward(self, u, x):
        y, h = self.stock(u, x)
        return y, torch.tanh(3 * h)


class Convolution(nn.Module):
    """Three taps, with a cache."""

    def __init__(self, inputs, units):
        super().__init__()
        self.conv, self.size, self.width = nn.Conv1d(inputs, units, 3), 2 * inputs, units

    def forward(self, u, x):
        taps = torch.cat([x.reshape(1, -1, 2), u[..., None]], 2)
        return self.conv(taps)[..., 0], taps[..., 1:].reshape(1, -1)


class Front(nn.Module):
    def __init__(self, inputs, units):
        super().__init__()
        self.size, self.width = 0, units
        self.layers = nn.Sequential(nn.Linear(inputs, units), nn.BatchNorm1d(units), nn.PReLU())
        self.layers[1].running_mean.normal_()
        self.layers[1].running_var.uniform_(0.5, 2)

    def forward(self, u, x):
        return self.layers(u), x


LAYERS = {
    "rnn": lambda *sizes: Stock(nn.RNN, *sizes),
    "gru": lambda *sizes: Stock(nn.GRU, *sizes),
    "lstm": lambda *sizes: Stock(nn.LSTM, *sizes),
    "rnn_cell": lambda *sizes: Unrolled(nn.RNNCell, *sizes),
    "gru_cell": lambda *sizes: Unrolled(nn.GRUCell, *sizes),
    "lstm_cell": lambda *sizes: Unrolled(nn.LSTMCell, *sizes),
    "min_gru": MinGRU,
    "cfc": CfC,
    "ssm": DiagonalSSM,
    "transition": Transition,
    "euler": Euler,
    "altered": Altered,
    "convolution": Convolution,
    "front": Front,
}


class Step(nn.Module):
    """The layers in turn, some with a residual link around them, and then a readout."""

    def __init__(self, kinds, residual=(), scale=1.0, inputs=2, units=3):
        super().__init__()
        sizes = [inputs] + [units] * len(kinds)
        self.layers = nn.ModuleList(LAYERS[k](n, units) for k, n in zip(kinds, sizes, strict=False))
        self.residual, self.out = residual, nn.Linear(units, 2)
        self.size = sum(layer.size for layer in self.layers)
        with torch.no_grad():
            for weights in self.parameters():
                weights *= scale
        self.eval()

    def forward(self, u, state):
        parts, start = [], 0
        for number, layer in enumerate(self.layers):
            y, x = layer(u, state[:, start : start + layer.size])
            u, start = y + u if number in self.residual else y, start + layer.size
            parts += [x] * bool(layer.size)
        return self.out(u), torch.cat(parts, 1)


class Sequence(nn.Module):
    def __init__(self, step, last_only=False):
        super().__init__()
        self.step, self.last_only = step, last_only
        self.eval()

    def forward(self, inputs):
        state, outputs = torch.zeros(1, self.step.size), []
        for u in inputs:
            y, state = self.step(u, state)
            outputs.append(y)
        return y if self.last_only else torch.stack(outputs)


def unit(recurrent, input_weight=1.0, bias=0.0, kind="tanh", **options):
    rnn = nn.RNN(1, 1, nonlinearity=kind, **options)
    values = {"weight_hh": recurrent, "weight_ih": input_weight, "bias_ih": bias, "bias_hh": 0.0}
    for name, weights in rnn.named_parameters():
        weights.data.fill_(values[name.partition("_l")[0]])
    return rnn


class Model(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, *given):
        return self.function(*self.parts, *given)


def export(path, model, *example, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, example, path, dynamo=False, **options)
    return path


def export_step(path, model, inputs=2):
    example = torch.zeros(1, inputs), torch.zeros(1, model.size)
    names = {"input_names": ["u", "state"], "output_names": ["y", "new_state"]}
    return export(path, model, *example, **names)


def random_step(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    kinds = [*rng.choice(list(LAYERS), rng.integers(0, 3)), rng.choice(list(LAYERS)[:-2])]
    residual = [k for k in range(1, len(kinds)) if rng.random() < 0.4]
    return Step(kinds, residual, scale=float(rng.choice([0.5, 1, 2, 4])))


def play(path, inputs, state):
    """The outputs of a step graph on onnxruntime, and its last state."""
    session, outputs = onnxruntime.InferenceSession(path), []
    for u in inputs.astype(np.float32):
        y, state = session.run(None, {"u": u[None], "state": state.astype(np.float32)})
        outputs.append(y[0])
    return np.array(outputs), state
