"""Find the header, the samples and the columns that matter in a table of text."""

import itertools
import re
from collections import Counter
from pathlib import Path

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats import files, tables
from rnnstab.intervals import Array

CLOCK = re.compile(
    r"(date|time|datetime|timestamp|stamp|datum|zeit|jahr|year|month|week|day|hour|minute|second|"
    r"sec|index|idx|step|sample|row|frame|epoch|period|unnamed|t|k|n|id|ds|no)s?"
    r"( (date|time|stamp|step|index|number|no|id|s|sec|seconds|ms|us|min|h|days|utc|0))*"
)
CALENDAR = {"date", "year", "month", "day", "hour", "minute"}
DATE = re.compile(r"\d{1,4}([-/.])\w{1,9}\1\d{1,4}([ T].*)?|\d{4}-\d\d|\d\d?:\d\d.*")
NEARLY_A_NUMBER = re.compile(r"\s*[-+$€£]?\d[\d.,]*\D?[\d.,]*\s*")
UNIT = re.compile(r"\s*([\[(].*[\])])?\s*")
NO_NUMBERS = "no row holds numbers. Give CSV, TSV, .npy or WAV with a sample a row."
SUMMARY = re.compile(r"(grand |sub ?)?(total|sum|mean|average)s?")


def plain(name: str) -> str:
    """A name without its letter case and punctuation."""
    return " ".join(re.findall(r"[^\W_]+", name.casefold())) or name.strip()


def _has_sample(row: list[str]) -> bool:
    return any(map(tables.is_number, row))


def _has_text(row: list[str]) -> bool:
    return any(not tables.is_gap(cell) and not tables.is_number(cell) for cell in row)


class SignalTable:
    def __init__(self, path: Path) -> None:
        table = tables.read_table(path)
        rows = table.rows
        header, start = _top(rows)
        heading = [] if header is None else [cell.strip() for cell in rows[header]]
        stop = len(rows)
        while stop > start and _is_footer(rows[stop - 1]):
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
            chosen = [k for k in chosen if not self._is_clock(k, columns[k])] or chosen[-1:]
            filled = (k for k, cells in enumerate(self.cells) if any(cells))
            if rest := [self.names[k] for k in filled if k not in chosen]:
                notes.append(files.one_line(f"Columns left out: {files.listing(rest)}."))
        else:
            columns = {k: self._column(k) for k in chosen}
        if not chosen:
            raise InputError(
                "no column holds numbers alone. Remove units and other text from them."
            )
        if self.blank_lines:
            notes.append(
                f"Empty rows were skipped, not taken as gaps: lines {files.listing(self.blank_lines, 5)}."
            )
        values = np.column_stack([columns[k] for k in chosen])
        return values, [self.names[k] for k in chosen], tuple(notes)

    def _column(self, index: int) -> Array:
        return tables.numbers(self.cells[index], self.lines, self.decimal)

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


def _is_labels(row: list[str]) -> bool:
    """Whether a row is words alone: no number, mistyped number or date."""
    return _has_text(row) and not any(
        tables.is_number(cell) or NEARLY_A_NUMBER.fullmatch(cell) or DATE.fullmatch(cell.strip())
        for cell in row
    )


def _is_footer(row: list[str]) -> bool:
    return not row or _is_labels(row) or bool(SUMMARY.fullmatch(plain(row[0])))


def _top(rows: list[list[str]]) -> tuple[int | None, int]:
    """The row that names the columns, if any, and the row where the samples start."""
    numeric = (k for k, row in enumerate(rows) if _has_sample(row))
    samples = list(itertools.islice(numeric, tables.SAMPLE_LINES))
    if not samples:
        raise InputError(NO_NUMBERS)
    width = Counter(len(rows[k]) for k in reversed(samples)).most_common(1)[0][0]
    header, start = None, 0
    for k in range(samples[len(samples) // 2]):
        row = rows[k]
        if row and not _has_text(row):
            break
        if not _is_labels(row):
            if header is not None and len(rows[header]) >= width > 1 and _has_sample(row):
                break
            continue  # a line of a title block may hold a number or a date
        if k > samples[0] and len(row) < width:
            continue
        start = k + 1 if start == 0 or not any(rows[start:k]) or len(row) >= width else start
        units = header is not None and all(UNIT.fullmatch(cell) for cell in row)
        title = len(row) == 1 < width and len(row[0].split()) > 2
        if (
            not units
            and not title
            and (header is None or len(row) >= min(len(rows[header]), width))
        ):
            header = k
    first, *rest = (k for k in samples if k >= start)
    if header is None and rest and _names_columns(rows[first], rows[rest[0]]):
        return first, first + 1
    return header, start if header is not None else first


def _names_columns(row: list[str], below: list[str]) -> bool:
    """Whether a row with numbers in it is a header, such as `time,0,1` or pandas's `,0,1`."""
    labels = [cell.strip() for cell in row]
    counted = [str(k) for k in range(len(labels))]
    if len(labels) > 1 and labels in (["", *counted[:-1]], counted) and labels != below:
        return not labels[0] or not all(cell.strip().isdigit() for cell in below)
    pairs = zip(row, below, strict=False)
    return any(_is_labels([name]) and not _is_labels([cell]) and cell for name, cell in pairs)
