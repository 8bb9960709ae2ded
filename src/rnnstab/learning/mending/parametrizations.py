"""The stable sets as torch parametrisations. Only `rnnstab.torch` imports this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.learning.mending import gates
from rnnstab.learning.mending.charts import GateChart
from rnnstab.learning.mending.passive import PassiveSet
from rnnstab.learning.mending.tape import Backend
from rnnstab.networks import GRU, LSTM, Tanh, arrays


def _backend(device: torch.device) -> Backend:
    """Double precision, so that the margin below the rate need only cover the last rounding."""

    def constant(value: Any) -> Tensor:
        return torch.as_tensor(value, dtype=torch.float64, device=device)

    def orthonormalize(Z: Tensor, ridge: float) -> Tensor:
        Z = Z / (Z.detach().norm() / Z.shape[1] ** 0.5 + 1e-100)  # so that the ridge is relative
        gram = Z.T @ Z + ridge * torch.eye(Z.shape[1], dtype=Z.dtype, device=device)
        R = torch.linalg.cholesky_ex(gram, upper=True).L
        Q: Tensor = torch.linalg.solve_triangular(R, Z, upper=True, left=False)
        return Q

    return Backend(
        constant,
        lambda parts: torch.cat(list(parts)),
        lambda activation, v: v.tanh() if activation == Tanh() else v.sigmoid(),
        orthonormalize,
    )


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer and direction of a module. Indexing gives its tensors, or None."""

    rnn: nn.RNNBase
    number: int
    suffix: str
    box: Interval  # of the module's inputs

    def __getitem__(self, name: str) -> Any:
        return getattr(self.rnn, name + self.suffix, None)

    def input_bounds(self, ops: Backend) -> tuple[Tensor, Tensor]:
        """The centre and radius of this layer's inputs."""
        if not self.number:
            low, high = self.box.low, self.box.high
            return ops.constant((low + high) / 2), ops.constant((high - low) / 2)
        if self.rnn.proj_size:
            below = [f"weight_hr_l{self.number - 1}{way}" for way in _directions(self.rnn)]
            radius = torch.cat([getattr(self.rnn, name).double().abs().sum(1) for name in below])
        else:
            radius = ops.constant(np.ones(self.rnn.hidden_size * len(_directions(self.rnn))))
        return torch.zeros_like(radius), radius


def _directions(rnn: nn.RNNBase) -> tuple[str, ...]:
    return ("", "_reverse") if rnn.bidirectional else ("",)


def layers(rnn: nn.RNNBase, box: Interval) -> Iterator[Layer]:
    for number in range(rnn.num_layers):
        for way in _directions(rnn):
            yield Layer(rnn, number, f"_l{number}{way}", box)


class Constraint(nn.Module):
    """Each reads only the finished values of other tensors, so they can be removed in any order."""


class _Passive(Constraint):
    """The stored weight is one of the two square factors, so that it keeps its shape."""

    def __init__(self, stable: PassiveSet, W: Array) -> None:
        super().__init__()
        self.stable, self._solved = stable, (W.copy(), stable.nearest(W))
        self.first_factor = nn.Parameter(torch.zeros(W.shape))
        self.log_scales = nn.Parameter(torch.zeros(len(W)))

    def forward(self, second_factor: Tensor) -> Tensor:
        ops, factors = _backend(second_factor.device), torch.cat([self.first_factor, second_factor])
        W: Tensor = self.stable.matrix(ops, factors.double(), self.log_scales.double())
        return W.to(second_factor.dtype).contiguous()

    @torch.no_grad()
    def right_inverse(self, weight: Tensor) -> Tensor:
        W = arrays.dense(arrays.matrix(weight, "weight_hh", *self.first_factor.shape))
        if not np.array_equal(W, self._solved[0]):
            self._solved = (W, self.stable.nearest(W))
        first, second = map(torch.tensor, np.split(self._solved[1]["factors"], 2))
        self.first_factor.copy_(first)
        self.log_scales.copy_(torch.tensor(self._solved[1]["log_scales"]))
        return second.to(weight)


class _Gated(Constraint):
    def __init__(self, layer: Layer, stable: gates.GateSet) -> None:
        super().__init__()
        self.layer, self.stable = layer, stable

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight

    def drive(self, ops: Backend, U: Tensor, hidden_bias: Tensor | None) -> gates.Drive:
        b = 0.0 if hidden_bias is None else self.layer["bias_ih"].double() + hidden_bias
        return gates.drive(U.double(), b, *self.layer.input_bounds(ops))


class _KeepBias(_Gated):
    def forward(self, bias: Tensor) -> Tensor:
        ops = _backend(bias.device)
        shift = self.stable.bias_shift(ops, self.drive(ops, self.layer["weight_ih"], bias))
        return (bias + shift).to(bias.dtype)  # type: ignore[no-any-return]


class _KeepInputs(_Gated):
    def forward(self, U: Tensor) -> Tensor:
        ops = _backend(U.device)
        scales = self.stable.input_scales(ops, self.drive(ops, U, None))
        return (U * scales[:, None]).to(U.dtype)  # type: ignore[no-any-return]


class _Recurrent(_Gated):
    def __init__(self, layer: Layer, stable: gates.GateSet, log_scales: Array) -> None:
        super().__init__(layer, stable)
        self.log_scales = nn.Parameter(torch.tensor(log_scales))

    def forward(self, W: Tensor) -> Tensor:
        ops, bias, projection = _backend(W.device), self.layer["bias_hh"], self.layer["weight_hr"]
        has_inner_bias = bias is not None and isinstance(self.stable.cell, GRU)
        scaled = self.stable.recurrent(
            ops,
            W.double(),
            self.log_scales.double(),
            self.drive(ops, self.layer["weight_ih"], bias),
            bias[2 * self.stable.units :].double() if has_inner_bias else None,
            None if projection is None else projection.double(),
        )
        return scaled.to(W.dtype)  # type: ignore[no-any-return]


class Step(NamedTuple):
    """Give the tensor `name` the value `start`, if any, and then the `constraint`, if any."""

    name: str
    start: Array | None
    constraint: Constraint | None


def plan(layer: Layer, rate: float) -> list[Step]:
    """How to constrain a layer, starting from the nearest stable weights."""

    def read(name: str) -> Any:
        return None if layer[name] is None else arrays.numbers(layer[name], name)

    rnn, W, U = layer.rnn, read("weight_hh"), read("weight_ih")
    if isinstance(rnn, nn.RNN):
        return [Step("weight_hh", None, _Passive(PassiveSet(len(W), rate), W))]
    if not layer.box.is_bounded:
        raise InputError(
            "Unbounded inputs can hold a gate open for ever, so no rate is possible. "
            "Give a finite input_range."
        )
    outer, inner = (read("bias_ih"), read("bias_hh")) if rnn.bias else np.zeros((2, len(W)))
    cell: GRU | LSTM
    if isinstance(rnn, nn.GRU):
        gate_bias, candidate_bias = np.split(inner, [2 * rnn.hidden_size])
        cell = GRU(
            W, U, outer + np.pad(gate_bias, (0, rnn.hidden_size)), candidate_bias=candidate_bias
        )
    else:
        cell = LSTM(W, U, outer + inner, projection=read("weight_hr"))
    stable = gates.GateSet(cell, rate)
    if not rnn.bias and stable.ceiling <= 0:
        raise InputError(
            "Without biases a gate keeps half of the state. Ask for a rate above 0.55."
        )
    centre, radius = (
        arrays.numbers(v, "") for v in layer.input_bounds(_backend(layer["weight_hh"].device))
    )
    chart = GateChart(cell, stable, Interval(centre - radius, centre + radius))
    parameters = chart.nearest()
    nearest: Any = chart.build(parameters)
    steps = [Step("weight_ih", nearest.U, None if rnn.bias else _KeepInputs(layer, stable))]
    if rnn.bias:
        steps.append(Step("bias_hh", inner + (nearest.b - cell.b), _KeepBias(layer, stable)))
    return [
        *steps,
        Step("weight_hh", nearest.W, _Recurrent(layer, stable, parameters["log_scales"])),
    ]
