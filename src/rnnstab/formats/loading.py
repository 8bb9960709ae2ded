"""Hand a file or a live object to its format's reader, and give the networks that it holds."""

import dataclasses
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import NAMED_CHAIN, OUTER_LOOP, Block, Model
from rnnstab.formats.common.options import Keywords, Options, contradiction, same_setting
from rnnstab.formats.common.whole import FedBack, Whole
from rnnstab.formats.detection import reader_of
from rnnstab.graphs.flow import Unmodelled
from rnnstab.networks import Network
from rnnstab.phrases import printable

WHOLE = "model"  # the name under which `load_all` gives a model that has no stock layer
ALONE = "the block is run alone, on inputs of its own"
# A live object is known by the package of one of its classes. Keras models are torch modules too.
LIVE_READERS = {
    "keras": "keras.live",
    "tf_keras": "keras.live",
    "torch": "torch.live",
    "reservoirpy": "reservoirs.live",
}


def load(source: Any, **options: Unpack[Keywords]) -> Network:
    """Open a model file, a state dict, or a live torch, Keras or reservoirpy object.

    It gives the whole model, from its real inputs, if that fits a program; otherwise its block.
    The keywords give what the source does not hold:

    activation, gate_activation, leak
        As for the networks' constructors. One that contradicts the source is refused.
    layer
        The name of a block, or of one layer of a stack, to be taken alone.
    weights, input_weights, bias, reset_state, readout
        The names of bare arrays, or sums of products such as "J + m@n/512" or "w_in.T*scale".
        `readout` is "matrix" or "matrix + bias"; for a state dict, it names the Linear layer that
        follows the block. With bare arrays, `leak` too may be such a text, as in "dt/tau".
    chain
        For a state dict: its layers and activations in the order that they run, as "gru,relu,fc".
    example
        For a live torch module: the arguments of one call, if its code does not show them.
    form, transposed
        For bare arrays: "elman" or "rate", and whether the model computes `x @ W`.
    state, set
        For ONNX and TFLite: the output that feeds each state input, as in {"h": "h_out"}, where
        the file leaves it in doubt; and inputs to hold constant, as in {"sr": 16000}.

    The network's `notes` say what was read and what was left out.
    """
    (network,) = _load(source, Options(**options), only_one=True).values()
    return network


def load_all(source: Any, **options: Unpack[Keywords]) -> dict[str, Network]:
    """Every recurrent block of a model, by name. The keywords are those of `load`."""
    return _load(source, Options(**options), only_one=False)


def _load(source: Any, options: Options, *, only_one: bool) -> dict[str, Network]:
    with opened(source, options) as model:
        if model.blocks and not (only_one and options.layer is None):
            return blocks_of(model, options, only_one=only_one)
        return {WHOLE: whole_or_block(model, options)}


@contextmanager
def opened(source: Any, options: Options) -> Iterator[Model]:
    """The model in a file or a live object. Errors raised while it is read name the file."""
    if not isinstance(source, str | os.PathLike):
        yield _open_live(source, options)
        return
    with files.reading(source):
        yield open_file(Path(source), options)


def whole_or_block(model: Model, options: Options) -> Network:
    if model.whole is None:
        (network,) = blocks_of(model, options, only_one=True).values()
        return network
    whole = None
    try:
        whole = model.whole()
        if whole.backwards:
            raise Unmodelled(f"{files.listing(whole.backwards)} reads its sequence backwards")
        return network_of(model, whole, options)
    except Unmodelled as error:
        cause, fed_back = str(error), isinstance(error, FedBack)
    if not model.blocks:
        raise no_recurrence(cause)
    (block,) = blocks_of(model, options, only_one=True).values()
    others = [] if whole is None else whole.wiring.around(block.layers)
    if fed_back or OUTER_LOOP in block.notes:
        others.append("its own input")
    if others:
        raise InputError(
            f"the state of {model.blocks[0].name} also passes through {files.listing(others)}, so "
            "the block alone is another model. `check` takes the file as it is, and --layer "
            "(layer= in Python) opens the block."
        )
    return taken_alone(block, f"The whole model is no network, since {cause}.")


def taken_alone(block: Network, *notes: str) -> Network:
    return block.replace(
        traits=dataclasses.replace(block.traits, alone=True),
        notes=(*block.notes, *notes),
        assumptions=(*block.assumptions, ALONE),
    )


def network_of(model: Model, whole: Whole, options: Options) -> Network:
    """Raises `Unmodelled` if the model's state depends on something that fits no program."""
    network = whole.network()
    names = files.listing(
        dict.fromkeys(layer.name for layer in whole.wiring.layers if layer.is_loop)
    )
    read = f"Read from {model.origin}, whole" + (f": {names}." if names else ".")
    notes = tuple(dict.fromkeys(map(printable, (read, *network.notes))))
    _refuse_contradictions({WHOLE: network}, options)
    return network.replace(notes=notes, assumptions=(*network.assumptions, *whole.assumptions))


def blocks_of(model: Model, options: Options, *, only_one: bool = False) -> dict[str, Network]:
    blocks = [one_block(model, options)] if only_one else model.select(options.layer)
    try:
        networks = {block.name: block.read(model.origin) for block in blocks}
    except InputError as error:
        if len(blocks) == 1:
            raise
        names = files.listing(block.name for block in blocks)
        raise InputError(f"{error} (--layer opens one block alone: {names}.)") from None
    if not model.named_arrays:  # bare arrays take up every option, or refuse it themselves
        _refuse_contradictions(networks, options)
    return networks


def one_block(model: Model, options: Options) -> Block:
    blocks = model.select(options.layer)
    if len(blocks) > 1:
        raise several_blocks([block.name for block in blocks])
    return blocks[0]


def several_blocks(names: list[str]) -> InputError:
    return InputError(
        f"there are {len(names)} separate recurrent blocks. Choose one with --layer (layer= in "
        f"Python; load_all gives them all): {files.listing(names, 40)}."
    )


def no_recurrence(cause: str) -> InputError:
    return InputError(
        f"there is no recurrent layer, and its own equations give no network: {cause}."
    )


def _refuse_contradictions(networks: dict[str, Network], options: Options) -> None:
    """An option that no layer has taken up must not pass as if it had been."""
    layers = [layer for network in networks.values() for layer in network.layers]
    for name, default in (("activation", None), ("gate_activation", None), ("leak", 1.0)):
        given = getattr(options, name)
        held = [getattr(layer, name, default) for layer in layers]
        held += [value for layer in layers for value in getattr(layer, "activations", ())]
        if given is not None and not any(same_setting(given, value) for value in held):
            raise contradiction(name, held[0])


def open_file(path: Path, options: Options) -> Model:
    files.check_file(path)
    return _read(reader_of(path), path, options)


def _read(module: str, source: Any, options: Options) -> Model:
    reader = importlib.import_module(f"rnnstab.formats.{module}")
    for name in ("state", "set"):
        if getattr(options, name) is not None and not module.startswith(
            ("onnx", "tflite", "torch.live")
        ):
            raise InputError(f"--{name} is for ONNX and TFLite models. Leave the option out.")
    model: Model = reader.read(source, options)
    if options.chain and not any(NAMED_CHAIN in block.notes for block in model.blocks):
        raise InputError("--chain is for torch state dicts and modules. Leave the option out.")
    if options.example is not None and module != "torch.live":
        raise InputError("example= is for live torch modules. Leave it out.")
    if not model.named_arrays:
        if isinstance(options.leak, str):
            raise InputError(f"--leak must be a number, not {options.leak!r:.40}.")
        bare = ("weights", "input_weights", "bias", "form", "transposed", "reset_state")
        for name in (*bare, *(() if model.named_readout else ("readout",))):
            if getattr(options, name):
                raise InputError(
                    f"--{name.replace('_', '-')} is for bare arrays named with --weights, but "
                    "this model describes its own layers. Leave the option out."
                )
    return model


def _open_live(source: Any, options: Options) -> Model:
    if isinstance(source, Network):
        return _read("arrays.numpy_files", source, options)
    packages = {cls.__module__.partition(".")[0] for cls in type(source).__mro__}
    for package, module in LIVE_READERS.items():
        if package in packages:
            return _read(module, source, options)
    if hasattr(source, "items"):
        return _read("torch.live", source, options)
    raise InputError(
        f"Cannot load a {type(source).__name__}. Give a path, a state dict, or a torch, Keras or "
        "reservoirpy model; rnnstab.Elman(W) takes a matrix."
    )
