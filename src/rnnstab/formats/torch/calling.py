"""Call a live torch module as a runtime, and leave it as it was."""

import copy
import inspect
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from rnnstab.formats.common import runtime
from rnnstab.intervals import Array
from rnnstab.networks import Network, Stack

STOCK = (nn.RNN, nn.GRU, nn.LSTM, nn.RNNCell, nn.GRUCell, nn.LSTMCell)
CURE = (
    "If its equations are the stock ones, pass its state_dict(); if not, write them as a Network."
)
CELL, TIME_FIRST, BATCH_FIRST = "cell", "time first", "batch first"
STATELESS_STEPS = 64  # a module that takes no state must be driven to its large ones


def confirm(module: Any, layers: Sequence[Network], both_ways: bool) -> None:
    """Refuse `layers`, which are in torch's order, unless `module` computes what they do."""
    reading = _BothWays(layers) if both_ways else Stack(list(layers))
    arguments = inspect.signature(module.forward).parameters.values()
    stateless = [argument.kind for argument in arguments] == [
        inspect.Parameter.POSITIONAL_OR_KEYWORD
    ]
    # Other code does not say how it lays out its arguments, so each of torch's ways is tried.
    ways = list(itertools.product((TIME_FIRST, BATCH_FIRST, CELL), (True, False)))
    if isinstance(module, nn.RNNCellBase) and not has_own_forward(module):
        ways = [(CELL, False)]
    elif not has_own_forward(module):
        ways = [(BATCH_FIRST if module.batch_first else TIME_FIRST, True)]
    runtimes = (
        runtime.Runtime(
            _Call(module, layers, layout, layer_axis, stateless).run,
            torch.finfo(dtype_of(module)).eps,
            1 if both_ways else STATELESS_STEPS if stateless else runtime.STEPS,
            np.zeros(reading.state_size) if stateless else None,
        )
        for layout, layer_axis in ways
        if not (stateless and layout == CELL)
    )
    cause = " and ".join(own_code(module)) or f"{type(module).__name__} is not as torch builds it"
    runtime.confirm(reading, *runtimes, cause=cause, cure=CURE)


def has_own_forward(module: Any) -> bool:
    function = getattr(module.forward, "__func__", None)
    return not any(isinstance(module, cls) and function is cls.forward for cls in STOCK)


def has_hooks(module: Any) -> bool:
    places = (module._forward_hooks, module._forward_pre_hooks)
    shared = (nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks)
    hooks = [hook for place in (*places, *shared) for hook in place.values()]
    return any(not type(hook).__module__.startswith("torch.nn.utils") for hook in hooks)


def own_code(module: Any) -> list[str]:
    """What may make the module compute something else than its weights suggest."""
    name, found = type(module).__name__, []
    if has_own_forward(module):
        found.append(f"{name} has a forward of its own")
    if has_hooks(module):
        found.append(f"{name} has a forward hook")
    if isinstance(module, nn.RNN) and module.mode != f"RNN_{module.nonlinearity.upper()}":
        found.append(f"its mode is {module.mode} but its nonlinearity {module.nonlinearity}")
    return found


def dtype_of(module: Any) -> torch.dtype:
    double = any(parameter.dtype == torch.float64 for parameter in module.parameters())
    return torch.float64 if double else torch.float32


@contextmanager
def borrowed(module: Any) -> Iterator[None]:
    """Put the module in eval mode, on copies of its tensors in full precision on the CPU.

    The object itself runs, since hooks may refer to it. Whatever it sets meanwhile is undone.
    """
    dtype, saved = dtype_of(module), [(part, dict(vars(part))) for part in module.modules()]

    def copied(tensor: Any) -> Any:
        if tensor is None or not tensor.is_floating_point():
            return tensor if tensor is None else tensor.to("cpu", copy=True)
        return tensor.detach().to("cpu", dtype, copy=True).requires_grad_(tensor.requires_grad)

    try:
        for part, attributes in saved:
            lists = {k: copy.copy(v) for k, v in attributes.items() if isinstance(v, list | dict)}
            vars(part).update(lists, training=False)
            for tensors in (part._parameters, part._buffers):
                tensors.update({name: copied(tensor) for name, tensor in tensors.items()})
        with torch.autocast("cpu", enabled=False):
            yield
    finally:
        for part, attributes in saved:
            vars(part).clear()
            vars(part).update(attributes)


@dataclass
class _Call:
    """One way to call a module. With `layer_axis`, states have torch's first axis of layers."""

    module: Any
    layers: Sequence[Network]
    layout: str
    layer_axis: bool
    stateless: bool

    def run(self, starts: Array, inputs: Array) -> tuple[Array | None, Array]:
        x, u = (torch.tensor(array, dtype=dtype_of(self.module)) for array in (starts, inputs))
        x = x.reshape(len(x), len(self.layers), -1).transpose(0, 1)
        parts = [x[..., part].contiguous() for part in self.layers[0].state_parts.values()]
        state = parts if self.layer_axis else [part.squeeze(0) for part in parts]
        outputs = []
        with borrowed(self.module):
            for piece in u if self.layout == CELL else [u]:
                given = [] if self.stateless else [tuple(state) if len(parts) > 1 else state[0]]
                turned = piece.transpose(0, 1) if self.layout == BATCH_FIRST else piece
                results = runtime.leaves(self.module(turned, *given))
                state = (results if self.layout == CELL else results[1:])[-len(parts) :]
                outputs.append(results[0])
        y = torch.stack(outputs) if outputs[0].ndim == 2 else outputs[0]
        y = y.transpose(0, 1) if self.layout == BATCH_FIRST and outputs[0].ndim == 3 else y
        if len(state) < len(parts):
            return None, y.detach().double().numpy()
        ends = [end.reshape(part.shape) for end, part in zip(state, parts, strict=True)]
        last = torch.cat(ends, dim=2).transpose(0, 1).flatten(1)
        return last.detach().double().numpy(), y.detach().double().numpy()


class _BothWays:
    """A bidirectional module on a sequence of one sample. Its layers come in pairs."""

    def __init__(self, layers: Sequence[Network]) -> None:
        self.layers, self.input_size = layers, layers[0].input_size
        self.state_size = sum(layer.state_size for layer in layers)

    def step(self, x: Array, u: Array) -> Array:
        states = np.split(x, len(self.layers), axis=-1)
        for k, layer in enumerate(self.layers):
            states[k] = layer.step(states[k], u)
            if k % 2:
                u = self._joined(states[k - 1 : k + 1])
        return np.hstack(states)

    def output(self, x: Array, u: Array) -> Array:
        return self._joined(np.split(x, len(self.layers), axis=-1)[-2:])

    def _joined(self, pair: list[Array]) -> Array:
        return np.hstack([state[:, : self.layers[0].hidden_size] for state in pair])
