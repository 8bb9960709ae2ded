"""NumPy and SciPy arrays, from the inert records of their pickles."""

import re
from typing import Any

import numpy as np

from rnnstab.formats.common import files
from rnnstab.formats.common.pickles import JOBLIB_ARRAY, Call, dtype_of

SPARSE = re.compile(r"scipy\.sparse\.[\w.]*\.(csr|csc|coo)_(matrix|array)")


def array(node: Any) -> Any:
    """The numbers or text that `node` stands for, dense or sparse; None for anything else."""
    if isinstance(node, str):
        return np.array(node)
    entries = node if isinstance(node, list) and node else [node]
    if all(isinstance(entry, float) or _is_small_int(entry) for entry in entries):
        return np.array(node, dtype=float)
    if not isinstance(node, Call):
        return None
    if match := SPARSE.fullmatch(node.name):
        return _sparse(match[1], node.attributes)
    return _dense(node)


def _is_small_int(entry: Any) -> bool:
    return isinstance(entry, int) and entry.bit_length() <= 64  # seeds can be far longer


def content(node: Any) -> bytes:
    """Bytes, which before protocol 3 are stored as text."""
    if isinstance(node, Call):
        node = node.arguments[0] if node.arguments else b""
    if not isinstance(node, str | bytes | bytearray):
        raise ValueError("an array has no content")
    return node.encode("latin-1") if isinstance(node, str) else bytes(node)


def _dense(call: Call) -> files.Tensor | None:
    axes = None
    if call.name.endswith(JOBLIB_ARRAY):
        shape, kind, order, data = (call.state[k] for k in ("shape", "dtype", "order", "content"))
    elif re.fullmatch(r"numpy\._?core\.multiarray\._reconstruct", call.name):
        shape, kind, fortran, data = call.state[-4:]
        order = "F" if fortran else "C"
    elif re.fullmatch(r"numpy\._?core\.numeric\._frombuffer", call.name):
        data, kind, shape, order, axes = (*call.arguments, None)[:5]
    elif re.fullmatch(r"numpy\._?core\.multiarray\.scalar", call.name):
        shape, order, (kind, data) = (), "C", call.arguments
    else:
        return None
    if (dtype := dtype_of(kind)).kind not in "biufcSU" or not dtype.itemsize:
        return None
    flat = np.frombuffer(content(data), dtype)
    shaped = flat.reshape(files.check_shape(shape), order="F" if order == "F" else "C")
    return shaped if axes is None else shaped.transpose(axes)


def _sparse(layout: str, fields: dict[str, Any]) -> Any:
    import scipy.sparse

    shape = fields["_shape"]
    files.check_shape([max(shape)])
    parts: tuple[Any, ...]
    if layout == "coo":
        places = fields.get("coords") or (fields["row"], fields["col"])
        parts = (_dense(fields["data"]), tuple(map(_dense, places)))
    else:
        parts = tuple(_dense(fields[key]) for key in ("data", "indices", "indptr"))
    matrix = getattr(scipy.sparse, f"{layout}_array")(parts, shape=shape, copy=True)
    return files.checked_sparse(matrix)
