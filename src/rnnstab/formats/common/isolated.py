"""Parse HDF5 and MATLAB files in a process of their own, which a damaged file may kill."""

import io
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.isolated_worker import REFUSED
from rnnstab.storage import MAX_BYTES

WORKER = Path(__file__).with_name("isolated_worker.py")
CPU_SECONDS, CPU_SECONDS_A_MIB = 5.0, 0.2
WALL_TO_CPU = 12  # how much longer a busy machine may take; the only limit on Windows
PARTS = ("data", "indices", "indptr")


class Contents(NamedTuple):
    """Arrays, and the attributes of every group and array, by path. The root's is ""."""

    arrays: dict[str, Any]
    attributes: dict[str, dict[str, Any]]


def parse(kind: Literal["hdf5", "matlab"], content: bytes) -> Contents:
    seconds = CPU_SECONDS + CPU_SECONDS_A_MIB * len(content) / 2**20
    command = [sys.executable, "-P", str(WORKER), kind, str(MAX_BYTES), str(seconds)]
    done = subprocess.run(
        command, input=content, capture_output=True, timeout=WALL_TO_CPU * seconds
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if done.returncode == REFUSED:
            raise InputError(said)
        raise ValueError(said.split(": ", 1)[-1] or "its parser crashed or did not finish")
    with np.load(io.BytesIO(done.stdout)) as result:
        names, attributes, sparse = json.loads(result["arr_0"].tobytes())
        arrays = {name: result[f"arr_{index}"] for index, name in enumerate(names, 1)}
    for name in names:
        if attributes.get(name, {}).get("dtype") == "bfloat16":  # Keras's mark on pairs of bytes
            arrays[name] = arrays[name].view(files.dtype_named("bfloat16"))
    for name, shape in sparse.items():
        arrays[name] = sparse_columns([arrays.pop(f"{name}/{part}") for part in PARTS], shape)
    return Contents(arrays, attributes)


def sparse_columns(parts: list[files.Tensor], shape: list[int]) -> Any:
    from scipy.sparse import csc_array

    files.check_shape([max(shape)])
    return files.checked_sparse(csc_array(tuple(parts), shape=tuple(shape)))
