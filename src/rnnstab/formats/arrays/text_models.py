"""Models in delimited text: a pyrenn network, or one bare matrix."""

import re
import string
from pathlib import Path

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.arrays import named_arrays, pyrenn_csv
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.tables import tables
from rnnstab.formats.tables.table_layout import Row, is_word


def read(path: Path, options: Options) -> Model:
    table = tables.read_table(path)
    if any(row and row[0].strip().lower() in ("nn", "dintern") for row in table.rows):
        return pyrenn_csv.read(table)
    return named_arrays.read("a table", {"W": _matrix(table)}, options)


def _matrix(table: tables.Table) -> files.Tensor:
    """The numbers, less any title, header, and columns of labels or row numbers."""
    lines = [line for line, row in zip(table.lines, table.rows, strict=True) if row]
    rows = [[cell.strip() for cell in row] for row in table.rows if row]
    numeric = [k for k, row in enumerate(rows) if _is_mostly_numbers(row)]
    if not numeric:
        raise InputError(f"this is text, but no matrix or pyrenn network. {files.KNOWN_FORMATS}")
    start, stop = numeric[0], numeric[-1] + 1
    start += _counts_columns(rows[start:stop])
    header = rows[start - 1] if start else []
    lines, rows = lines[start:stop], rows[start:stop]

    columns = list(zip(*rows, strict=False))
    labels = [k for k, cells in enumerate(columns) if all(map(is_word, cells))]
    if len(rows[0]) - len(labels) == len(rows) + 1 and list(columns[0]) in _counts(len(rows)):
        labels.insert(0, 0)
    rows = [[cell for k, cell in enumerate(row) if k not in labels] for row in rows]
    decimal = tables.decimal_mark(rows)
    values = []
    for line, row in zip(lines, rows, strict=True):
        values.append(tables.numbers(row, [line] * len(row), decimal))
        if len(row) != len(rows):
            raise InputError(
                f"line {line} has {len(row)} values, but there are {len(rows)} rows. A table must "
                "be the square matrix W alone, or a pyrenn network."
            )
    matrix = np.array(values)
    sources, targets = header[-len(rows) :], columns[0] if labels[:1] == [0] else ()
    if len(set(targets)) == len(rows) and set(sources) == set(targets):
        return matrix[:, [sources.index(name) for name in targets]]  # one of them may be sorted
    if _is_shuffled(sources):
        raise InputError(
            f"the columns are out of order ({files.listing(sources, 4)}), and the rows do not show "
            "theirs. Put the columns in order, or give the rows the same names."
        )
    return matrix


def _is_shuffled(names: Row) -> bool:
    """Whether names that count, as w1, w2 or a, b do, are in another order."""
    for count in (*_counts(len(names)), list(string.ascii_lowercase[: len(names)])):
        endings = [re.sub(r"^\D+(?=\d+$)", "", name.lower()) for name in names]
        if sorted(endings) == sorted(count):
            return endings != count
    return False


def _is_mostly_numbers(row: Row) -> bool:
    return any(map(tables.is_number, row)) and 2 * sum(map(is_word, row)) <= len(row)


def _counts(size: int) -> list[Row]:
    return [[str(k + first) for k in range(size)] for first in (0, 1)]


def _counts_columns(rows: list[Row]) -> bool:
    """Whether the first row is a header such as `0,1,2` or `,0,1,2`, and not weights."""
    first, *rest = rows
    if not rest:
        return False
    if not first[0] or is_word(first[0]):
        return any(sorted(first[1:]) == sorted(count) for count in _counts(len(rest)))
    fractional = len(first) > 2 and any(not cell.lstrip("-").isdigit() for cell in rest[0])
    return first in _counts(len(first)) and (len(rest) == len(first) or fractional)
