"""A state as a file, with its parts named as a runtime knows them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rnnstab.atomic import atomic_write
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.report.text.wording import state_spans
from rnnstab.running.long_runs import Model
from rnnstab.running.streams import FlatStream
from rnnstab.storage import PathLike

STATE_FORMAT_VERSION = 1


def save_state(path: PathLike, net: Model, state: Array, u: Array) -> None:
    """An `.npy` is the whole vector. The others also hold `h_l0`, `c_l0`, ... and the input."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".npy", ".npz", ".json"):
        raise InputError(f"Cannot write {path}: save a state as .json, .npz or .npy.")
    named: dict[str, Any] = {"version": np.array(STATE_FORMAT_VERSION), "input": u, "state": state}
    if isinstance(net, FlatStream):  # one array that is called "state" keeps its own shape
        named |= {leaf.name: leaf.array(state[None])[0] for leaf in net.state_nest.leaves}
    else:
        named |= {f"{part}_l{number}": state[span] for number, part, span in state_spans(net)}
    with atomic_write(path) as stream:
        if suffix == ".npy":
            np.save(stream, state)
        elif suffix == ".npz":
            np.savez(stream, **named)
        else:
            stream.write(json.dumps({key: value.tolist() for key, value in named.items()}).encode())
