"""The rows of samples in a table, column by column."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.tables import table_layout, tables
from rnnstab.formats.tables.table_layout import DATE, NO_NUMBERS
from rnnstab.intervals import Array


class Columns:
    """`numeric` and `texts` are the positions of the columns that hold numbers, and other things.

    `bulk` holds the rows that follow a long table's head, with its numbers already parsed.
    """

    def __init__(self, table: tables.Table, bulk: Sequence[files.Tensor] = ()) -> None:
        rows = table.rows
        header, start = table_layout.top(rows)
        heading = [] if header is None else [cell.strip() for cell in rows[header]]
        stop = len(rows)
        while stop > start and table_layout.is_footer(rows[stop - 1]):
            stop -= 1
        repeated = None if header is None else rows[header]
        kept = [k for k in range(start, stop) if rows[k] != repeated]
        filled = [k for k in kept if rows[k]]
        if not filled:
            raise InputError(NO_NUMBERS)
        width = max(len(heading), *(len(rows[k]) for k in filled))
        self.blank_lines = [table.lines[k] for k in kept if not rows[k] and k > start]
        # In a lone column empty lines are empty cells, unless the text is double-spaced.
        self.blanks_are_gaps = width == 1 and bool((np.diff(filled) == 1).any())
        if self.blanks_are_gaps and len(self.blank_lines) == 1:
            raise InputError(
                f"line {self.blank_lines[0]} alone is empty, so it could be a missing sample or a "
                "slip. Write nan there, or remove the line."
            )
        kept = kept if self.blanks_are_gaps else filled
        self.rows = [rows[k] or [""] for k in kept]
        self.lines: Any = [table.lines[k] for k in kept]
        files.check_shape((8, len(kept), width))
        self._check_widths(heading, width, table.separator)
        if len(self.rows) == 1 and not heading:  # a series written on one line
            self.rows, self.lines = [[cell] for cell in self.rows[0]], [self.lines[0]] * width
            width = 1
        self.heading = heading + [""] * (width - len(heading)) if heading else []
        self.names = [name or str(k) for k, name in enumerate(self.heading or [""] * width)]
        self.cells: list[Sequence[str]] = list(itertools.zip_longest(*self.rows, fillvalue=""))
        self.cells += [("",) * len(self.rows)] * (width - len(self.cells))
        self.decimal = tables.decimal_mark(self.cells)
        self.numeric = [k for k in range(width) if _holds_samples(self.cells[k])]
        self.texts = [k for k in range(width) if k not in self.numeric and any(self.cells[k])]
        self._parsed = {k: part for k, part in enumerate(bulk) if part.dtype.kind == "f"}
        if bulk:
            after = table.lines[-1] + 1
            self.lines = np.append(self.lines, after + np.arange(len(bulk[0])))
            for k in set(range(width)) - self._parsed.keys():
                rest = bulk[k].tolist() if k < len(bulk) else [""] * len(bulk[0])
                self.cells[k] = [*self.cells[k], *rest]
        self._numbers: dict[int, Array] = {}

    def _check_widths(self, heading: list[str], width: int, separator: str) -> None:
        usual = len(heading) or Counter(map(len, self.rows)).most_common(1)[0][0]
        if separator == " ":  # here a missing cell would shift the others
            odd = (k for k, row in enumerate(self.rows) if len(row) != usual)
        elif heading or separator == ",":
            odd = (k for k, row in enumerate(self.rows) if len(row) > usual)
        else:
            return
        if (index := next(odd, None)) is not None:
            raise InputError(
                f"line {self.lines[index]} has {len(self.rows[index])} values where the "
                f"{'header has' if heading else 'other lines have'} {usual}. Name every column, "
                "and write decimals with a point."
            )

    def numbers(self, index: int) -> Array:
        if index not in self._numbers:
            head = tables.numbers(self.cells[index], self.lines, self.decimal)
            self._numbers[index] = np.append(head, self._parsed.get(index, []))
        return self._numbers[index]

    def written(self, index: int) -> Sequence[str]:
        """A column as text, with any numbers spelt plainly."""
        if index in self.numeric or index in self._parsed:
            return list(map(tables.spelt, self.numbers(index).tolist()))
        return self.cells[index]


def _holds_samples(cells: Sequence[str]) -> bool:
    present = list(itertools.islice((c for c in cells if not tables.is_gap(c)), 200))
    # An accountant's (1.5) or 1.5- is refused with its line, which beats losing the column.
    numeric = sum(tables.is_number(cell.strip("()- ")) for cell in present)
    if not numeric and present and all(re.fullmatch(r"\W{0,2}[-\d.,]+ ?%?\W?", c) for c in present):
        return not any(DATE.fullmatch(cell.strip()) or re.search(r"\d-", cell) for cell in present)
    return numeric > len(present) / 2 and (numeric > 1 or len(cells) < 3)
