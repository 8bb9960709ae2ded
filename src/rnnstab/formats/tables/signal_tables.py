"""The signal in a table: its channels, with the rows in the order of their times."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.tables import clocks, timeline
from rnnstab.formats.tables.columns import Columns
from rnnstab.formats.tables.dates import Times
from rnnstab.formats.tables.timeline import Steps
from rnnstab.intervals import Array


@dataclass(frozen=True, eq=False)
class Rows:
    """A table's own rows: the step that each one became, and the columns that gave its time."""

    steps: Steps
    table: Columns
    clock: Sequence[int]

    def labels(self) -> list[tuple[str, Sequence[str]]]:
        """The name and cells of each column of times."""
        names = self.table.heading or [""] * len(self.table.names)
        return [(names[k] or "time", self.table.written(k)) for k in self.clock]


class Taken(NamedTuple):
    values: Array
    chosen: list[int]
    notes: list[str]
    times: Times | None = None
    rows: Rows | None = None


def take(table: Columns, chosen: list[int] | None) -> Taken:
    """The chosen columns, or else those that hold a signal."""
    notes = []
    clock = clocks.find(table, chosen or ())
    if chosen is None:
        chosen = _channels(table, clock.columns if clock else [])
        if rest := [table.names[k] for k in sorted({*table.numeric, *table.texts} - {*chosen})]:
            notes.append(f"Columns left out: {files.listing(rest)}.")
    values = np.column_stack([table.numbers(k) for k in chosen])
    if table.blank_lines:
        fate = "taken as gaps" if table.blanks_are_gaps else "skipped, not taken as gaps"
        notes.append(f"Empty rows were {fate}: lines {files.listing(table.blank_lines, 5)}.")
    if clock is None:
        return Taken(values, chosen, notes)
    if not clock.readings:
        name = table.names[clock.columns[0]]
        notes.append(f"The times in {name:.60} could not be read, so rows keep the file's order.")
        return Taken(values, chosen, notes)
    line = timeline.of(clock.readings, table.lines)
    placed = _placed(table, values, line.steps, clock.columns)
    rows = Rows(line.steps, table, clock.columns)
    return Taken(placed, chosen, notes + _changes(line), line.times, rows)


def _channels(table: Columns, clock: list[int]) -> list[int]:
    signals = [k for k in table.numeric if not clocks.only_counts(table, k) and k not in clock]
    signals = signals or [k for k in table.numeric if not clocks.is_calendar(table.names[k])][-1:]
    if not signals:
        raise InputError(
            "no column but dates holds numbers alone. Remove units and other text from them."
        )
    return signals


def _placed(table: Columns, values: Array, steps: Steps, clock: list[int]) -> Array:
    """A row for each step. Rows that share a step must agree."""
    count = int(steps.max()) + 1
    placed = np.full(files.check_shape((count, values.shape[1])), np.nan)
    placed[steps] = values
    if np.array_equal(placed[steps], values, equal_nan=True):
        return placed
    same = np.isclose(placed[steps], values, 0.0, 0.0, equal_nan=True).all(axis=1)
    row = int(same.argmin())
    first, second = sorted((row, int((same & (steps == steps[row])).argmax())))
    when = " ".join(table.written(k)[row] for k in clock)
    labels = [k for k in table.texts if table.cells[k][first] != table.cells[k][second]]
    cure = (
        f"They differ in {table.names[labels[0]]:.60}: keep the rows of one, or give each a column."
        if labels and labels[0] not in clock
        else "Keep one row for each time, or remove the times to take the rows as they stand."
    )
    raise InputError(
        f"lines {table.lines[first]} and {table.lines[second]} have different values at the same "
        f"time, {when:.60}. {cure}"
    )


def _changes(line: timeline.Timeline) -> list[str]:
    """How the steps differ from the file's rows."""
    notes, strides = [], np.diff(line.steps)
    present = np.count_nonzero(np.bincount(line.steps))
    if (strides < 0).any():
        notes.append(
            "The rows were put in the order of their times."
            if (strides > 0).any()
            else "The rows run from newest to oldest, so they were read from the bottom."
        )
    if repeats := len(line.steps) - present:
        notes.append(f"Rows that repeat another were counted once: {repeats:,}.")
    if missing := line.steps.max() + 1 - present:
        notes.append(f"Times that have no row were taken as gaps: {missing:,}.")
    if not line.regular:
        notes.append("The times are not evenly spaced. Each row was taken as one step.")
    if line.times is None:
        notes.append("The dates do not show whether day or month is first. The steps are the same.")
    return notes
