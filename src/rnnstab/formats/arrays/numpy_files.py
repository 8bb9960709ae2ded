"""`.npz` and `.npy` files: networks that rnnstab saved, and arrays saved by hand."""

import io
from pathlib import Path
from typing import IO, Any

import numpy as np

from rnnstab import storage
from rnnstab.errors import InputError
from rnnstab.formats.arrays import bare, named_arrays
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Block, Layer, Model
from rnnstab.formats.common.options import Options
from rnnstab.networks import Network
from rnnstab.networks import files as saved

SPARSE_MEMBERS = {"format", "shape", "data"}


def read(source: Path | Network, options: Options) -> Model:
    if isinstance(source, Network):
        return _own(source)
    with source.open("rb") as stream:
        if stream.read(2) != b"PK":
            array = read_npy(source)
            return named_arrays.read(
                "a .npy file", {"W": array}, options, lambda s: np.save(s, array)
            )
    with files.open_zip(source) as archive:
        members = {name.removesuffix(".npy") for name in archive.namelist()}
    if storage.HEADER in members:
        return _own(saved.load(source))
    tensors = storage.read_arrays(source)
    if tensors.keys() >= SPARSE_MEMBERS:
        return named_arrays.read("a sparse .npz file", {"W": _sparse(source, tensors)}, options)
    pickled = members - tensors.keys()
    if pickled and options.weights is None and tensors.keys() <= bare.HAND_MADE:
        raise InputError(
            f"{files.listing(sorted(pickled))} holds pickled objects, which can run code when "
            "opened. Save plain arrays (W.toarray() for a sparse matrix)."
        )

    def dump(stream: IO[bytes]) -> None:
        files.copy_zip(source, {f"{n}.npy": _npy(array) for n, array in tensors.items()}, stream)

    return named_arrays.read("an .npz file", tensors, options, dump)


def read_npy(path: Path) -> files.Tensor:
    with path.open("rb") as stream:
        array = storage.read_array(stream, path.stat().st_size)
    if array is None:
        raise InputError(files.PICKLE)
    return array


def _npy(array: files.Tensor) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def _sparse(path: Path, tensors: storage.Arrays) -> Any:
    from scipy.sparse import load_npz

    files.check_shape([tensors["shape"].max()])
    return files.checked_sparse(load_npz(path))


def _own(network: Network) -> Model:
    return Model("", [Block("network", [Layer.of("", network)])])
