"""A model's wiring as a network."""

from typing import NamedTuple

import numpy as np

from rnnstab.graphs.flow import Ids, Kind, Unmodelled, ancestors
from rnnstab.graphs.programs import write_program
from rnnstab.graphs.tensors import SOFTMAX
from rnnstab.graphs.wiring import Layer, Wiring
from rnnstab.networks import Network, Traced, Wired
from rnnstab.networks.chains import simplified

_NO_STATE = -1


class Assembled(NamedTuple):
    """`states` has the wiring's id for each entry of the network's state, or -1 for one added.

    `outputs` are the entries that the network puts out: None if it has no readout.
    """

    network: Network
    states: Ids
    outputs: Ids | None
    before_softmax: bool


class Cell(NamedTuple):
    """A layer as a network, with the wiring's ids for its input, state and next state."""

    network: Network
    inputs: Ids
    states: Ids
    following: Ids


def cell_of(wiring: Wiring, layer: Layer, shown: Ids | None = None) -> Cell:
    """Later layers see only a new state, so the entries `shown` to them are added to it."""
    states, following = layer.states, wiring.following_of(layer.states)
    start = wiring.reset_state[states - wiring.states[0]]
    extra = np.setdiff1d(following[:0] if shown is None else shown, following)
    if len(layer.nodes) == 1 and (node := layer.nodes[0]).kind == Kind.CELL and not len(extra):
        x, u = node.operands
        plain = np.array_equal(x, states) and np.array_equal(following, node.ids)
        if plain and not np.isin(u, states).any():
            return Cell(node.detail.replace(reset_state=start), u, states, following)
    states, following = np.append(states, [_NO_STATE] * len(extra)), np.append(following, extra)
    update = write_program(wiring.flow, states.astype(np.int64), layer.inputs, following)
    network = Traced(update, reset_state=np.pad(start, (0, len(extra))))
    return Cell(network, layer.inputs, states.astype(np.int64), following)


def assemble(wiring: Wiring) -> Assembled:
    """Every state of the model, from its real inputs; and its outputs too, if they fit."""
    flow, layers = wiring.flow, wiring.layers
    if not layers:
        raise Unmodelled("it carries nothing from one step to the next")
    if obstacles := _obstacles(wiring, wiring.following):
        raise Unmodelled(f"its state depends on {obstacles[0]}, which fits no program")
    outputs, before_softmax = _outputs(wiring)
    holder = {node: layer for layer in layers for node in layer.nodes}
    wanted = [layer.inputs for layer in layers] + ([] if outputs is None else [outputs])
    read = wiring.upstream(np.concatenate(wanted), holder)[1]
    cells, visible, feeds = [], np.zeros(0, np.int64), []
    for layer in layers:
        inside = np.isin(flow.owner(read), [node.index for node in layer.nodes])
        cell = cell_of(wiring, layer, read[inside | np.isin(read, layer.states)])
        feeds.append(write_program(flow, visible, wiring.inputs, cell.inputs))
        # What a delay line takes in is computed outside it, and is worked out again where needed.
        own = np.isin(flow.owner(cell.following), [node.index for node in layer.nodes])
        own |= np.isin(cell.following, layer.states)
        visible = np.append(visible, np.where(own, cell.following, _NO_STATE))
        cells.append(cell)
    head = None if outputs is None else write_program(flow, visible, wiring.inputs, outputs)
    network = simplified(Wired([cell.network for cell in cells], feeds, head))
    states = np.concatenate([cell.states for cell in cells])
    return Assembled(network, states, outputs, before_softmax)


def _obstacles(wiring: Wiring, ids: Ids) -> list[str]:
    nodes = ancestors(wiring.flow.owners(ids))
    return [node.detail.name for node in nodes if node.kind == Kind.OPAQUE]


def _outputs(wiring: Wiring) -> tuple[Ids | None, bool]:
    if wiring.outputs is None or not len(outputs := wiring.outputs.copy()):
        return None, False
    last = [node for node in wiring.flow.owners(outputs) if node.detail is SOFTMAX]
    for node in last:
        own = wiring.flow.owner(outputs) == node.index
        outputs[own] = node.operands[0][outputs[own] - node.first]
    return (None, False) if _obstacles(wiring, outputs) else (outputs, bool(last))
