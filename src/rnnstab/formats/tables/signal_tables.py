"""The columns of a table of text that hold a signal."""

import itertools
import re
from collections import Counter
from pathlib import Path

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.tables import table_layout, tables
from rnnstab.formats.tables.table_layout import DATE, NO_NUMBERS, plain
from rnnstab.intervals import Array

CLOCK = re.compile(
    r"(date|time|datetime|timestamp|stamp|datum|zeit|jahr|year|month|week|day|hour|minute|second|"
    r"sec|index|idx|step|sample|row|frame|epoch|period|unnamed|t|k|n|id|ds|no)s?"
    r"( (date|time|stamp|step|index|number|no|id|s|sec|seconds|ms|us|min|h|days|utc|0))*"
)
CALENDAR = {"date", "year", "month", "day", "hour", "minute"}
TIMES = re.compile(r"(date|time|datetime|timestamp|year|datum|zeit|jahr)( \w+)?")


class SignalTable:
    def __init__(self, path: Path) -> None:
        table, self.bulk = tables.read_long_table(path)
        rows = table.rows
        header, start = table_layout.top(rows)
        heading = [] if header is None else [cell.strip() for cell in rows[header]]
        stop = len(rows)
        while stop > start and table_layout.is_footer(rows[stop - 1]):
            stop -= 1
        repeated = None if header is None else rows[header]
        kept = [k for k in range(start, stop) if rows[k] != repeated]
        if not any(rows[k] for k in kept):
            raise InputError(NO_NUMBERS)
        width = max(len(heading), *(len(rows[k]) for k in kept))
        self.blank_lines = [table.lines[k] for k in kept if not rows[k] and k > start]
        kept = [k for k in kept if rows[k]]
        self.rows, self.lines = [rows[k] for k in kept], [table.lines[k] for k in kept]
        files.check_shape((8, len(kept), width))
        self._check_widths(heading, width, table.separator)
        if len(self.rows) == 1 and not heading:  # a series written on one line
            self.rows, self.lines, width = [[c] for c in self.rows[0]], self.lines * width, 1
        self.heading = heading + [""] * (width - len(heading)) if heading else []
        self.names = [name or str(k) for k, name in enumerate(self.heading or [""] * width)]
        self.cells = list(itertools.zip_longest(*self.rows, fillvalue=""))
        self.cells += [("",) * len(self.rows)] * (width - len(self.cells))
        self.decimal = tables.decimal_mark(self.cells)
        self.backwards = any(map(self._time_falls, range(min(width, 3))))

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

    def take(self, chosen: list[int] | None) -> tuple[Array, list[str], tuple[str, ...]]:
        """The values and names of the chosen columns, or of those that hold a signal, and notes."""
        notes = []
        if chosen is None:
            chosen = [k for k, cells in enumerate(self.cells) if _holds_samples(cells)]
            columns = {k: self._column(k) for k in chosen}
            signals = [k for k in chosen if not self._is_clock(k, columns[k])]
            chosen = signals or [k for k in chosen if plain(self.names[k]) not in CALENDAR][-1:]
            filled = (k for k, cells in enumerate(self.cells) if any(cells))
            if rest := [self.names[k] for k in filled if k not in chosen]:
                notes.append(files.one_line(f"Columns left out: {files.listing(rest)}."))
        else:
            columns = {k: self._column(k) for k in chosen}
        if not chosen:
            raise InputError(
                "no column but dates holds numbers alone. Remove units and other text from them."
            )
        if self.blank_lines:
            lines = files.listing(self.blank_lines, 5)
            notes.append(f"Empty rows were skipped, not taken as gaps: lines {lines}.")
        if self.backwards:
            notes.append("The rows run from newest to oldest, so they were read from the bottom.")
        values = np.column_stack([columns[k] for k in chosen])
        return values, [self.names[k] for k in chosen], tuple(notes)

    def _column(self, index: int) -> Array:
        values = self._as_stored(index)
        return values[::-1] if self.backwards else values

    def _as_stored(self, index: int) -> Array:
        values = tables.numbers(self.cells[index], self.lines, self.decimal)
        if self.bulk is None:
            return values
        present = index < self.bulk.shape[1]
        return np.append(
            values, self.bulk[:, index] if present else np.full(len(self.bulk), np.nan)
        )

    def _time_falls(self, index: int) -> bool:
        cells = self.cells[index]
        if not TIMES.fullmatch(plain(self.names[index])) or not tables.is_number(cells[0]):
            return _dates_fall(cells)
        try:
            times = self._as_stored(index)
        except InputError:
            return False  # it is reported if the column is taken
        alone = sum(map(_holds_samples, self.cells)) < 2  # then it is the signal
        return len(times) > 2 and not alone and bool((np.diff(times) < 0).all())

    def _is_clock(self, index: int, values: Array) -> bool:
        """Whether a column of numbers only tells when each sample was taken."""
        steps = np.diff(values[~np.isnan(values)])
        if not self.heading or not self.heading[index]:
            even = len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0], 1e-3, 0.0)
            return index == 0 and bool(even)
        name = plain(self.heading[index])
        ordered = bool((steps > 0).all() or (len(name) > 1 and (steps >= 0).all()))
        return name in CALENDAR or (bool(CLOCK.fullmatch(name)) and ordered)


def _holds_samples(cells: tuple[str, ...]) -> bool:
    present = list(itertools.islice((c for c in cells if not tables.is_gap(c)), 200))
    numeric = sum(map(tables.is_number, present))
    if not numeric and present and all(re.fullmatch(r"\W{0,2}[-\d.,]+ ?%?\W?", c) for c in present):
        return not any(DATE.fullmatch(cell.strip()) or re.search(r"\d-", cell) for cell in present)
    return numeric > len(present) / 2 and (numeric > 1 or len(cells) < 3)


def _dates_fall(cells: tuple[str, ...]) -> bool:
    """Whether dates run from newest to oldest, whichever of day and month comes first."""
    if len(cells) < 3 or not re.match(r"\d{4}[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d\d", cells[0]):
        return False
    if tables.is_number(cells[0]):
        return False
    year_first = cells[0][:4].isdigit()

    def all_fall(order: tuple[int, ...]) -> bool:
        parts = (list(map(int, re.findall(r"\d{1,9}", cell))) for cell in cells)
        keys = ([date[k] for k in order if k < len(date)] + date[3:] for date in parts)
        return all(later > earlier for later, earlier in itertools.pairwise(keys))

    return any(map(all_fall, [(0, 1, 2)] if year_first else [(2, 0, 1), (2, 1, 0)]))
