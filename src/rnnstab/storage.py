"""Versioned, atomic files of named arrays.

A file is an `.npz`. Its member `rnnstab` is a JSON header: the kind of thing stored, the version
of that kind's format, a checksum, and a tree of values whose arrays are the other members.
"""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.atomic import atomic_write
from rnnstab.encoding import Arrays as Arrays
from rnnstab.encoding import checksum_of, encode
from rnnstab.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

HEADER = "rnnstab"
MAX_BYTES = 2**31
MAX_MEMBERS = 100_000


def write(path: PathLike, kind: str, version: int, content: object) -> None:
    """Store dataclasses, dicts, sequences, arrays (sparse too) and plain values."""
    arrays: Arrays = {}
    tree = encode(content, arrays)
    header = {"kind": kind, "version": version, "sha256": checksum_of(tree, arrays), "tree": tree}
    members: dict[str, Any] = {HEADER: np.array(json.dumps(header)), **arrays}
    with atomic_write(path) as stream:
        np.savez(stream, **members)


def read(path: PathLike, kind: str, version: int, classes: Mapping[str, type]) -> Any:
    """Rebuild what `write` stored, in any format up to `version`. Only `classes` are built."""
    arrays = read_arrays(path)
    if HEADER not in arrays:
        raise InputError(f"{path} is not a {kind} saved by rnnstab.")
    try:
        header = json.loads(str(arrays.pop(HEADER)))
        if header["kind"] != kind:
            raise InputError(f"{path} holds a {header['kind']!s:.40}, not a {kind}.")
        if header["version"] not in range(1, version + 1):
            raise InputError(
                f"{path} has {kind} format {header['version']!s:.20}; this release reads up to "
                f"{version}. Upgrade rnnstab."
            )
        if header["sha256"] != checksum_of(header["tree"], arrays):
            raise InputError(f"{path} was altered or damaged after it was saved. Save it again.")
        return _decode(header["tree"], arrays, classes)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a well-formed {kind} file ({error!r:.100}).") from error


def read_arrays(path: PathLike) -> Arrays:
    """The arrays of any `.npz`, less those of objects, which only unpickling could read."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
            if len(members) > MAX_MEMBERS or sum(m.file_size for m in members) > MAX_BYTES:
                raise InputError(f"{path} is past the limit of 2 GiB or {MAX_MEMBERS:,} arrays.")
            arrays = {}
            for member in members:
                with archive.open(member) as stream:
                    array = read_array(stream, member.file_size)
                if array is not None:
                    arrays[member.filename.removesuffix(".npy")] = array
            return arrays
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # zipfile, zlib and NumPy's header parser raise many kinds
        raise InputError(f"{path} is empty, cut off or not an .npz file ({error}).") from error


def read_array(stream: IO[bytes], size: int) -> NDArray[Any] | None:
    """One `.npy` of `size` bytes, or None if it holds objects. Raises ValueError if damaged."""
    npy = np.lib.format
    first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        return None
    if math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise ValueError("an array is shorter than its header says")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _decode(node: Any, arrays: Arrays, classes: Mapping[str, type]) -> Any:
    match node:
        case list():
            return tuple(_decode(item, arrays, classes) for item in node)
        case {"array": name}:
            return arrays[name]
        case {"dict": items}:
            return {key: _decode(item, arrays, classes) for key, item in items.items()}
        case {"class": name, "fields": fields}:
            return classes[name](**_decode({"dict": fields}, arrays, classes))
        case {"csr": parts, "shape": shape}:
            from scipy.sparse import csr_array

            matrix = csr_array(_decode(parts, arrays, classes), shape=tuple(shape))
            matrix.check_format(full_check=True)
            return matrix
        case dict():
            raise ValueError("unknown entry")
    return node
