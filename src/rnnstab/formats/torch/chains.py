"""The wiring that a state dict lacks: the chain that the user names, and torch's own stacks."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from rnnstab.errors import InputError
from rnnstab.formats.common import stepwise, wiring
from rnnstab.formats.common.blocks import (
    ASSUMPTIONS,
    BACKWARDS,
    NAMED_CHAIN,
    Block,
    Model,
    left_out,
)
from rnnstab.formats.common.cells import exact
from rnnstab.formats.common.files import listing
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.stepwise import Channels, Stepwise
from rnnstab.formats.common.whole import Whole
from rnnstab.formats.common.wiring import Part
from rnnstab.formats.torch.state_dict import linear, module_name, owner_of
from rnnstab.formats.torch.stock_layers import StockLayer, StockLayers
from rnnstab.networks import ELU, Activation, Dense, HardTanh, LeakyReLU
from rnnstab.program.activations import NAMES, as_activation

PASSING = ("Identity", "Dropout", "Dropout1d", "AlphaDropout")
PLAIN_ACTIVATIONS = ("Tanh", "Sigmoid", "ReLU", "SiLU", "Softsign", "Hardsigmoid")
SOFTMAX = ("softmax", "logsoftmax")
TAKE_A_NUMBER: dict[str, Callable[[float], Activation]] = {"leaky_relu": LeakyReLU, "elu": ELU}
NORM_EPSILON = 1e-5
DEFAULT_EPSILON = "The weights do not record batch normalisation's eps, which is taken as 1e-5."

Modules = Mapping[str, list[Block]]  # the blocks of each recurrent module, in torch's order


def model_of(
    origin: str,
    by_prefix: Modules,
    tensors: Mapping[str, Any],
    stock: StockLayers,
    options: Options,
) -> Model:
    """The modules, wired as far as the options or torch's own stacks tell."""
    modules = {module_name(prefix): own for prefix, own in by_prefix.items()}
    blocks, whole = [block for own in by_prefix.values() for block in own], None
    if options.chain:
        names = [*options.chain, *filter(None, [options.readout])]
        blocks, whole = _chained(names, modules, tensors, stock)
    elif len(blocks) > len(by_prefix):  # the layers of a bidirectional module feed each other
        whole = partial(_whole, [_recurrent_parts(*module) for module in by_prefix.items()], blocks)
    elif len(blocks) > 1:
        for block in blocks:
            block.notes.insert(
                0, f"If {listing(modules, 4)} feed each other, name their order with --chain."
            )
    return Model(origin, blocks, named_readout=True, whole=whole)


def _chained(
    names: list[str], modules: Modules, tensors: Mapping[str, Any], stock: StockLayers
) -> tuple[list[Block], Callable[[], Whole] | None]:
    """The blocks of the named chain, and a reader of it unless one block is all of it."""
    opened = [inner for name in names for inner in _opened(name, stock)]
    parts: list[Part] = []
    for name in opened:
        if name in modules and opened.count(name) > 1:
            raise InputError(f"--chain names {name} twice. To close a loop, use --feedback.")
        own = _recurrent_parts(name, modules[name]) if name in modules else None
        parts += own or [_stateless(name, tensors, stock, modules)]
    for number, part in enumerate(parts):
        part.name += "'" * any(part.name == other.name for other in parts[:number]) * number
        part.sources = [before.name for before in parts[:number][-1:]]
    if not any(part.blocks for part in parts):
        raise InputError(f"--chain names no recurrent module. Those here: {listing(modules)}.")
    _check_sizes(parts)
    inside = tuple(f"{name}." for name in opened)
    others = (owner_of(key) for key in tensors if not key.startswith(inside))
    notes = [f"The chain is {', '.join(names)}, as given.", NAMED_CHAIN]
    notes += left_out(others, ", since the chain does not name them")
    for block in (block for part in parts for block in part.blocks):
        block.notes += notes
    blocks = wiring.blocks_of(parts, [parts[-1].name])
    return blocks, None if wiring.is_one_block(parts, blocks) else partial(_whole, [parts], blocks)


def _whole(chains: list[list[Part]], blocks: list[Block]) -> Whole:
    """Each chain takes inputs of its own."""
    widths = [next(filter(None, (_sizes(part)[0] for part in parts))) for parts in chains]

    def run(model: Stepwise, x: Channels) -> list[Channels]:
        spans = itertools.pairwise(itertools.accumulate(widths, initial=0))
        given = (Channels(x.rows[:, start:stop]) for start, stop in spans)
        return [wiring.run_in_order(p, model, own) for p, own in zip(chains, given, strict=True)]

    whole = stepwise.whole(run, sum(widths))
    notes = wiring.notes_of([part for parts in chains for part in parts])
    notes += [note for block in blocks for note in block.notes if note in ASSUMPTIONS]
    whole.notes += dict.fromkeys(notes)
    return whole


def _recurrent_parts(name: str, blocks: list[Block]) -> list[Part]:
    if not any(BACKWARDS in block.notes for block in blocks):
        return [Part(name, [], blocks=blocks)]
    return [Part(blocks[k].name, [], blocks=blocks[k : k + 2]) for k in range(0, len(blocks), 2)]


def _sizes(part: Part) -> tuple[int, int]:
    """How many values the part takes and gives; zeros if any number will do."""
    if part.blocks:
        layers = part.blocks[0].layers
        first, last = (layer.read(linked=False) for layer in (layers[0], layers[-1]))
        return first.input_size, last.hidden_size * len(part.blocks)
    dense = [step.W.shape for step in part.steps or () if isinstance(step, Dense)]
    return (dense[0][1], dense[-1][0]) if dense else (0, 0)


def _check_sizes(parts: list[Part]) -> None:
    sized = [(part.name, *sizes) for part in parts if all(sizes := _sizes(part))]
    for (before, _, given), (after, taken, _) in itertools.pairwise(sized):
        if given != taken:
            raise InputError(
                f"in --chain, {before} gives {given} values but {after} takes {taken}. Name the "
                "layers in the order that they run, or pass the live module to rnnstab.load."
            )


def _opened(name: str, stock: StockLayers) -> Iterator[str]:
    """The name, or the names of the layers in it if it is known to be a Sequential."""
    if name not in stock or stock[name].kind != "Sequential":
        yield name
        return
    for child in (key for key in stock if key and key.rpartition(".")[0] == name):
        yield from _opened(child, stock)


def _stateless(name: str, tensors: Mapping[str, Any], stock: StockLayers, modules: Modules) -> Part:
    part, layer = Part(name, [], []), stock.get(name) or _layer_by_weights(name, tensors)
    keys = ("weight", "bias", "running_mean", "running_var")
    scale, shift, mean, variance = (tensors.get(f"{name}.{key}") for key in keys)
    if layer is None:
        part.softmax = name.lower().replace("_", "") in SOFTMAX
        part.steps = [] if part.softmax else [_named_activation(name, tensors, modules)]
    elif layer.kind == "Linear":
        part.steps = list(linear(tensors, name).layers)
    elif layer.kind == "BatchNorm1d" and mean is not None and variance is not None:
        epsilon = layer.settings.get("eps", NORM_EPSILON)
        part.steps = wiring.batch_norm(scale, shift, mean, variance, epsilon)
        part.notes = [wiring.FOLDED] + [DEFAULT_EPSILON] * ("eps" not in layer.settings)
    elif layer.kind == "LayerNorm" and scale is not None and scale.ndim == 1:
        epsilon = layer.settings.get("eps", NORM_EPSILON)
        part.steps, part.record = None, partial(_layer_norm, scale, shift, epsilon)
    elif layer.kind.lower() in SOFTMAX:
        part.softmax = True
    elif activation := _stock_activation(layer):
        part.steps = [activation]
    elif layer.kind not in PASSING:
        raise InputError(
            f"--chain cannot hold {name}: it is {layer.kind:.60}, or the file lacks its settings. "
            "Pass the live module to rnnstab.load, or export it to ONNX."
        )
    return part


def _layer_by_weights(name: str, tensors: Mapping[str, Any]) -> StockLayer | None:
    """None if nothing has that name."""
    own = {key.removeprefix(f"{name}.") for key in tensors if key.startswith(f"{name}.")}
    if "running_mean" in own:
        return StockLayer("BatchNorm1d")
    if "weight" in own:
        plain = own <= {"weight", "bias"} and tensors[f"{name}.weight"].ndim == 2
        return StockLayer("Linear" if plain else "no Linear or BatchNorm1d")
    if inner := [f"{name}.{key.rpartition('.')[0]}" for key in sorted(own) if "." in key]:
        raise InputError(
            f"the weights do not show the activations in {name}. Name its layers in --chain "
            f"({listing(dict.fromkeys(inner), 6)}), with any activation between them."
        )
    return StockLayer("no Linear or BatchNorm1d") if own else None


def _named_activation(name: str, tensors: Mapping[str, Any], modules: Modules) -> Activation:
    """`leaky_relu:0.2` gives a negative slope, and `elu:0.5` an alpha."""
    word, _, number = name.partition(":")
    try:
        activation = as_activation(word)
        return TAKE_A_NUMBER[word.lower()](float(number)) if number else activation
    except (InputError, KeyError, ValueError):
        weighted = (key.removesuffix(".weight") for key in tensors if key.endswith(".weight"))
        raise InputError(
            f"{name!r:.60} in --chain is neither an activation, such as relu or leaky_relu:0.2, "
            f"nor one of the layers: {listing([*modules, *weighted], 20)}."
        ) from None


def _stock_activation(layer: StockLayer) -> Activation | None:
    match layer.kind, layer.settings:
        case kind, _ if kind in PLAIN_ACTIVATIONS:
            return NAMES[kind.lower().replace("hard", "hard_")]
        case "ELU", {"alpha": alpha}:
            return ELU(alpha)
        case "LeakyReLU", {"negative_slope": slope}:
            return LeakyReLU(slope)
        case "Hardtanh", {"min_val": low, "max_val": high} if low == -high:
            return HardTanh(high)
        case "Softplus", {"beta": 1, "threshold": threshold} if threshold >= 20:
            return NAMES["softplus"]
    return None


def _layer_norm(scale: Any, shift: Any, epsilon: float, model: Stepwise, x: Channels) -> Channels:
    recorder = model.recorder
    rows = recorder.layer_norm(model.fitted(x, len(scale)), epsilon)
    rows = recorder.multiply(rows, exact(scale, "A scale"))
    return Channels(rows if shift is None else recorder.add(rows, exact(shift, "A shift")))
