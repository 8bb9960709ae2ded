"""The stable sets as torch parametrisations. Only `rnnstab.torch` imports this."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.mending import gates
from rnnstab.mending.on_torch import Formula, backend
from rnnstab.mending.parametrisations import GateParametrisation
from rnnstab.mending.passive import PassiveSet
from rnnstab.mending.tape import Backend
from rnnstab.networks import GRU, LSTM


@dataclass(frozen=True, eq=False)
class Layer:
    """One layer and direction of a module. Indexing gives its tensors, or None."""

    rnn: nn.RNNBase
    number: int
    suffix: str
    box: Interval  # of the module's inputs

    def __getitem__(self, name: str) -> Any:
        return getattr(self.rnn, name + self.suffix, None)

    def input_bounds(self) -> tuple[Tensor, Tensor]:
        """The centre and radius of this layer's inputs."""
        if self.number and self.rnn.proj_size:
            below = [f"weight_hr_l{self.number - 1}{way}" for way in _directions(self.rnn)]
            radius = torch.cat([getattr(self.rnn, name).double().abs().sum(1) for name in below])
            return torch.zeros_like(radius), radius
        device = next(self.rnn.parameters()).device
        return self._fixed_bounds[0].to(device), self._fixed_bounds[1].to(device)

    @cached_property
    def _fixed_bounds(self) -> tuple[Tensor, Tensor]:
        ones = np.ones(self.rnn.hidden_size * len(_directions(self.rnn)))
        low, high = (-ones, ones) if self.number else (self.box.low, self.box.high)
        return torch.from_numpy((low + high) / 2), torch.from_numpy((high - low) / 2)


def _directions(rnn: nn.RNNBase) -> tuple[str, ...]:
    return ("", "_reverse") if rnn.bidirectional else ("",)


def layers(rnn: nn.RNNBase, box: Interval) -> Iterator[Layer]:
    for number in range(rnn.num_layers):
        for way in _directions(rnn):
            yield Layer(rnn, number, f"_l{number}{way}", box)


def refuse_coarse(weight: Tensor) -> None:
    if weight.dtype not in (torch.float32, torch.float64):
        raise InputError(
            f"Rounding to {weight.dtype} can undo stability. Keep a constrained module in float32; "
            "to deploy it coarser, release it, convert it and certify the result."
        )


class Constraint(nn.Module):
    """Each reads only the finished values of other tensors, so they can be removed in any order."""

    def migrate(self, state: dict[str, Any], prefix: str) -> None:
        """Bring its tensor's part of an older `state_dict` up to date."""


class _Passive(Constraint):
    """The stored weight is one of the two square factors, so that it keeps its shape."""

    def __init__(self, stable: PassiveSet, W: Array) -> None:
        super().__init__()
        self.stable, self._solved = stable, (W.copy(), stable.nearest(W))
        self.first_factor = nn.Parameter(torch.zeros(W.shape))
        self.log_scales = nn.Parameter(torch.zeros(len(W)))

    def forward(self, second_factor: Tensor) -> Tensor:
        refuse_coarse(second_factor)
        ops, factors = backend(second_factor.device), torch.cat([self.first_factor, second_factor])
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
    """A formula in the stored tensor, the layer's tensors named in `reads`, and its input range."""

    reads: tuple[str, ...] = ()

    def __init__(self, layer: Layer, stable: gates.GateSet) -> None:
        super().__init__()
        self.layer, self.stable = layer, stable
        self._formula: Formula | None = None

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight

    def forward(self, stored: Tensor) -> Tensor:
        refuse_coarse(stored)
        centre, radius = self.layer.input_bounds()
        named = {"stored": stored, "centre": centre, "radius": radius, **self._parameters}
        named |= {name: self.layer[name] for name in self.reads}
        self._formula = self._formula or Formula(self.formula, **named)
        return self._formula(**named)

    @abstractmethod
    def formula(self, ops: Backend, stored: Any, centre: Any, radius: Any, **given: Any) -> Any: ...


class _KeepBias(_Gated):
    reads = ("weight_ih", "bias_ih")

    def formula(self, ops: Backend, stored: Any, centre: Any, radius: Any, **given: Any) -> Any:
        drive = gates.drive(given["weight_ih"], given["bias_ih"] + stored, centre, radius)
        return stored + self.stable.bias_shift(ops, drive)


class _KeepInputs(_Gated):
    def formula(self, ops: Backend, stored: Any, centre: Any, radius: Any, **given: Any) -> Any:
        drive = gates.drive(stored, 0.0, centre, radius)
        return stored * self.stable.input_scales(ops, drive)[:, None]


class _Recurrent(_Gated):
    """The stored tensor holds the weights' roots."""

    reads = ("weight_ih", "bias_ih", "bias_hh", "weight_hr")

    def __init__(self, layer: Layer, stable: gates.GateSet, log_scales: Array) -> None:
        super().__init__(layer, stable)
        self.paced_scales = nn.Parameter(torch.tensor(log_scales / gates.SCALES_PACE))

    def right_inverse(self, weight: Tensor) -> Tensor:
        return self._roots(weight, self.paced_scales * gates.SCALES_PACE)[0]

    def _roots(self, weight: Tensor, log_scales: Tensor) -> list[Tensor]:
        plain = (tensor.detach().cpu().double().numpy() for tensor in (weight, log_scales))
        return [torch.tensor(array).to(weight) for array in self.stable.to_roots(*plain)]

    def migrate(self, state: dict[str, Any], prefix: str) -> None:
        # A checkpoint from 0.1.0 holds the weights and the scales themselves.
        if (log_scales := state.pop(prefix + "0.log_scales", None)) is not None:
            found = self._roots(state[prefix + "original"], log_scales)
            state[prefix + "original"], state[prefix + "0.paced_scales"] = found

    def formula(self, ops: Backend, stored: Any, centre: Any, radius: Any, **given: Any) -> Any:
        b, inner = 0.0, None
        if "bias_hh" in given:
            b = given["bias_ih"] + given["bias_hh"]
            if isinstance(self.stable.cell, GRU):
                inner = given["bias_hh"][2 * self.stable.units :]
        drive = gates.drive(given["weight_ih"], b, centre, radius)
        W, scales = self.stable.from_roots(stored, given["paced_scales"])
        return self.stable.recurrent(ops, W, scales, drive, inner, given.get("weight_hr"))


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
    centre, radius = (arrays.numbers(v, "") for v in layer.input_bounds())
    form = GateParametrisation(cell, stable, Interval(centre - radius, centre + radius))
    parameters = form.nearest()
    nearest: Any = form.build(parameters)
    steps = [Step("weight_ih", nearest.U, None if rnn.bias else _KeepInputs(layer, stable))]
    if rnn.bias:
        steps.append(Step("bias_hh", inner + (nearest.b - cell.b), _KeepBias(layer, stable)))
    return [
        *steps,
        Step("weight_hh", nearest.W, _Recurrent(layer, stable, parameters["log_scales"])),
    ]
