"""What every reader hands back: a model made of blocks, each a chain of layers."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import IO, TYPE_CHECKING, Any

from rnnstab.box import Box
from rnnstab.errors import InputError
from rnnstab.formats.common.cells import Cell
from rnnstab.formats.common.files import listing
from rnnstab.networks import Network, Readout, Stack, Traits
from rnnstab.phrases import printable

if TYPE_CHECKING:
    from rnnstab.formats.common.whole import Whole

UNKNOWN_WIRING = (
    "The code around this block is not known. If it feeds the block's output back to its input, "
    "the verdict does not cover that loop."
)
OUTER_LOOP = (
    "This block's output is fed back to its input from outside it. "
    "The verdict does not cover that loop."
)
BACKWARDS = "This block reads its sequence backwards, from the last sample to the first."
APPROXIMATE = (
    "The verdict is for exact tanh and sigmoid; the C++ runtime can be built with approximations."
)
STOCK_TORCH = "The weights do not show their equations, which are taken to be torch's stock ones."
STOCK_KERAS = "The weights do not show their equations, which are taken to be Keras's stock ones."
SIGMOID_GATES = (
    "The file does not record the gates' activation. The verdict is for Keras's default, "
    "the sigmoid; --gate-activation gives another."
)
OWN_CODE = "The module runs code of its own, which agreed with the stock equations in random tests."
NAMED_FORM = "The arrays do not show their equations, which are taken to be of the form given."
EVAL_MODE = "It was saved in training mode. It is taken as after model.eval()."
PART_ONLY = "The model's other nodes are not read, so the verdict is for this block alone."
NO_NOISE = "The model adds noise as it runs, which is left out."
TRACED = "The module's code was traced in one call, and agreed with that in random tests."
NAMED_CHAIN = "The weights do not show their wiring, which is taken to be the chain that was named."
OWN_LAYERS = (
    "A custom layer's code is not read. It is taken to keep no state, and to give anything."
)
OWN_START = (
    "The model computes an initial state. Runs are taken to start in the range that the layer's "
    "own steps keep its state in."
)
OPEN_INPUTS = "There are several inputs and outputs. None is taken to be fed back, but the states."
BY_SHAPE = "Some inputs are taken to be states for their shapes alone; --state names the pairs."
MASKED = "Steps that a mask skips leave the state as it is; the verdict is about the others."
# The notes that a verdict depends on, as clauses for its own sentence.
ASSUMPTIONS = {
    STOCK_TORCH: "the layers follow torch's stock equations",
    STOCK_KERAS: "the layers follow Keras's stock equations",
    SIGMOID_GATES: "the gates are sigmoids",
    OWN_CODE: "the module's own code always computes torch's stock equations",
    NAMED_FORM: "the named arrays and form are the model's equations",
    EVAL_MODE: "it runs in eval mode",
    NO_NOISE: "its noise is switched off",
    TRACED: "the module's code always computes what was traced",
    NAMED_CHAIN: "the model is the chain that was named",
    OWN_LAYERS: "the custom layers keep no state",
    OWN_START: "the computed initial state is in the layer's own range",
    OPEN_INPUTS: "no output but the layers' states is fed back",
    BY_SHAPE: "the states are paired as their shapes suggest",
    MASKED: "no step is masked",
    PART_ONLY: "the reservoir is run alone, on inputs of its own",
    OUTER_LOOP: "the loop around the block is left open",
    UNKNOWN_WIRING: "no code around the block feeds back into it",
}


@dataclass
class Layer:
    """`open` runs only if the layer is asked for, so that one we refuse blocks no other.

    `link` is what lies between this layer and the next of its block. `confirm` refuses the layer
    if the live object that it was read from computes something else.
    """

    name: str
    open: Callable[[], Cell | Network]
    link: Readout | None = None
    confirm: Callable[[], None] = lambda: None

    @classmethod
    def of(cls, name: str, cell: Cell | Network) -> "Layer":
        return cls(name, lambda: cell)

    def read(self, *, linked: bool = True) -> Network:
        try:
            cell = self.open()
            network = cell.read() if isinstance(cell, Cell) else cell
            return network.replace(readout=self.link) if linked and self.link else network
        except InputError as error:
            raise InputError(f"{self.name}: {error}" if self.name else str(error)) from None


@dataclass
class Block:
    """Layers that feed each other. `copies` are other places in the file with the same weights.

    `input_range` is what the format says reaches the block, and `range_origin` words for that.
    """

    name: str
    layers: list[Layer]
    notes: list[str] = field(default_factory=list)
    readout: Readout | None = None
    sample_rate: float | None = None
    copies: list["Block"] = field(default_factory=list)
    input_range: Box | None = None
    range_origin: str = ""
    window: int | None = None
    traits: Traits = field(default_factory=Traits)

    def follows(self, names: Iterable[str]) -> None:
        """Record the parts of the model that are left out in front of it, if there are any."""
        box = " The input box is on what reaches the recurrent block, not on the model's own input."
        if notes := left_out(names, ", in front of the block"):
            self.notes = [*self.notes, notes[0] + box]
            self.traits = replace(self.traits, alone=True)

    def read(self, origin: str) -> Network:
        layers = [layer.read() for layer in self.layers]
        for confirm in dict.fromkeys(layer.confirm for layer in self.layers):
            confirm()
        network = layers[0] if len(layers) == 1 else Stack(layers)
        if not origin:
            return network
        names = listing(layer.name for layer in self.layers if layer.name)
        read = f"Read from {origin}: {names}." if names else f"Read from {origin}."
        notes = [read, *(note for layer in layers for note in layer.notes), *self.notes]
        changes: dict[str, Any] = {"notes": tuple(dict.fromkeys(map(printable, notes)))}
        changes["assumptions"] = tuple(ASSUMPTIONS[note] for note in ASSUMPTIONS if note in notes)
        if self.readout is not None:
            changes["readout"] = self.readout
        if self.input_range is not None:
            changes |= {"input_range": self.input_range, "range_origin": self.range_origin}
        traits, own = self.traits, network.traits
        if own.softmax or own.headless:  # its one layer is a whole model
            traits = replace(traits, softmax=own.softmax, headless=own.headless)
        return network.replace(
            sample_rate=self.sample_rate, window=self.window, traits=traits, **changes
        )


@dataclass
class Model:
    """`origin` names the format for the notes; it is empty for a network that has its own.

    `dump` writes the file again, with whatever its cells have been given. The next two fields
    tell whether the options that name arrays, and that which names a readout, were taken up.
    `whole` reads the model around the blocks, or raises `Unmodelled`. Without it, a model's one
    block is all that there is.
    """

    origin: str
    blocks: list[Block]
    dump: Callable[[IO[bytes]], object] | None = None
    named_arrays: bool = False
    named_readout: bool = False
    whole: Callable[[], "Whole"] | None = None

    def __post_init__(self) -> None:
        taken: set[str] = set()
        for block in self.blocks:
            name = printable(block.name)
            numbered = (f"{name}#{number}" for number in itertools.count(len(taken) + 1))
            block.name = next(n for n in itertools.chain([name], numbered) if n not in taken)
            taken.add(block.name)

    def select(self, name: str | None) -> list[Block]:
        """Every block, or the block or single layer of that name."""
        if name is None:
            return self.blocks
        choices = {block.name: block for block in self.blocks}
        for block in self.blocks:
            for index, layer in enumerate(block.layers if len(block.layers) > 1 else ()):
                choices.setdefault(layer.name, _alone(block, index))
        matches = [name] if name in choices else [n for n in choices if n.lower() == name.lower()]
        if len(matches) != 1:
            raise InputError(f"there is no layer {name!r:.80}. Choose from {listing(choices, 40)}.")
        return [choices[matches[0]]]


def _alone(block: Block, index: int) -> Block:
    layer = block.layers[index]
    note = f"This is layer {index + 1} of the {len(block.layers)} in {block.name}, taken alone."
    lasting = [note for note in block.notes if note in (*ASSUMPTIONS, APPROXIMATE)]
    copies = [_alone(copy, index) for copy in block.copies]
    layers = [replace(layer, link=None)]
    alone = replace(block, name=layer.name, layers=layers, notes=[note, *lasting], copies=copies)
    box, traits = None if index else block.input_range, replace(block.traits, alone=True)
    traits = replace(traits, softmax=False, headless=False)  # its output is its hidden state
    return replace(alone, readout=None, input_range=box, traits=traits)


def left_out(names: Iterable[str], where: str = "") -> list[str]:
    """A note on the parts of a model that a block does not cover, if there are any."""
    unique = list(dict.fromkeys(names))
    return [f"Left out{where}: {listing(unique, 8)}."] if unique else []
