"""The containers of `torch.save`, zipped or legacy, and the tensors in them."""

import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files, pickled_arrays
from rnnstab.formats.common.pickles import Call, Parser, Persistent

STORAGE_TYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


@dataclass
class Saved:
    """A parsed pickle, and the `storages` that its tensors are views of.

    `dump` writes the file again, with whatever those views have been given.
    """

    root: Any
    storages: dict[str, bytearray | memoryview] = field(default_factory=dict)
    dump: Callable[[IO[bytes]], object] | None = None
    _inner: dict[Call, "Saved"] = field(default_factory=dict)

    def tensor(self, node: Any) -> files.Tensor | None:
        """None for what is not a plain tensor or parameter."""
        call = unwrapped(node)
        if not isinstance(call, Call) or not call.name.startswith("torch._utils._rebuild_tensor"):
            return None
        reference, offset, shape, strides, *rest = call.arguments
        holder = self
        if isinstance(reference, Call) and reference.name == "torch.storage._load_from_bytes":
            if reference not in self._inner:  # pickle.dump keeps each storage as a legacy file
                content = pickled_arrays.content(reference.arguments[0])
                self._inner[reference] = _legacy(bytearray(content))
            holder = self._inner[reference]
            reference = holder.root
        if not isinstance(reference, Persistent):
            raise ValueError("a tensor has no storage")
        record = reference.key
        dtype = _dtype(record)
        if call.name.endswith("_v3"):
            dtype = files.dtype_named(rest[2].name.removeprefix("torch."))
        if len(record) > 5 and record[5] is not None:  # the oldest files have views of storages
            offset += record[5][1]
        if isinstance(rest[-1:] and rest[-1], dict) and rest[-1].get("neg"):
            raise InputError("a tensor is a negated view. Save it after tensor.resolve_neg().")
        return view(holder.storages[_key(record[2])], dtype, offset, shape, strides)


def unwrapped(node: Any) -> Any:
    """The tensor in a parameter, or in a tensor with attributes. Anything else is itself."""
    if isinstance(node, Call) and node.name.startswith("torch._tensor._rebuild_from_type"):
        rebuild, kind, arguments = node.arguments[:3]
        if kind.name == "torch.Tensor":
            node = Call(rebuild.name, arguments, {})
    wrappers = ("torch._utils._rebuild_parameter", "torch.nn.parameter.Parameter")
    if isinstance(node, Call) and node.name.startswith(wrappers) and node.arguments:
        return node.arguments[0]
    return node


def view(storage: Any, dtype: np.dtype[Any], offset: Any, shape: Any, strides: Any) -> files.Tensor:
    """`offset` and `strides` count elements. NumPy refuses a view that leaves its storage."""
    steps = [int(stride) * dtype.itemsize for stride in strides]
    return np.ndarray(files.check_shape(shape), dtype, storage, int(offset) * dtype.itemsize, steps)


def saved(source: Path | bytes, record: str = "data") -> Saved:
    """`record` names one of the pickles of a zipped file."""
    if isinstance(source, Path):
        with source.open("rb") as stream:
            if stream.read(2) != b"PK":
                return _legacy(files.read_buffer(source))
    elif not source.startswith(b"PK"):
        return _legacy(bytearray(source))
    with files.open_zip(source) as archive:
        start = folder_of(archive, f"{record}.pkl") + record
        root = Parser(io.BytesIO(archive.read(f"{start}.pkl"))).next()
        members = (name for name in archive.namelist() if name.startswith(f"{start}/"))
        data = {name: bytearray(archive.read(name)) for name in members}
    return Saved(
        root,
        {name.removeprefix(f"{start}/"): buffer for name, buffer in data.items()},
        lambda stream: files.copy_zip(source, data, stream),
    )


def folder_of(archive: zipfile.ZipFile, member: str) -> str:
    """The outermost folder that holds `member`, with its slash."""
    names = archive.namelist()
    holders = (name for name in names if name.rpartition("/")[2] == member)
    folder = min(holders, key=len).removesuffix(member)
    if f"{folder}byteorder" in names and archive.read(f"{folder}byteorder") != b"little":
        raise InputError("it is big-endian. Save it again on a little-endian machine.")
    return folder


def _legacy(buffer: bytearray) -> Saved:
    """Five pickles in a row, then each storage as a count of elements and their bytes."""
    stream = io.BytesIO(buffer)
    parser = Parser(stream)
    for _ in ("magic number", "version", "system"):
        parser.next()
    root, keys = parser.next(), parser.next()
    records = (record for record in parser.references if record[0] == "storage")
    types = {_key(record[2]): _dtype(record) for record in records}
    found, position = Saved(root, dump=lambda target: target.write(buffer)), stream.tell()
    for key in map(_key, keys):
        size = int.from_bytes(buffer[position : position + 8], "little") * types[key].itemsize
        position += 8 + size
        if position > len(buffer):
            raise ValueError("a tensor runs past the end of the file")
        found.storages[key] = memoryview(buffer)[position - size : position]
    return found


def _key(key: Any) -> str:
    if not isinstance(key, str | int):  # hashing a deeply nested tuple would overflow the C stack
        raise ValueError("a storage has no name")
    return str(key)


def _dtype(record: tuple[Any, ...]) -> np.dtype[Any]:
    kind = record[1].name.rpartition(".")[2].removesuffix("Storage")
    return files.dtype_named(STORAGE_TYPES.get(kind, "int32" if kind == "QInt32" else "uint8"))
