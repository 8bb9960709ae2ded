"""The plain chains of layers in a wired network."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from rnnstab.networks.base import Network
from rnnstab.networks.readout import Dense, Readout
from rnnstab.networks.stack import Stack
from rnnstab.networks.wired import Wired
from rnnstab.program.activations import Activation, Linear
from rnnstab.program.operations import FIRST_RESULT, INPUT, STATE, Activate, Affine, Program, Value

Step: TypeAlias = Dense | Activation


def readout_of(steps: Sequence[Step], size: int | None = None) -> Readout | None:
    """The steps as a readout; None if they do nothing. `size` is how many values they take."""
    first: Activation = Linear()
    layers: list[Dense] = []
    for step in steps:
        if isinstance(step, Dense):
            layers.append(step)
        elif step == Linear():
            continue
        elif layers and layers[-1].activation == Linear():
            layers[-1] = replace(layers[-1], activation=step)
        elif not layers and first == Linear():
            first = step
        else:
            width = len(layers[-1].b) if layers else size or 0
            layers.append(Dense(np.eye(width), None, step))
    if not layers and first == Linear():
        return None
    return Readout(layers or [Dense(np.eye(size or 0))], activation=first)


def simplified(net: Wired) -> Network:
    """The cell or the stack that `net` is, if it is no more than that."""
    first, last = net.feed(0), len(net.layers)
    whole_input = (Value(INPUT, 0, net.input_size),) if net.input_size else ()
    head = [] if net.head is None else _steps(net, net.head, last - 1)
    if first.outputs != whole_input or head is None or (chain := _chain(net, 0, last)) is None:
        return net
    if net.head is not None and not head:  # a readout tells that the model's output is known
        head = [Dense(np.eye(chain.hidden_size))]
    return chain.replace(readout=readout_of(head, chain.hidden_size))


def blocks(net: Wired) -> Iterator[tuple[str, Network]]:
    """Each layer, and each run of layers that feed each other, with words for it."""
    for start in range(len(net.layers)):
        for stop in range(start + 1, len(net.layers) + 1):
            if (chain := _chain(net, start, stop)) is None:
                break
            yield f"layer {stop}" if stop == start + 1 else f"layers {start + 1} to {stop}", chain


def _chain(net: Wired, start: int, stop: int) -> Network | None:
    layers = []
    for index in range(start, stop - 1):
        if (link := _steps(net, net.feed(index + 1), index)) is None:
            return None
        layer = net.layers[index]
        layers.append(layer.replace(readout=readout_of(link, layer.hidden_size)))
    last: Network = net.layers[stop - 1]
    return Stack([*layers, last]) if layers else last


def _steps(net: Wired, program: Program, index: int) -> list[Step] | None:
    """What `program` does to that layer's hidden output, if it is one step after another."""
    start = net.spans[index].start
    latest, steps = Value(STATE, start, start + net.layers[index].hidden_size), list[Any]()
    for register, operation in enumerate(program.operations, FIRST_RESULT):
        if operation.operands != [latest]:
            return None
        if isinstance(operation, Activate):
            steps.append(operation.activation)
        elif isinstance(operation, Affine) and operation.terms[0][0].ndim == 2:
            steps.append(Dense(operation.terms[0][0], operation.bias))
        else:
            return None
        latest = Value(register, 0, operation.size)
    return steps if program.outputs == (latest,) else None
