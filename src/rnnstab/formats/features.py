"""Features in NumPy files: an array for each input, with the steps along its first axis."""

import zipfile
from pathlib import Path

import numpy as np

from rnnstab import arrays, storage
from rnnstab.errors import InputError
from rnnstab.formats.arrays.numpy_files import read_npy
from rnnstab.formats.common import files
from rnnstab.intervals import Array

MAX_ARRAYS = 1000


def read_features(path: Path, names: str | None) -> dict[str, Array] | None:
    """The arrays of an `.npz`, or of an `.npy` with more axes than a signal has; else None.

    `names` chooses arrays of an `.npz`, and their order.
    """
    with files.reading(path):
        files.check_file(path)
        with path.open("rb") as stream:
            is_npy = stream.read(4) == b"\x93NUM"
        if is_npy and len(shape := _shape(path)) > 2 and names is None:
            files.check_shape(shape)
            return {"": arrays.numbers(read_npy(path), "the data")}
        if is_npy or not _is_npz(path):
            return None
        held = storage.read_arrays(path)
        chosen = list(held) if names is None else [name.strip() for name in names.split(",")]
        if not 0 < len(chosen) <= MAX_ARRAYS:
            raise InputError(f"it must hold from 1 to {MAX_ARRAYS:,} arrays of numbers.")
        if missing := [name for name in chosen if name not in held]:
            raise InputError(f"it has no array {missing[0]!r:.60}, but {files.listing(held)}.")
        found = {name: arrays.numbers(held[name], f"its array {name:.60}") for name in chosen}
        if len({array.shape[:1] for array in found.values()}) > 1 or not found[chosen[0]].ndim:
            shapes = files.listing(f"{name} {array.shape}" for name, array in found.items())
            raise InputError(
                f"its arrays must all have a row for each step, but are {shapes}. Choose the "
                "inputs with --columns, and give constants with --set."
            )
        return found


def _shape(path: Path) -> tuple[int, ...]:
    try:
        shape: tuple[int, ...] = np.load(path, mmap_mode="r").shape
    except ValueError:  # the reader of signals says what is wrong with it
        return ()
    return shape


def _is_npz(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with files.open_zip(path) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())
