"""Put new weights into a copy of the file that a network came from."""

import contextlib
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from rnnstab import arrays
from rnnstab.atomic import atomic_write
from rnnstab.encoding import digest
from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Block, Layer, Model
from rnnstab.formats.common.cells import WRITTEN, Cell, write_dense
from rnnstab.formats.common.options import Keywords, Options
from rnnstab.formats.loading import network_of, one_block, open_file
from rnnstab.graphs.flow import Unmodelled
from rnnstab.networks import Dense, Network, Traced, Wired
from rnnstab.storage import PathLike

LOOSEST_ROUNDING = 2.0**-6  # a few units in the last place of bfloat16
INSTEAD = "Save the network as .npz instead."


def write_back(
    source: PathLike,
    network: Network,
    destination: PathLike,
    *,
    overwrite_source: bool = False,
    store_reset_state: bool = False,
    store_readout: bool = False,
    **options: Unpack[Keywords],
) -> Network:
    """Copy the model file `source` to `destination`, with the weights of `network` in it.

    `network` is `load(source, **options)` with other values in its recurrent layers. All else in
    the file stays as it is, but with `store_reset_state` an initial state that the file holds
    becomes the network's, and with `store_readout` so does the readout's last layer. The result is
    the network as written: rounded to the file's precision and read back.
    `destination` appears whole or not at all.
    """
    checked = Options(**options)
    with files.reading(source):
        same = os.path.exists(destination) and os.path.samefile(source, destination)
        if same and not overwrite_source:
            raise InputError("this would overwrite the source model. Give another file name.")
        model = open_file(Path(source), checked)
        if not model.origin:
            network.save(destination)
            return network
        if model.dump is None:
            raise InputError(f"weights cannot be written back to {model.origin}. {INSTEAD}")
        old, places = _held(model, checked, network)
        if store_readout and old.readout and network.readout:
            _write_readout(model, old.readout.layers[-1], network.readout.layers[-1])
            old = old.replace(readout=old.readout.ending_in(network.readout.layers[-1]))
        _check_fit(old, network)
        for before, new, own in zip(old.layers, network.layers, places, strict=True):
            if not own and new.fingerprint != before.fingerprint:
                raise InputError(f"only stock recurrent layers are written back. {INSTEAD}")
            for layer in own:
                cell = layer.open()
                if not isinstance(cell, Cell):
                    raise InputError(f"{layer.name} cannot be written back. {INSTEAD}")
                cell.write(new, new.reset_state if store_reset_state and layer is own[0] else None)
        with tempfile.TemporaryDirectory() as folder:
            draft = Path(folder, Path(source).name)
            with draft.open("wb+") as stream:
                model.dump(stream)
            written = _held(open_file(draft, checked), checked, network)[0]
            _check_written(written, network)
            content = draft.read_bytes()
    with atomic_write(destination) as stream:
        stream.write(content)
    return written


def _write_readout(model: Model, held: Dense, new: Dense) -> None:
    """A whole model's readout is a copy of its last block's, which knows its place in the file."""
    if digest(held) != digest(new):
        lasts = [block.readout.layers[-1] for block in model.blocks if block.readout]
        equal = [last for last in lasts if digest(last) == digest(held)]
        write_dense(held if held in lasts or len(equal) != 1 else equal[0], new)


def _held(model: Model, options: Options, like: Network) -> tuple[Network, list[list[Layer]]]:
    """The whole model, or its block if that is more `like` this; and where each layer is stored."""
    if model.whole is not None and options.layer is None:
        with contextlib.suppress(Unmodelled):
            whole = model.whole()
            network = network_of(model, whole, options)
            if not whole.backwards and (len(model.blocks) != 1 or _kinds(network) == _kinds(like)):
                names = (layer.name for layer in whole.wiring.layers)
                return network, list(map(partial(_places, model), network.layers, names))
    block = one_block(model, options)
    return block.read(model.origin), _with_copies(block)


def _with_copies(block: Block) -> list[list[Layer]]:
    return [list(own) for own in zip(*(b.layers for b in (block, *block.copies)), strict=True)]


def _places(model: Model, layer: Network, name: str) -> list[Layer]:
    """The file's layers that a layer of the whole model is. Names tell equal ones apart."""
    equal = []
    for own in (own for block in model.blocks for own in _with_copies(block)):
        with contextlib.suppress(InputError):  # a layer that is refused is not in the network
            equal += [own] * (own[0].read(linked=False).fingerprint == layer.fingerprint)
    named = [own for own in equal if any(stored.name == name for stored in own)]
    return [stored for own in named or equal for stored in own]


def _kinds(network: Network) -> list[object]:
    return [isinstance(network, Wired), *map(type, network.layers)]


def _check_fit(old: Network, new: Network) -> None:
    if _kinds(old) != _kinds(new):
        raise InputError(f"it holds {old!r}, which cannot take the weights of {new!r}. {INSTEAD}")
    for held, given in zip(old.layers, new.layers, strict=True):
        if isinstance(held, Traced):
            continue
        for name, before in held.own_fields.items():
            after = given.own_fields[name]
            if name in WRITTEN:
                fits = getattr(before, "shape", None) == getattr(after, "shape", None)
            else:
                fits = np.array_equal(before, after)
            if not fits:
                raise InputError(f"the new network's {name} does not fit the file's. {INSTEAD}")
    readouts = [[part.readout for part in (net, *net.layers[:-1])] for net in (old, new)]
    if new.readout is None or old.readout is None:
        readouts[1][0] = old.readout
    wires = [[net.feeds, net.head] if isinstance(net, Wired) else [] for net in (old, new)]
    if digest([readouts[0], wires[0]]) != digest([readouts[1], wires[1]]):
        raise InputError(
            f"only recurrent layers are written back, but a readout changed. {INSTEAD}"
        )


def _check_written(written: Network, wanted: Network) -> None:
    for held, given in zip(written.layers, wanted.layers, strict=True):
        for name in (name for name in WRITTEN if given.own_fields.get(name) is not None):
            stored, value = (arrays.dense(layer.own_fields[name]) for layer in (held, given))
            slack = LOOSEST_ROUNDING * max(np.abs(value).max(initial=0.0), 1.0)
            if not np.allclose(stored, value, rtol=0.0, atol=slack):
                raise InputError(
                    f"the file cannot hold the new {name}: it shares those weights with another "
                    f"layer, or stores them too coarsely. {INSTEAD}"
                )
