"""A script that parses HDF5 or MATLAB bytes from its input, and prints their arrays as an `.npz`.

The compiled parsers can hang or crash on a damaged file, so they run in a process of their own.
It imports nothing of rnnstab, to start quickly.
"""

import io
import json
import math
import signal
import sys
import warnings
from typing import Any, NoReturn

import numpy as np

OPTIMISER = ("optimizer/", "optimizer_weights/")
REFUSED = 3  # the exit status for a file that is whole, but that we do not read


def refuse(reason: str) -> NoReturn:
    print(ascii(reason)[1:-1], file=sys.stderr)
    sys.exit(REFUSED)


class Contents:
    def __init__(self, most_bytes: int) -> None:
        self.room = most_bytes
        self.arrays: dict[str, Any] = {}
        self.attributes: dict[str, dict[str, Any]] = {}
        self.sparse: dict[str, list[int]] = {}

    def reserve(self, shape: tuple[int, ...], itemsize: int) -> None:
        self.room -= math.prod(shape) * itemsize
        if self.room < 0:
            refuse("its arrays are past the size limit. Save only those that are needed.")

    def read_hdf5(self, stream: io.BytesIO) -> None:
        import h5py

        def visit(name: str, node: Any) -> None:
            if name.startswith(OPTIMISER):
                return
            self.attributes[name] = {key: _plain(value) for key, value in node.attrs.items()}
            if isinstance(node, h5py.Dataset) and node.shape is not None:
                if node.external or node.is_virtual:
                    refuse(f"{name:.80} is stored in another file. Save the model as one file.")
                if not node.dtype.hasobject:
                    self.reserve(node.shape, node.dtype.itemsize)
                    self.arrays[name] = np.asarray(node[()])

        with h5py.File(stream, "r") as file:
            visit("", file)
            file.visititems(visit)  # which follows no link out of the file

    def read_matlab(self, stream: io.BytesIO) -> None:
        from scipy.io import loadmat, whosmat

        for _, shape, kind in whosmat(stream):
            self.reserve(shape[-1:] if kind == "sparse" else shape, 8)
        for name, value in loadmat(stream, struct_as_record=False).items():
            if not name.startswith("__"):
                self._add_matlab(name, value)

    def _add_matlab(self, name: str, value: Any) -> None:
        if hasattr(value, "tocsc"):
            matrix = value.tocsc()
            self.sparse[name] = [int(size) for size in matrix.shape]
            for part in ("data", "indices", "indptr"):
                self.arrays[f"{name}/{part}"] = getattr(matrix, part)
        elif hasattr(value, "_fieldnames"):
            for field in value._fieldnames:
                self._add_matlab(f"{name}.{field}", getattr(value, field))
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.arrays[name] = value
        elif isinstance(value, np.ndarray):
            for index, item in enumerate(value.ravel(order="F"), 1):
                self._add_matlab(name if value.size == 1 else f"{name}.{index}", item)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, str | int | float) else None


def main(kind: str, most_bytes: str, seconds: str) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, float(seconds))  # CPU time: a busy machine is no fault
    warnings.simplefilter("ignore")
    contents = Contents(int(most_bytes))
    read = contents.read_hdf5 if kind == "hdf5" else contents.read_matlab
    read(io.BytesIO(sys.stdin.buffer.read()))
    table = json.dumps([list(contents.arrays), contents.attributes, contents.sparse])
    result = io.BytesIO()
    np.savez(result, np.frombuffer(table.encode(), np.uint8), *contents.arrays.values())
    sys.stdout.buffer.write(result.getbuffer())


if __name__ == "__main__":
    main(*sys.argv[1:])
