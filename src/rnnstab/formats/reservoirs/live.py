"""Live reservoirpy nodes and models."""

import copy
from functools import partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import runtime
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.reservoirs.nodes import (
    BUILD_IT,
    FUNCTIONS,
    NO_WEIGHTS,
    Node,
    blocks_of,
    linked,
    new_name,
    plain_steps,
)
from rnnstab.intervals import Array
from rnnstab.networks import Elman, Network
from rnnstab.program.activations import as_activation


def read(source: Any, options: Options) -> Model:
    nodes: dict[int, Node] = {}
    order = getattr(source, "execution_order", [source])
    for live in order:
        kind, size = type(live).__name__, getattr(live, "output_dim", None)
        name = new_name(live.name or kind.lower(), list(nodes.values()))
        if hasattr(live, "W") and hasattr(live, "Win"):
            nodes[id(live)] = Node(name, size, partial(_reservoir, live, options))
        else:
            steps = plain_steps(kind, getattr(live, "Wout", None), getattr(live, "bias", None))
            stock = type(live).__module__.startswith("reservoirpy.")  # a subclass may keep its name
            nodes[id(live)] = Node(name, size, steps=steps if stock else None)
    edges = [(nodes[id(a)], delay, nodes[id(b)]) for a, delay, b in getattr(source, "edges", [])]
    graph = linked(list(nodes.values()), edges, getattr(order[0], "input_dim", None))
    if not (blocks := blocks_of(graph, options, open_loops=True)):
        raise InputError(f"This {type(source).__name__} has no reservoir. Pass a Reservoir or ESN.")
    return Model(f"a live reservoirpy {type(source).__name__}", blocks)


def _reservoir(node: Any, options: Options) -> Network:
    step = getattr(type(node), "_step", None)
    if getattr(step, "__qualname__", "") != "Reservoir._step":
        raise InputError(
            f"{type(node).__name__} has another update rule than the Reservoir of reservoirpy 0.4. "
            f"{BUILD_IT}"
        )
    if callable(node.W) or callable(node.Win) or callable(node.bias):
        raise InputError(NO_WEIGHTS)
    bias = node.bias.toarray() if hasattr(node.bias, "toarray") else node.bias
    name = getattr(node.activation, "__name__", "")
    package = (getattr(node.activation, "__module__", None) or "").partition(".")[0]
    if node.activation is np.tanh or (package == "reservoirpy" and name in FUNCTIONS):
        activation, cause = as_activation(name), "it does not run as a stock Reservoir does"
    else:
        activation = options.required_activation(f"its activation {name:.40} is custom code")
        cause = f"its activation {name:.40} does not compute {activation}"
    network = Elman(node.W, node.Win, bias, activation, node.lr)
    narrow = any(getattr(array, "dtype", float) != np.float64 for array in (node.W, node.lr))
    run = runtime.Runtime(partial(_run, node), runtime.FLOAT32 if narrow else runtime.FLOAT64)
    runtime.confirm(network, run, cause=cause, cure=BUILD_IT)
    return network


def _run(node: Any, starts: Array, inputs: Array) -> tuple[Array, Array]:
    twin, last, outputs = copy.copy(node), [], []
    twin.initialized = True  # its matrices are all there
    for start, series in zip(starts, inputs.swapaxes(0, 1), strict=True):
        twin.state = {"out": start}
        outputs.append(twin.run(series))
        last.append(twin.state["out"])
    return np.array(last), np.stack(outputs, axis=1)
