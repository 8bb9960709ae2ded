"""From a model's graph of layers to blocks: which layers are chained, and what reads them out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common.blocks import BACKWARDS, Block, Layer, left_out
from rnnstab.formats.common.cells import exact, stored_dense
from rnnstab.formats.common.files import Tensor
from rnnstab.formats.common.stepwise import Channels, Stepwise
from rnnstab.formats.common.whole import SOFTMAX
from rnnstab.graphs.flow import Opaque
from rnnstab.networks import Dense, Readout
from rnnstab.networks.chains import Step, readout_of

WIDEST_DIAGONAL = 4096  # a wider scaling, held as a dense matrix, would outweigh the model
FOLDED = "Batch normalisation was multiplied out in float64."


@dataclass
class Part:
    """A layer of the model, fed by `sources`.

    It is recurrent if it has `blocks`. Otherwise `steps` is what it does to each sample, or None
    if we do not model it. A recurrent part is `chainable` if it puts out one block's every step.
    `unknown` says what is not modelled. `record` is what a part does that has no `steps`.
    """

    name: str
    sources: list[str]
    steps: list[Step] | None = None
    blocks: list[Block] = field(default_factory=list)
    chainable: bool = True
    softmax: bool = False
    notes: list[str] = field(default_factory=list)
    unknown: str = ""
    record: Callable[[Stepwise, Channels], Channels] | None = None

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unknown})" if self.unknown else self.name


def dense_layer(kernel: Tensor, bias: Tensor | None = None) -> Dense:
    """A layer that computes `x @ kernel + bias`."""
    return stored_dense(kernel.T, bias, "A dense layer")


def batch_norm(
    scale: Tensor | None, shift: Tensor | None, mean: Tensor, variance: Tensor, epsilon: float
) -> list[Step] | None:
    if mean.size > WIDEST_DIAGONAL:
        return None
    gain = 1.0 if scale is None else exact(scale, "A scale")
    gain = gain / np.sqrt(exact(variance, "A variance") + epsilon)
    offset = 0.0 if shift is None else exact(shift, "A shift")
    return [Dense(np.diag(gain), offset - gain * exact(mean, "A mean"))]


def blocks_of(parts: Sequence[Part], outputs: Iterable[str]) -> list[Block]:
    """`parts` come after their sources, and `outputs` are those that the model returns."""
    graph = _Graph(parts, outputs)
    blocks: list[Block] = []
    ends: dict[str, Block] = {}  # each chain, by its last recurrent part
    for part in parts:
        before, between = graph.feeder(part)
        for own in part.blocks:
            if before in ends and len(part.blocks) == 1 and BACKWARDS not in own.notes:
                chain = ends.pop(before)
                chain.layers[-1].link = _readout(between, chain.layers[-1])
                chain.layers += own.layers
                chain.notes += [*own.notes, *(note for p in between for note in p.notes)]
                block = chain
            else:
                block = replace(own, layers=list(own.layers), notes=list(own.notes))
                block.follows(p.label for p in graph.reach(part, graph.sources))
                blocks.append(block)
            graph.last_of[id(block)] = part
            if part.chainable and len(part.blocks) == 1:
                ends[part.name] = block
    for block in blocks:
        last = graph.last_of[id(block)]
        head = graph.head(last) if len(last.blocks) == 1 else None
        if head is None:
            after = graph.reach(last, graph.readers)
            block.notes += left_out((part.label for part in after), ", after the block")
            block.traits = replace(block.traits, headless=bool(after))
        else:
            block.readout = _readout(head, block.layers[-1])
            block.notes += [note for part in head for note in part.notes]
            block.traits = replace(block.traits, softmax=any(part.softmax for part in head))
            block.notes += [SOFTMAX] * block.traits.softmax
    return blocks


def is_one_block(parts: Sequence[Part], blocks: Sequence[Block]) -> bool:
    """Whether the parts run one after another, and their only block holds all that they do."""
    doing = [part for part in parts if part.steps != [] or part.softmax]
    in_order = [part.sources for part in parts] == [[], *([part.name] for part in parts[:-1])]
    modelled = all(part.blocks or part.steps is not None for part in doing)
    before_softmax = not any(part.softmax for part in doing[:-1])
    return len(blocks) == 1 and bool(doing[0].blocks) and in_order and modelled and before_softmax


def run_in_order(parts: Sequence[Part], model: Stepwise, x: Channels) -> Channels:
    """Record parts that each feed the next. The outputs of a part's blocks are joined."""
    for part in parts:
        model.named(part.name)
        if part.blocks:
            sides = [
                model.recur(side, x, backwards=BACKWARDS in side.notes) for side in part.blocks
            ]
            x = Channels(model.recorder.concatenate([y.rows for y, _ in sides], 1))
        elif part.record is not None:
            x = part.record(model, x)
        elif part.steps is None:
            x = model.opaque(Opaque(part.label), x)
        else:
            x = model.through(part.steps, x)
            x = model.softmax(x) if part.softmax else x
    return x


def notes_of(parts: Sequence[Part]) -> list[str]:
    """What holds of these parts in a whole model."""
    unknown = (p.label for p in parts if not (p.blocks or p.record) and p.steps is None)
    own = [note for part in parts for block in part.blocks for note in block.notes]
    own += [note for part in parts for note in part.notes]
    kept = [note for note in dict.fromkeys(own) if note != BACKWARDS]
    return kept + left_out(unknown, ", as unknown")


def _readout(parts: list[Part], layer: Layer) -> Readout | None:
    steps = [step for part in parts for step in part.steps or ()]
    if not steps:
        return None
    try:
        size = layer.read().hidden_size
    except InputError:
        return None  # the same error stops any block that holds this layer
    return readout_of(steps, size)


class _Graph:
    def __init__(self, parts: Sequence[Part], outputs: Iterable[str]) -> None:
        self.parts = {part.name: part for part in parts}
        self.outputs = set(outputs)
        self.sources = {part.name: part.sources for part in parts}
        self.readers: dict[str, list[str]] = {}
        self.last_of: dict[int, Part] = {}
        for part in parts:
            for source in part.sources:
                self.readers.setdefault(source, []).append(part.name)

    def feeder(self, part: Part) -> tuple[str, list[Part]]:
        """The recurrent part that feeds `part` sample by sample, or "", and the parts between."""
        between: list[Part] = []
        while part.blocks or between:
            source = self.parts.get(part.sources[0]) if len(part.sources) == 1 else None
            if source is not None and source.blocks:
                return source.name, between[::-1]
            if source is None or source.steps is None or source.softmax:
                break
            if len(between) > len(self.parts):
                raise ValueError("the layers form a cycle")
            between.append(part := source)
        return "", []

    def head(self, part: Part) -> list[Part] | None:
        """The parts from `part` to an output of the model, if we model them all."""
        head: list[Part] = []
        while part.name not in self.outputs:
            readers = list(dict.fromkeys(self.readers.get(part.name, [])))
            if len(readers) != 1 or part.softmax or len(head) > len(self.parts):
                return None
            head.append(part := self.parts[readers[0]])
            if part.steps is None or len(set(part.sources)) != 1:
                return None
        return head

    def reach(self, start: Part, edges: dict[str, list[str]]) -> list[Part]:
        """The parts that do something, before or after `start`, in the model's order."""
        seen: set[str] = set()
        waiting = list(edges.get(start.name, ()))
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                waiting += edges.get(name, ())
        return [part for name, part in self.parts.items() if name in seen and part.steps != []]
