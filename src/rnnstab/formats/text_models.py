"""Models in delimited text: a pyrenn network, or one bare matrix."""

from pathlib import Path

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats import files, named_arrays, pyrenn_csv, tables
from rnnstab.formats.blocks import Model
from rnnstab.formats.options import Options


def read(path: Path, options: Options) -> Model:
    table = tables.read_table(path)
    if any(row and row[0].strip().lower() in ("nn", "dintern") for row in table.rows):
        return pyrenn_csv.read(table)
    return named_arrays.read("a table", {"W": _matrix(table)}, options)


def _matrix(table: tables.Table) -> files.Tensor:
    """The numbers, less any title, header, and column of labels or row numbers."""
    numbered = [(line, row) for line, row in zip(table.lines, table.rows, strict=True) if row]
    numeric = [k for k, (_, row) in enumerate(numbered) if tables.is_number(row[-1])]
    if not numeric:
        raise InputError(f"this is text, but no matrix or pyrenn network. {files.KNOWN_FORMATS}")
    numbered = numbered[numeric[0] : numeric[-1] + 1]
    rows = [[cell.strip() for cell in row] for _, row in numbered]
    width = len(rows[-1])
    labels = [[str(k + first) for k in range(len(rows) - 1)] for first in (0, 1)]
    if (
        len(rows) > 1
        and rows[0][1 - len(rows) :] in labels
        and (len(rows) == width + 1 or not tables.is_number(rows[0][0]))
    ):
        numbered, rows = numbered[1:], rows[1:]  # a header that counts the columns
    first_cells = [row[0] for row in rows]
    counted = first_cells in ([str(k + first) for k in range(len(rows))] for first in (0, 1))
    if width == len(rows) + 1 and (counted or not any(map(tables.is_number, first_cells))):
        rows = [row[1:] for row in rows]
    decimal = tables.decimal_mark(rows)
    for (line, _), row in zip(numbered, rows, strict=True):
        if len(row) != len(rows):
            raise InputError(
                f"line {line} has {len(row)} values, but there are {len(rows)} rows. A table must "
                "be the square matrix W alone, or a pyrenn network."
            )
    pairs = zip(numbered, rows, strict=True)
    return np.array([tables.numbers(row, [line] * len(row), decimal) for (line, _), row in pairs])
