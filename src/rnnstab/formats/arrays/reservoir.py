"""Live reservoirpy nodes and models."""

import copy
from functools import partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import runtime, wiring
from rnnstab.formats.common.blocks import OUTER_LOOP, Block, Layer, Model
from rnnstab.formats.common.options import Options
from rnnstab.intervals import Array
from rnnstab.networks import Elman, Network
from rnnstab.program.activations import as_activation

FUNCTIONS = {"tanh", "sigmoid", "relu", "identity", "softplus"}
BUILD_IT = "Build it from its matrices with rnnstab.Lure, RateRNN or Elman."


def read(source: Any, options: Options) -> Model:
    nodes = getattr(source, "nodes", [source])
    edges = getattr(source, "edges", [])
    names: dict[int, str] = {}
    for index, node in enumerate(getattr(source, "execution_order", nodes)):
        name = node.name or type(node).__name__.lower()
        names[id(node)] = f"{name}_{index}" if name in names.values() else name
    parts = []
    for node in getattr(source, "execution_order", nodes):
        feeding = [(names[id(first)], delay) for first, delay, second in edges if second is node]
        # A delayed source is under a name of its own, so that it is never taken for a chain.
        part = wiring.Part(names[id(node)], [name + "'" * bool(delay) for name, delay in feeding])
        kind = type(node).__name__
        if hasattr(node, "W") and hasattr(node, "Win"):
            notes = [OUTER_LOOP] * _in_loop(node, edges)
            layer = Layer(part.name, partial(_reservoir, node, options))
            part.blocks = [Block(part.name, [layer], notes)]
        elif kind in ("Input", "Output", "Identity"):
            part.steps = []
        elif kind in ("Ridge", "RLS", "LMS") and isinstance(node.Wout, np.ndarray):
            bias = np.broadcast_to(np.ravel(node.bias), node.Wout.shape[1:])
            part.steps = [wiring.dense_layer(node.Wout, bias)]
        parts.append(part)
    outputs = (names[id(node)] for node in getattr(source, "outputs", nodes))
    blocks = wiring.blocks_of(parts, outputs)
    if not blocks:
        raise InputError(f"This {type(source).__name__} has no reservoir. Pass a Reservoir or ESN.")
    return Model(f"a live reservoirpy {type(source).__name__}", blocks)


def _in_loop(node: Any, edges: list[tuple[Any, int, Any]]) -> bool:
    reached: set[int] = set()
    front = {id(node)}
    while front := {id(second) for first, _, second in edges if id(first) in front} - reached:
        reached |= front
    return id(node) in reached


def _reservoir(node: Any, options: Options) -> Network:
    step = getattr(type(node), "_step", None)
    if getattr(step, "__qualname__", "") != "Reservoir._step":
        raise InputError(
            f"{type(node).__name__} has another update rule than the Reservoir of reservoirpy 0.4. "
            f"{BUILD_IT}"
        )
    if callable(node.W) or callable(node.Win) or callable(node.bias):
        raise InputError("the reservoir has no weights yet. Run it once, or call initialize(x).")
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
