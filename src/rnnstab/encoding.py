"""Values as a tree and its arrays, which files store and fingerprints hash."""

import dataclasses
import hashlib
import json
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Arrays: TypeAlias = dict[str, NDArray[Any]]


def digest(content: object) -> str:
    """A SHA-256 of dataclasses, dicts, sequences, arrays (sparse too) and plain values."""
    arrays: Arrays = {}
    return checksum_of(encode(content, arrays), arrays)


def checksum_of(tree: object, arrays: Arrays) -> str:
    checksum = hashlib.sha256(json.dumps(tree, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name}{array.dtype.str}{array.shape}".encode())
        checksum.update(array.tobytes())
    return checksum.hexdigest()


def encode(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, list | tuple):
        return [encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": {key: encode(item, arrays) for key, item in value.items()}}
    if dataclasses.is_dataclass(value):
        fields = {f.name: encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)}
        return {"class": type(value).__name__, "fields": fields}
    parts = (value.data, value.indices.astype(np.int64), value.indptr.astype(np.int64))
    return {"csr": encode(parts, arrays), "shape": [int(size) for size in value.shape]}
