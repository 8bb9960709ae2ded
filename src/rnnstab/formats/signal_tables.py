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
        first = _first_sample(rows)
        last = next(k for k in reversed(range(len(rows))) if _is_last(rows[k]) or k == first)
        header = _header(rows, first)
        start = first if header is None else header + 1
        heading = [] if header is None else [cell.strip() for cell in rows[header]]
        # Rows of gaps count as samples. Rows of units under the header, and empty ones, do not.
        kept = [k for k in range(start, first) if rows[k] and not _has_text(rows[k])]
        kept += [k for k in range(first, last + 1) if rows[k] != heading or not rows[k]]
        kept += itertools.takewhile(lambda k: _is_gap_row(rows[k]), range(last + 1, len(rows)))
        width = max(len(heading), *(len(rows[k]) for k in kept))
        self.blank_lines = [table.lines[k] for k in kept if not rows[k]]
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
        if self.blank_lines and len(self.cells) == 1:
            notes.append(
                f"Empty lines were skipped, not taken as gaps: {files.listing(self.blank_lines, 5)}."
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


def _is_gap_row(row: list[str]) -> bool:
    dated = bool(row) and bool(DATE.fullmatch(row[0].strip()))
    return bool(row) and not _has_text(row[dated:]) and not _has_sample(row)


def _is_last(row: list[str]) -> bool:
    return _has_sample(row) and not SUMMARY.fullmatch(plain(row[0]))


def _first_sample(rows: list[list[str]]) -> int:
    """The first row of numbers that has text only where the rows below it usually do."""
    numeric = (k for k, row in enumerate(rows) if _has_sample(row))
    candidates = list(itertools.islice(numeric, tables.SAMPLE_LINES))
    if not candidates:
        raise InputError("no row holds numbers. Give CSV, TSV, .npy or WAV with a sample a row.")
    texts = [{c for c, cell in enumerate(rows[k]) if _has_text([cell])} for k in candidates]
    counts = Counter(column for text in texts for column in text)
    filled = Counter(c for k in candidates for c, cell in enumerate(rows[k]) if cell.strip())
    usual = {c for c, count in counts.items() if count > filled[c] / 2}
    first = next((k for k, text in zip(candidates, texts, strict=True) if text <= usual), None)
    # A title block may hold numbers; it ends at a header of its own.
    for k in range(candidates[0], candidates[len(candidates) // 2]):
        titled = first is not None and all(_has_text(r) or not r for r in rows[first:k])
        if titled and k > (first or 0) and _is_header(rows[k], rows[candidates[-1]]):
            first = next(c for c in candidates if c > k)
            if rows[k] in rows[:k]:
                return candidates[0]
            break
    return candidates[0] if first is None else first


def _is_header(row: list[str], sample: list[str]) -> bool:
    dated = any(DATE.fullmatch(cell.strip()) for cell in row)
    return _has_text(row) and not dated and not _has_sample(row) and len(row) >= len(sample)


def _header(rows: list[list[str]], first: int) -> int | None:
    """Of the rows of text just above the samples, the one that names the columns."""
    above = [k for k in range(first) if _has_text(rows[k]) and not _is_gap_row(rows[k])]
    if not above:
        labels = [cell.strip() for cell in rows[first]]
        counted = [str(k) for k in range(len(labels))]
        # pandas names the columns of an array 0, 1, ..., and its index nothing.
        return first if len(labels) > 1 and labels == ["", *counted[:-1]] else None
    widest = max(len(rows[k]) for k in above)
    if widest == 1 < len(rows[first]) and len(rows[above[-1]][0].split()) > 2:
        return None  # a title over a table with no header
    full = [k for k in above if len(rows[k]) == widest]
    units = all(re.fullmatch(r"\s*([\[(].*[\])])?\s*", cell) for cell in rows[full[-1]])
    return full[-2] if units and len(full) > 1 else full[-1]
