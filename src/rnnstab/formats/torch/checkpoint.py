"""Files from `torch.save`, zipped or legacy, read without torch and without unpickling."""

import io
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.arrays import named_arrays
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.pickles import Call, Parser, Persistent

LEGACY_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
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
# What honest checkpoints ask of the standard library: rebuilders of data, and classes of settings.
# Other packages rebuild their objects, such as tables, with functions of any name.
ORDINARY = re.compile(
    r"(collections|pathlib|datetime|zoneinfo|array|copy_?reg)\..*|_codecs\.encode|re\._compile"
    r"|functools\.partial|logging\.getLogger|time\.struct_time|(?!subprocess\.).*\.[A-Z]\w*"
    r"|(__builtin__|builtins)\.(set|frozenset|bytes|bytearray|complex|slice|x?range|getattr)"
)
STANDARD_LIBRARY = {*sys.stdlib_module_names, "__builtin__", "commands"}
STATE_DICT = "Save the weights alone, with torch.save(model.state_dict(), path)"

Buffer = bytearray | memoryview


def read(path: Path, options: Options) -> Model:
    with path.open("rb") as stream:
        head = stream.read(32)
    if not head.startswith(b"PK") and LEGACY_MAGIC not in head:
        raise InputError(files.PICKLE)
    root, storage, dump = _zipped(path) if head.startswith(b"PK") else _legacy(path)
    tensors, objects, numpy_arrays = {}, [], []
    for name, call in _calls(root, "", 0, set()):
        if call.name.startswith("torch._utils._rebuild_tensor"):
            tensors[name or "W"] = _tensor(call, storage)
        elif re.search(r"bias_(ih|hh)(_l\d+)?(_reverse)?$", name):
            # Without it the module would pass for one that has no biases.
            raise InputError(f"{name:.80} is not a plain tensor. Save the dense float model.")
        elif call.name.endswith("multiarray._reconstruct"):
            numpy_arrays.append(name)
        elif re.search(r"_rebuild_(qtensor|sparse)|ScriptObject", call.name):
            objects.append(f"{name} is quantised or sparse. Save the dense float model.")
        elif isinstance(call.state, dict) and "_parameters" in call.state:
            objects.append(
                f"it holds a pickled {call.name:.80} module, which only running its code could "
                f"open. {STATE_DICT}, or pass the live module to rnnstab.load."
            )
    if numpy_arrays and not tensors:
        objects.append("it holds pickled NumPy arrays, not tensors. Save them with numpy.savez.")
    if objects and options.weights is None and not any("weight_hh" in name for name in tensors):
        raise InputError(objects[0])
    return named_arrays.read("a PyTorch file", tensors, options, dump)


def _parse(parser: Parser) -> Any:
    root = parser.next()
    standard = (name for name in parser.functions if name.partition(".")[0] in STANDARD_LIBRARY)
    if unusual := sorted(name for name in standard if not ORDINARY.fullmatch(name)):
        raise InputError(
            f"its pickle asks to run {files.listing(unusual, 3)}, so it holds more than weights. "
            f"Nothing was run. {STATE_DICT}."
        )
    return root


def _zipped(path: Path) -> tuple[Any, Callable[[str], Buffer], Callable[[IO[bytes]], object]]:
    with files.open_zip(path) as archive:
        names = archive.namelist()
        folder = min((n for n in names if n.endswith("/data.pkl")), key=len).removesuffix(
            "data.pkl"
        )
        if f"{folder}constants.pkl" in names or f"{folder}archive_format" in names:
            raise InputError(
                "this is a TorchScript or torch.export archive, which is a program. If you trust "
                f"it, open it with torch.jit.load or torch.export.load. {STATE_DICT}."
            )
        if f"{folder}byteorder" in names and archive.read(f"{folder}byteorder") != b"little":
            raise InputError("it is big-endian. Load and save it with torch on this machine.")
        root = _parse(Parser(io.BytesIO(archive.read(f"{folder}data.pkl"))))
        data = {n: bytearray(archive.read(n)) for n in names if n.startswith(f"{folder}data/")}
    return root, lambda key: data[f"{folder}data/{key}"], lambda s: files.copy_zip(path, data, s)


def _legacy(path: Path) -> tuple[Any, Callable[[str], Buffer], Callable[[IO[bytes]], object]]:
    """Five pickles in a row, then each storage as a count of elements and their bytes."""
    buffer = files.read_buffer(path)
    stream = io.BytesIO(buffer)
    parser = Parser(stream)
    for _ in ("magic number", "version", "system"):
        parser.next()
    root, keys = _parse(parser), parser.next()
    types = {record[2]: _dtype(record) for record in parser.references if record[0] == "storage"}
    position, data = stream.tell(), {}
    for key in keys:
        size = int.from_bytes(buffer[position : position + 8], "little") * types[key].itemsize
        position += 8 + size
        if position > len(buffer):
            raise ValueError("a tensor runs past the end of the file")
        data[key] = memoryview(buffer)[position - size : position]
    return root, data.__getitem__, lambda target: target.write(buffer)


def _calls(node: Any, name: str, depth: int, seen: set[int]) -> Iterator[tuple[str, Call]]:
    """The tensors and other objects inside nested containers, under dotted names."""
    if depth > files.MAX_DEPTH:
        raise InputError(f"it is nested past the limit of {files.MAX_DEPTH} levels.")
    children: Any = ()
    if isinstance(node, Call):
        if node.name.startswith("torch._tensor._rebuild_from_type"):  # a tensor with attributes
            rebuild, kind, arguments = node.arguments[:3]
            if kind.name == "torch.Tensor":
                node = Call(rebuild.name, arguments, {})
        if node.name.startswith("torch._utils._rebuild_parameter"):
            node = node.arguments[0]
        children = node.items.items()
        if node.name == "collections.OrderedDict" and node.arguments:  # as Python 2 wrote it
            children = node.arguments[0]
        yield name, node
    elif isinstance(node, dict | list | tuple):
        children = node.items() if isinstance(node, dict) else enumerate(node)
    if children and id(node) not in seen:
        seen.add(id(node))
        for key, child in children:
            if isinstance(child, Call | dict | list | tuple):
                yield from _calls(child, f"{name}.{key}" if name else str(key), depth + 1, seen)


def _dtype(record: tuple[Any, ...]) -> np.dtype[Any]:
    kind = record[1].name.rpartition(".")[2].removesuffix("Storage")
    return files.dtype_named(STORAGE_TYPES.get(kind, "int32" if kind == "QInt32" else "uint8"))


def _tensor(call: Call, storage: Callable[[str], Buffer]) -> files.Tensor:
    reference, offset, shape, strides, *rest = call.arguments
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
    steps = [int(stride) * dtype.itemsize for stride in strides]
    start = int(offset) * dtype.itemsize
    return np.ndarray(files.check_shape(shape), dtype, storage(record[2]), start, steps)
