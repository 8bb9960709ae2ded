"""Pickled reservoirpy nodes and models, of 0.3 and 0.4, from the inert records of their objects."""

import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from rnnstab import arrays
from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import NO_NOISE, Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.pickled_arrays import array
from rnnstab.formats.common.pickles import Call, Global, entries
from rnnstab.formats.reservoirs.nodes import (
    BUILD_IT,
    FUNCTIONS,
    NO_WEIGHTS,
    Graph,
    Node,
    blocks_of,
    linked,
    new_name,
    plain_steps,
)
from rnnstab.networks import Elman, Network, RateRNN
from rnnstab.networks.layered import MAX_LAYERS
from rnnstab.program.activations import Activation, Linear, as_activation

UFUNCS = {"tanh": "tanh", "expit": "sigmoid"}


def read(root: Any, options: Options) -> Model | None:
    """None if there is nothing of reservoirpy in `root`."""
    found = list(_search(root))
    inside = {node for call in found if _is_model(call) for node in _members(call)}
    if not (models := [call for call in found if call not in inside]):
        return None
    graphs = ((_old_graph if "_params" in m.attributes else _graph)(m, options) for m in models)
    blocks = [block for graph in graphs for block in blocks_of(graph, options, open_loops=False)]
    if not blocks:
        raise InputError(f"its {files.listing(map(_kind, models), 3)} has no reservoir.")
    return Model("a pickled reservoirpy model", blocks)


def _search(root: Any) -> Iterator[Call]:
    """Models are often kept in a dict, or in an object of the user's own."""
    waiting, seen = deque([root]), set()
    while waiting:
        if (
            not isinstance(node := waiting.popleft(), Call | dict | list | tuple)
            or id(node) in seen
        ):
            continue
        seen.add(id(node))
        if isinstance(node, Call) and node.name.startswith("reservoirpy."):
            if node.attributes.keys() & {"_params", "initialized", "units", "W"}:
                yield node
        else:
            waiting += (child for _, child in entries(node))
            waiting += [node.attributes] if isinstance(node, Call) and node.attributes else []


def _is_model(call: Call) -> bool:
    return bool(call.attributes.keys() & {"_nodes", "execution_order"})


def _members(call: Call) -> list[Call]:
    members = call.attributes.get("_nodes", call.attributes.get("execution_order"))
    if members is None:
        return [call]
    if len(members) > MAX_LAYERS or not all(isinstance(member, Call) for member in members):
        raise InputError(f"a model must be made of nodes, and of at most {MAX_LAYERS}.")
    return list(members)


def _key(node: Any) -> Call:
    if not isinstance(node, Call):  # hashing a deeply nested tuple would overflow the C stack
        raise ValueError("an edge does not join two nodes")
    return node


def _kind(call: Call) -> str:
    """A stock class by its own name, and any other with its module."""
    stock = call.name.startswith("reservoirpy.nodes.")
    return call.name.rpartition(".")[2] if stock else call.name


def _fields(call: Call) -> dict[str, Any]:
    """A node's attributes. In 0.3 most are in two dicts, and the others start with `_`."""
    own = {key.removeprefix("_"): value for key, value in entries(call.attributes)}
    return own | dict(entries(own.get("hypers"))) | dict(entries(own.get("params")))


def _node(call: Call, taken: list[Node], options: Options) -> Node:
    fields, kind = _fields(call), _kind(call)
    name = fields.get("name")
    name = new_name(name if isinstance(name, str) else kind.lower(), taken)
    size = array(fields.get("output_dim"))
    size = None if size is None else int(size)
    if "W" in fields and "Win" in fields:
        noisy = any(np.any(array(fields.get(f"noise_{place}", 0))) for place in ("in", "rc"))
        noisy |= fields.get("feedback") is not None and bool(np.any(array(fields["noise_out"])))
        return Node(name, size, partial(_reservoir, call, options), notes=[NO_NOISE] * noisy)
    steps = plain_steps(kind, array(fields.get("Wout")), array(fields.get("bias")))
    return Node(name, size, steps=steps)


def _graph(model: Call, options: Options) -> Graph:
    """reservoirpy 0.4, where feedback is an edge with a delay."""
    members = _members(model)
    nodes: dict[Call, Node] = {}
    for call in members:
        nodes[call] = _node(call, list(nodes.values()), options)
    edges = [
        (nodes[_key(a)], int(delay), nodes[_key(b)])
        for a, delay, b in model.attributes.get("edges", ())
    ]
    width = array(members[0].attributes.get("input_dim"))
    return linked(list(nodes.values()), edges, None if width is None else int(width))


def _old_graph(model: Call, options: Options) -> Graph:
    """reservoirpy 0.3, where a reservoir holds its own feedback, with weights of its own."""
    members = _members(model)
    dispatcher = model.attributes.get("_dispatcher")
    # Only this table has the order in which a Concat takes its parents.
    parents = dispatcher.attributes["_DataDispatcher__parents"].items if dispatcher else {}
    order: list[Node] = []
    receivers: dict[Call, Node] = {}
    givers: dict[Call, Node] = {}
    for call in members:
        order.append(node := _node(call, order, options))
        node.sources = [(givers[_key(parent)], 0) for parent in parents.get(call, ())]
        node.entry = not node.sources
        receivers[call] = givers[call] = node
        if _is_external(call):  # its state is what goes into the activation
            steps: Any = [_activation(_fields(call)["activation"], options)]
            givers[call] = Node(f"{node.name}.activation", node.size, None, steps, [(node, 0)])
            order.append(givers[call])
    for call, node in receivers.items():
        if node.open and (link := call.attributes.get("_feedback")) is not None:
            sender = link.attributes.get("_sender", link)
            source = givers.get(_key(sender)) or Node("its sender", None, sources=[(node, 0)])
            function = _stock_function(_fields(call).get("fb_activation"))
            steps = None if function is None else [function]
            feedback = Node(f"{node.name}.feedback", source.size, None, steps, [(source, 1)])
            order.insert(order.index(node), feedback)
            node.sources.append((feedback, 0))
    outputs = [givers[_key(call)] for call in model.attributes.get("_outputs", members)]
    width = array(members[0].attributes.get("_input_dim"))
    return Graph(order, outputs, 0 if width is None else int(width))


def _is_external(call: Call) -> bool:
    rule = _function_name(call.attributes.get("_forward"))
    return _kind(call) == "Reservoir" and rule.endswith(".forward_external")


def _function_name(function: Any) -> str:
    if isinstance(function, Call) and function.name.endswith("._ufunc_reconstruct"):
        return ".".join(function.arguments)
    return function.name if isinstance(function, Global) else ""


def _stock_function(function: Any) -> Activation | None:
    module, _, name = _function_name(function).rpartition(".")
    if re.fullmatch(r"reservoirpy\.(jax\.)?activationsfunc", module) and name in FUNCTIONS:
        return Linear() if name == "identity" else as_activation(name)
    if module.partition(".")[0] in ("numpy", "scipy") and name in UFUNCS:
        return as_activation(UFUNCS[name])
    return None


def _activation(function: Any, options: Options) -> Any:
    name = _function_name(function) or "given"
    reason = f"its activation, {name:.60}, is code that is not in the file"
    return _stock_function(function) or options.required_activation(reason)


def _reservoir(call: Call, options: Options) -> Network:
    fields = _fields(call)
    rule = _function_name(fields["forward"]) if "forward" in fields else None
    stock = rule is None or re.fullmatch(r"reservoirpy\..*\.forward_(in|ex)ternal", rule)
    if _kind(call) != "Reservoir" or not stock or fields.keys() & {"step", "run"}:
        raise InputError(
            f"{_kind(call):.80} has another update rule than the Reservoir of reservoirpy 0.3 and "
            f"0.4. {BUILD_IT}"
        )
    names = ("W", "Win", "bias", "lr", *("Wfb",) * (fields.get("feedback") is not None))
    stored = [array(fields.get(name)) for name in names]
    if any(value is None for value in stored):
        if fields.get("initialized") or fields.get("is_initialized"):
            raise InputError("its weights are not NumPy arrays, nor CSR, CSC or COO matrices.")
        raise InputError(NO_WEIGHTS)
    W, U, bias, leak, *feedback = stored
    if feedback:
        U = np.hstack([_dense(U), _dense(feedback[0])])
    bias, leak = (v.item() if v.size == 1 else v.ravel() for v in (_dense(bias), _dense(leak)))
    kind = RateRNN if _is_external(call) else Elman
    return kind(W, U, bias, _activation(fields["activation"], options), leak)


def _dense(matrix: Any) -> Any:
    files.check_shape(matrix.shape)
    return arrays.dense(matrix)
