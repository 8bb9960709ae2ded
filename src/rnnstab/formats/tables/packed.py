"""Numbers that pack the fields of a time, as 202453 for a week or 1359 for a minute.

Taken as plain numbers, they would show a gap wherever a field starts again.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnstab.formats.tables.dates import DURATION, INSTANT, Times
from rnnstab.intervals import Array

_YEARS = 1700, 2200
_ONE_STEP = 1.2  # times the least spacing, which covers the lengths of months
_BY_CHANCE = 0.5  # the evenness that any reading of irregular times may have


def unpacked(values: Array) -> Times:
    """The reading in which most times are one step apart; the numbers, if none does better."""
    count, best = len(np.unique(values)), max(_evenness(values), _BY_CHANCE)
    found: Times = values
    for times in _readings(values) if best < 1 else ():
        if len(np.unique(times)) == count and (evenness := _evenness(times)) > best:
            found, best = times, evenness
    return found


def _evenness(times: Times) -> float:
    spacings = np.diff(np.unique(times)).astype(np.float64)
    return float(np.mean(spacings <= _ONE_STEP * spacings.min())) if len(spacings) else 1.0


def _readings(values: Array) -> Iterator[Times]:
    for scale in (1, 10, 100) if values.min() >= 0 and values.max() < 1e8 else ():
        whole = np.rint(values * scale).astype(np.int64)
        if np.allclose(whole, values * scale, rtol=0.0, atol=1e-6):
            yield from _parts_of_years(whole)
            yield from _triples(whole) if scale == 1 else ()


def _parts_of_years(whole: NDArray[Any]) -> Iterator[Times]:
    for base, most, unit in ((10, 4, "3M"), (100, 12, "M"), (100, 53, "7D"), (1000, 366, "D")):
        years, parts = np.divmod(whole, base)
        if not (_within(years, *_YEARS) and _within(parts, 1, most)):
            continue
        starts = (years - 1970).astype("datetime64[Y]")
        elapsed = (parts - 1).astype(f"timedelta64[{unit}]")
        if unit != "7D":
            yield (starts + elapsed).astype(INSTANT)
            continue
        for first_day in ("Mon", "Sun"):  # ISO's weeks, and those of US health statistics
            fourth = starts.astype("datetime64[D]") + np.timedelta64(3, "D")
            first = np.busday_offset(fourth, 0, roll="backward", weekmask=first_day)
            yield (first + elapsed).astype(INSTANT)


def _triples(whole: NDArray[Any]) -> Iterator[Times]:
    """YYMMDD, HHMMSS and HHMM."""
    first, second, third = whole // 10_000, whole // 100 % 100, whole % 100
    if _within(first, 0, 99) and _within(second, 1, 12) and _within(third, 1, 31):
        months = 12 * ((first + 31) % 100 - 1) + second - 1  # years from 1969 to 2068
        days = months.astype("datetime64[M]") + (third - 1).astype("timedelta64[D]")
        yield days.astype(INSTANT)
    if _within(first, 0, 23) and _within(second, 0, 59) and _within(third, 0, 59):
        unit = "s" if whole.max() > 2400 else "m"
        yield ((60 * first + second) * 60 + third).astype(f"timedelta64[{unit}]").astype(DURATION)


def _within(values: NDArray[Any], least: int, most: int) -> bool:
    return bool(least <= values.min() and values.max() <= most)
