"""What reaches each loop of a model, once the loops before it have entered their regions."""

from typing import NamedTuple, assert_never

import numpy as np

from rnnstab.graphs.assembly import Cell, cell_of
from rnnstab.graphs.flow import Ids, Kind, Node, ancestors
from rnnstab.graphs.wiring import Layer, Wiring
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.evaluation import enclose, enclosed_result
from rnnstab.proofs.stable.gain import Gains
from rnnstab.proofs.stable.regions import region_after

_ROUNDS = 16  # of nested boxes; later ones gain little


class Reach(NamedTuple):
    """A loop, as a `cell` if it fits a program, and the range of that cell's inputs.

    It `follows` other loops if its inputs depend on their states. `break_in` names an operation
    on the way at which close runs of those loops may give distant inputs.
    """

    layer: Layer
    cell: Cell | None
    inputs: Interval
    follows: bool
    break_in: str | None


@quiet
def reaches(wiring: Wiring, inputs: Interval) -> list[Reach]:
    """Every loop of the model, in order, for the model's inputs in this box."""
    ranges = _Ranges(wiring, inputs)
    return [reach for layer in wiring.layers if (reach := ranges.enter(layer))]


class _Ranges:
    """`moving` entries depend on a loop's state. `breaks` holds a node that parts runs, or -1."""

    def __init__(self, wiring: Wiring, inputs: Interval) -> None:
        self.wiring, self.flow = wiring, wiring.flow
        self.box = Interval.everything(self.flow.size)
        self.moving, self.breaks = np.zeros(self.flow.size, bool), np.full(self.flow.size, -1)
        self.done = set[Node]()
        self.regions: dict[object, Interval] = {}
        self._narrow(wiring.inputs, inputs)

    def enter(self, layer: Layer) -> Reach | None:
        following = self.wiring.following_of(layer.states)
        if not layer.is_loop:
            self._work_out(following)
            # Each entry takes what the one before it held, and they are in that order.
            for entry, source in zip(layer.states.tolist(), following.tolist(), strict=True):
                for known in (self.box.low, self.box.high, self.moving, self.breaks):
                    known[entry] = known[source]
            return None
        cell = None if layer.obstacles else cell_of(self.wiring, layer)
        received = layer.inputs if cell is None else cell.inputs
        self._work_out(received)
        inputs, broken = self.box[received], self.breaks[received].max(initial=-1)
        if cell is not None:
            states = self._region(cell.network, inputs)
            self._narrow(layer.states, states)
            self._narrow(following, states)
        self.moving[layer.states] = True
        cause = None if broken < 0 else _described(self.flow.nodes[broken])
        return Reach(layer, cell, inputs, bool(self.moving[received].any()), cause)

    def _region(self, net: Network, inputs: Interval) -> Interval:
        """A model may have hundreds of copies of a loop, one for each frequency."""
        key = (net.fingerprint, *(x.tobytes() for x in (net.reset_state, inputs.low, inputs.high)))
        if key not in self.regions:
            self.regions[key] = region_after(net, inputs, _ROUNDS).states
        return self.regions[key]

    def _narrow(self, ids: Ids, box: Interval) -> None:
        narrower = self.box[ids].meet(box)
        self.box.low[ids], self.box.high[ids] = narrower.low, narrower.high

    def _work_out(self, ids: Ids) -> None:
        for node in ancestors(self.flow.owners(ids), stop=self.done.__contains__):
            if node in self.done or node.kind == Kind.SOURCE:
                continue
            self.done.add(node)
            moving = [bool(self.moving[operand].any()) for operand in node.operands]
            values, is_lipschitz = _enclose(node, [self.box[x] for x in node.operands], moving)
            self._narrow(node.ids, values)
            self.moving[node.ids] = any(moving)
            before = max((self.breaks[x].max(initial=-1) for x in node.operands), default=-1)
            self.breaks[node.ids] = node.index if any(moving) and not is_lipschitz else before


def _enclose(node: Node, operands: list[Interval], moving: list[bool]) -> tuple[Interval, bool]:
    """The node's values, and whether they are Lipschitz in its moving operands."""
    match node.kind:
        case Kind.SOURCE:
            return Interval.everything(node.size), True
        case Kind.CONSTANT:
            return Interval.of(node.detail), True
        case Kind.MATMUL:
            return operands[0].transformed(node.detail), True
        case Kind.SUM:
            terms = [x if sign > 0 else -x for sign, x in zip(node.detail, operands, strict=True)]
            return sum(terms[1:], terms[0]), True
        case Kind.PRODUCT:
            a, b = operands
            values: Interval = a * b
            if np.array_equal(node.operands[0], node.operands[1]):
                values = Interval(np.maximum(values.low, 0.0), values.high)
            return values, (b.is_bounded or not moving[0]) and (a.is_bounded or not moving[1])
        case Kind.ACTIVATE:
            return node.detail.enclose(operands[0]), True
        case Kind.CELL:
            program = node.detail.program
            registers = enclose(program, *operands)
            gaps = (np.ones((1, len(x.low))) for x in operands)
            bounded = bool(np.isfinite(Gains(program, registers)(*gaps)).all())
            return enclosed_result(program, registers), bounded
        case Kind.OPAQUE:
            ends = min(x.low.min() for x in operands), max(x.high.max() for x in operands)
            low, high = np.full((node.size, 2), node.detail.bounds(*ends), np.float64).T
            # The bounds are worked out in floating point.
            return Interval(low, high).widened(2.0**-40).meet(
                _signs(low, high)
            ), node.detail.is_lipschitz(*ends)
    assert_never(node.kind)


def _signs(low: Array, high: Array) -> Interval:
    return Interval(np.where(low >= 0, 0.0, -np.inf), np.where(high <= 0, 0.0, np.inf))


def _described(node: Node) -> str:
    return str(node.detail.name) if node.kind == Kind.OPAQUE else "a product of unbounded values"
