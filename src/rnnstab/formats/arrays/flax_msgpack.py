"""Flax's `serialization.to_bytes`: nested msgpack maps of arrays, which get dotted names."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgpack
import numpy as np

from rnnstab.formats.arrays import named_arrays
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options

ARRAY, SCALAR = 1, 3  # Flax's codes for msgpack's extension types


def read(path: Path, options: Options) -> Model:
    root = msgpack.unpackb(path.read_bytes(), strict_map_key=False)
    places = {name: (parent, key) for name, parent, key in _leaves(root, "", 0)}
    tensors = {name: _array(parent[key]) for name, (parent, key) in places.items()}

    def dump(stream: IO[bytes]) -> None:
        for name, (parent, key) in places.items():
            if isinstance(parent[key], msgpack.ExtType):
                fields = (tensors[name].shape, tensors[name].dtype.name, tensors[name].tobytes())
                parent[key] = msgpack.ExtType(parent[key].code, msgpack.packb(fields))
        stream.write(msgpack.packb(root))

    return named_arrays.read("a Flax file", tensors, options, dump)


def _leaves(node: dict[Any, Any], name: str, depth: int) -> Iterator[tuple[str, Any, Any]]:
    """The name of each array or number, the map that holds it, and its key there."""
    files.check_depth(depth)
    for key, child in node.items():
        dotted = f"{name}.{key}" if name else str(key)
        if isinstance(child, dict):
            yield from _leaves(child, dotted, depth + 1)
        elif isinstance(child, int | float) or getattr(child, "code", None) in (ARRAY, SCALAR):
            yield dotted, node, key


def _array(leaf: Any) -> files.Tensor:
    if not isinstance(leaf, msgpack.ExtType):
        return files.read_only(np.array(leaf, dtype=float))
    shape, dtype, content = msgpack.unpackb(leaf.data)
    flat = np.frombuffer(bytearray(memoryview(content)), files.dtype_named(dtype))
    return flat.reshape(files.check_shape(shape))
