"""MATLAB `.mat` files. A struct's fields have dotted names."""

from pathlib import Path

from rnnstab.formats.arrays import named_arrays
from rnnstab.formats.common import isolated
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options


def read(path: Path, options: Options) -> Model:
    content = path.read_bytes()
    if not content.startswith(b"MATLAB 7.3"):
        return named_arrays.read("a MATLAB file", isolated.parse("matlab", content).arrays, options)
    stored, attributes = isolated.parse("hdf5", content)
    arrays = {}
    for name, marks in attributes.items():
        key = name.replace("/", ".")
        if "MATLAB_sparse" in marks and f"{name}/data" in stored:
            parts = [stored[f"{name}/{part}"] for part in ("data", "ir", "jc")]
            arrays[key] = isolated.sparse_columns(
                parts, [marks["MATLAB_sparse"], len(parts[2]) - 1]
            )
        elif marks.get("MATLAB_class") == "char" and name in stored:
            arrays[key] = stored[name].ravel().astype("<u4").view(f"<U{stored[name].size}")
        elif "MATLAB_class" in marks and name in stored and not marks.get("MATLAB_empty"):
            arrays[key] = stored[name].T  # MATLAB stores columns first
    return named_arrays.read("a MATLAB file", arrays, options)
