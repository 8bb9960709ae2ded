"""What `rnnstab predict` reads from a file: a series, its inputs, and the times of its forecast."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common.files import listing
from rnnstab.formats.signals import Signal, read_signal
from rnnstab.formats.tables.dates import Times
from rnnstab.intervals import Array
from rnnstab.phrases import counted
from rnnstab.predictors.series import TAIL, index_after

_STEPS = 10


class Dated(NamedTuple):
    ahead: list[str]  # the time of each step of the forecast
    axis: Times | None  # the series' times and then those, if they can be plotted


@dataclass(frozen=True, eq=False)
class Task:
    """`future` has the inputs of the rows that follow the last sample, if there are such rows."""

    signal: Signal
    series: Array
    inputs: Array | None
    input_names: tuple[str, ...] | None
    future: Array | None
    steps: int
    times: Dated | None
    notes: list[str]

    @property
    def time_name(self) -> str:
        rows = self.signal.rows
        return rows.labels()[0][0] if rows and len(rows.clock) == 1 else "time"

    def inputs_ahead(self, steps: int) -> Array | None:
        if self.future is None:
            return None
        unknown = max(steps - len(self.future), 0)
        return np.pad(self.future[:steps], ((0, unknown), (0, 0)), constant_values=np.nan)


def read_task(path: Path, column: str | None, inputs: str | None, steps: int | None) -> Task:
    signal = read_signal(path, columns=column)
    if len(signal.names) != 1:
        raise InputError(
            f"{path} has {len(signal.names)} series ({listing(signal.names)}). "
            "Choose one with --column."
        )
    helpers = None if inputs is None else read_signal(path, columns=inputs)
    if helpers and signal.names[0] in helpers.names:
        raise InputError(f"--inputs names {signal.names[0]}, the series itself. Leave it out.")
    series, notes = signal.values[:, 0], list(signal.notes)
    empty = int(np.isnan(series[::-1]).argmin())
    past, names = (helpers.values, helpers.names) if helpers else (None, None)
    future, end = None, len(series) - empty
    if past is not None and not np.isnan(past[end:]).all():
        series, past, future = series[:end], past[:end], past[end:]
        steps = empty if steps is None else steps
        notes.append(f"Known future inputs were taken from the last {counted(empty, 'row')}.")
        if steps > empty:
            notes.append(f"For the other {steps - empty:,}, each input keeps its last value.")
    elif empty:
        notes.append(
            f"The forecast starts after the last {counted(empty, 'row')}, taken as missing. If "
            "those hold future inputs, name their columns with --inputs."
        )
    steps = _STEPS if steps is None else steps
    times = None
    if signal.times is not None and steps:
        times = _dated(signal.times, len(series), steps)
        if times is None:
            notes.append("The forecast has no times, since the last ones are not evenly spaced.")
    return Task(signal, series, past, names, future, steps, times, notes)


def _dated(times: Times, count: int, steps: int) -> Dated | None:
    """The file's own times for as far as they go."""
    import pandas as pd

    ahead = pd.Index(times[count : count + steps])
    if len(ahead) < steps:
        later = index_after(pd.Index(times[-TAIL:]), steps - len(ahead))
        if later is None:
            return None
        ahead = ahead.append(later) if len(ahead) else later
    texts = [f"{t:.15g}" for t in ahead] if times.dtype.kind == "f" else list(ahead.astype(str))
    return Dated(texts, None if times.dtype.kind == "m" else np.r_[times[:count], ahead.to_numpy()])
