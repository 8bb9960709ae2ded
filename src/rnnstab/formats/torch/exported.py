"""Archives from `torch.export.save`: the weights, and what the graph shows of each module."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.torch import checkpoint, storages
from rnnstab.formats.torch.contents import Contents, dotted

ORIGIN = "a torch.export archive"
OLD_PROGRAM = "serialized_exported_program.json"
DTYPES = {
    1: "uint8",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "float16",
    7: "float32",
    8: "float64",
    12: "bool",
    13: "bfloat16",
}


def read(path: Path, options: Options) -> Model:
    found = Contents()
    data: dict[str, bytearray] = {}
    with files.open_zip(path) as archive:
        names = archive.namelist()
        if OLD_PROGRAM in names:  # torch before 2.8
            weights = next(name for name in names if name.startswith("serialized_state_dict."))
            found.tensors |= _pickled(archive, weights, "")
            _add_modules(found, _json(archive, OLD_PROGRAM), "")
            return found.model(ORIGIN, options, None)
        folder = storages.folder_of(archive, "archive_format")
        matches = (re.fullmatch(rf"{re.escape(folder)}models/(.+)\.json", name) for name in names)
        programs = [match[1] for match in matches if match]
        if not programs:
            raise InputError(
                "this package holds compiled code and no exported program. Give the file from "
                "torch.export.save."
            )
        for program in programs:
            prefix = program if len(programs) > 1 else ""
            if (weights := f"{folder}data/weights/{program}.pt") in names:  # torch 2.8
                found.tensors |= _pickled(archive, weights, prefix)
            else:
                for kind, group in (("weights", found.tensors), ("constants", found.loose)):
                    table = f"{folder}data/{kind}/{program}_{kind}_config.json"
                    for key, tensor in _stored(archive, table, data).items():
                        group[dotted(prefix, key)] = tensor
            _add_modules(found, _json(archive, f"{folder}models/{program}.json"), prefix)
    if not data:
        return found.model(ORIGIN, options, None)
    return found.model(ORIGIN, options, lambda stream: files.copy_zip(path, data, stream))


def _json(archive: zipfile.ZipFile, name: str) -> Any:
    files.check_bytes(archive.getinfo(name).file_size, files.MAX_TEXT_BYTES)
    return json.loads(archive.read(name))


def _pickled(archive: zipfile.ZipFile, member: str, prefix: str) -> dict[str, Any]:
    tensors = checkpoint.contents_of(storages.saved(archive.read(member))).tensors
    return {dotted(prefix, key): files.read_only(tensor) for key, tensor in tensors.items()}


def _stored(archive: zipfile.ZipFile, table: str, data: dict[str, bytearray]) -> dict[str, Any]:
    """The tensors that `table` lists, as views of `data`, which gains the members they lie in."""
    tensors = {}
    for key, entry in _json(archive, table)["config"].items():
        meta = entry["tensor_meta"]
        if entry["use_pickle"] or meta["dtype"] not in DTYPES:
            if re.search(r"(weight|bias)_(ih|hh|hr)", key):
                raise InputError(f"{key:.80} is not a plain tensor. Export the float model.")
            continue
        if (member := f"{table.rpartition('/')[0]}/{entry['path_name']}") not in data:
            data[member] = bytearray(archive.read(member))
        shape, strides = ([size["as_int"] for size in meta[k]] for k in ("sizes", "strides"))
        if not data[member] and 0 not in shape:
            raise InputError("it was exported without its weights, on fake or meta tensors.")
        dtype, offset = files.dtype_named(DTYPES[meta["dtype"]]), meta["storage_offset"]["as_int"]
        tensors[key] = storages.view(data[member], dtype, offset, shape, strides)
    return tensors


def _add_modules(found: Contents, program: Any, prefix: str) -> None:
    """Each operation lists the modules that it ran in, as "key,name,class;" from the outermost."""
    for node in program["graph_module"]["graph"]["nodes"]:
        name = None
        for frame in node.get("metadata", {}).get("nn_module_stack", "").split(";"):
            if len(fields := frame.split(",")) == 3:
                own = re.sub(r"^\(|@\d+$", "", fields[1])  # a module's later calls are numbered
                name = dotted(prefix, own) if own else prefix
                if name not in found.stock:
                    found.add_module(name, fields[2].removesuffix(")"), {})
        if name is not None and (
            match := re.match(r"torch\.ops\.aten\.(\w+?)_?\.", node["target"])
        ):
            given = {put["name"]: next(iter(put["arg"].values())) for put in node["inputs"]}
            found.add_operation(name, match[1], given)
