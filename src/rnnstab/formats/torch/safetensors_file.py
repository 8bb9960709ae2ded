"""safetensors: a length, a JSON table of tensors, and their bytes.

The arrays are views of the file's bytes, so writing back changes nothing else. (The safetensors
package cannot give bfloat16 to NumPy.)
"""

import json
from pathlib import Path

import numpy as np

from rnnstab.formats.arrays import named_arrays
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options

TYPES = {"BF16": "bfloat16", "BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
FAMILIES = {"F": "float", "I": "int", "U": "uint", "C": "complex"}


def read(path: Path, options: Options) -> Model:
    buffer = files.read_buffer(path)
    start = 8 + int.from_bytes(buffer[:8], "little")
    files.check_bytes(min(start, len(buffer)), files.MAX_TEXT_BYTES)
    table = json.loads(buffer[8:start])
    table.pop("__metadata__", None)
    data, position, tensors = memoryview(buffer)[start:], 0, {}
    for name, entry in sorted(table.items(), key=lambda item: item[1]["data_offsets"]):
        first, last = entry["data_offsets"]
        if first != position or not first <= last <= len(data):
            raise ValueError(f"the bytes of {name} are not where the table says")
        code, position = entry["dtype"], last
        dtype = files.dtype_named(TYPES.get(code) or FAMILIES[code[0]] + code[1:])
        shape = files.check_shape(entry["shape"])
        tensors[name] = np.frombuffer(data[first:last], dtype).reshape(shape)
    return named_arrays.read("a safetensors file", tensors, options, lambda s: s.write(buffer))
