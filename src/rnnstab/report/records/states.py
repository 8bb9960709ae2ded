"""The entries of a state by name, as a runtime knows them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rnnstab.atomic import atomic_write
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.networks import LSTM, Network
from rnnstab.storage import PathLike

STATE_FORMAT_VERSION = 1


def _parts(net: Network) -> Iterator[tuple[int, str, range]]:
    """Each layer's h, and then an LSTM's c, with where they lie in the state."""
    start = 0
    for number, layer in enumerate(net.layers):
        split = start + (layer.hidden_size if isinstance(layer, LSTM) else layer.state_size)
        yield number, "h", range(start, split)
        if isinstance(layer, LSTM):
            yield number, "c", range(split, start + layer.state_size)
        start += layer.state_size


def unit_name(net: Network, entry: int) -> str:
    """Such as `c[3]`, or `c_l1[3]` in a stack. Layers and units count from 0, as in torch."""
    number, letter, span = next(part for part in _parts(net) if entry in part[2])
    return f"{letter}{f'_l{number}' if len(net.layers) > 1 else ''}[{entry - span.start}]"


def state_suffix(path: PathLike) -> str:
    """The suffix of a file that a state can be saved as."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".npy", ".npz", ".json"):
        raise InputError(f"Cannot write {path}: save a state as .json, .npz or .npy.")
    return suffix


def save_state(path: PathLike, net: Network, state: Array, u: Array) -> None:
    """An `.npy` is the whole vector. The others also hold `h_l0`, `c_l0`, ... and the input."""
    suffix = state_suffix(path)
    named: dict[str, Any] = {"version": np.array(STATE_FORMAT_VERSION), "input": u, "state": state}
    named |= {f"{letter}_l{number}": state[span] for number, letter, span in _parts(net)}
    with atomic_write(path) as stream:
        if suffix == ".npy":
            np.save(stream, state)
        elif suffix == ".npz":
            np.savez(stream, **named)
        else:
            stream.write(json.dumps({key: value.tolist() for key, value in named.items()}).encode())
