"""Find the columns of a table that say when each row was taken."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.tables import dates, packed, tables, timeline
from rnnstab.formats.tables.columns import Columns
from rnnstab.formats.tables.dates import Times
from rnnstab.formats.tables.table_layout import plain
from rnnstab.intervals import Array

_SUFFIX = r"s?( (date|time|stamp|step|index|number|no|id|s|sec|seconds|ms|us|min|h|days|utc|0))*"
# Names of times in any order; of times only if they are in order; and of mere row numbers.
_TIME = re.compile(rf"(date|time|datetime|timestamp|stamp|datum|zeit|jahr|year|ds){_SUFFIX}")
_ELAPSED = re.compile(rf"(month|week|day|hour|minute|second|sec|step|sample|frame|period){_SUFFIX}")
_COUNTER = re.compile(rf"(index|idx|row|epoch|unnamed|t|k|n|id|no){_SUFFIX}")
_OF_DAY = {"hour": 1.0, "hr": 1.0, "minute": 1 / 60, "second": 1 / 3600}  # in hours
_SPREAD = {
    ("year", "month", "day"): "{} {} {}",
    ("year", "month"): "{} {}",
    ("year", "quarter"): "{} Q{}",
    ("year", "week"): "{} W{}",
    ("year", "doy"): "{} D{}",
    ("year", "day"): "{} D{}",
}
_CALENDAR = {"date", "year", "month", "day", "hour", "minute"}
_LIKE_A_TIME = re.compile(
    r"(?i)\d:\d\d|\d[-/.年]\s?\d+[-/.月]\s?\d|^\d{4}[-/ ]?[mqw]?\d\d?$|^(q\d|\d\d?)[-/ ]\d{4}$"
    r"|^\d{8}T\d{6}"
    r"|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d"
)


class Clock(NamedTuple):
    """Columns that give the time, and each way to read them: none, if they cannot be read."""

    columns: list[int]
    readings: list[Times]


def find(table: Columns, chosen: Collection[int]) -> Clock | None:
    """Dates come first, then times of day, then numbers. What never changes is no clock."""
    names = {plain(name): k for k, name in reversed(list(enumerate(table.names)))}
    written = {k: dates.readings(table.cells[k]) for k in table.texts if _shows_times(table, k)}
    kinds = {k: found[0].dtype.kind for k, found in written.items() if found}
    days = [Clock([k], written[k]) for k in kinds if kinds[k] == "M"]
    hours = [Clock([k], written[k]) for k in kinds if kinds[k] == "m"]
    numbered = [clock for k in table.numeric if (clock := _numbered(table, k, k in chosen))]
    days += _from_calendar(table, names) or [c for c in numbered if c.readings[0].dtype.kind == "M"]
    days.sort(key=lambda clock: not _TIME.fullmatch(plain(table.names[clock.columns[0]])))
    hours += _from_hours(table, names) if days else []
    # Times of day alone may also be a measurement, such as a lap's.
    alone = (c for c in map(_past_midnight, hours) if _runs_like_a_clock(c.readings[0]))
    candidates = [_joined(clock, hours) for clock in days] or list(alone)
    for clock in (*candidates, *numbered):
        if (clock.readings[0] != clock.readings[0][0]).any():
            _refuse_unread(table, clock)
            return clock._replace(readings=list(map(dates.without_clock_changes, clock.readings)))
    return next((Clock([k], []) for k in written if k not in kinds), None)


def is_calendar(name: str) -> bool:
    return plain(name) in _CALENDAR


def only_counts(table: Columns, index: int) -> bool:
    """Whether a column of numbers only tells where each sample stands."""
    values = table.numbers(index)
    steps = np.diff(values[~np.isnan(values)])
    if not table.heading or not table.heading[index]:
        even = len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0], 1e-3, 0.0)
        return index == 0 and bool(even)
    name = plain(table.heading[index])
    ordered = bool((steps > 0).all() or (len(name) > 1 and (steps >= 0).all()))
    named = any(pattern.fullmatch(name) for pattern in (_TIME, _ELAPSED, _COUNTER))
    return is_calendar(name) or (named and ordered)


def _shows_times(table: Columns, index: int) -> bool:
    cells = table.cells[index][: tables.SAMPLE_LINES]
    return sum(bool(_LIKE_A_TIME.search(cell.strip()[:80])) for cell in cells) > len(cells) / 2


def _numbered(table: Columns, index: int, chosen: bool) -> Clock | None:
    """A column such as `time` may also be a measurement, so its values must look like a clock's."""
    name = plain(table.names[index])
    timed = _TIME.fullmatch(name) or re.fullmatch(r"t( ?[(\[].*)?", table.names[index])
    if len(table.numeric) < 2 or not (timed or _ELAPSED.fullmatch(name)):
        return None
    values = table.numbers(index)
    known = values[np.isfinite(values)]
    if len(known) < 2:
        return None
    if not timeline.is_ordered(known) and (chosen or not timed):
        return None
    if not (_TIME.fullmatch(name) and timeline.is_ordered(known)) and not timeline.is_regular(
        known
    ):
        return None
    others = (plain(table.names[k]) for k in table.numeric if k != index)
    if not timed and len(np.unique(known)) < len(known) and any(map(_ELAPSED.fullmatch, others)):
        return None  # such as the day of many hours
    times = dates.from_numbers(known, dated=bool(re.search("dat|stamp", name)))
    times = packed.unpacked(times) if times.dtype.kind == "f" else times
    placed = np.full(len(values), np.nan).astype(times.dtype)
    placed[np.isfinite(values)] = times
    return Clock([index], [placed])


def _from_calendar(table: Columns, names: dict[str, int]) -> list[Clock]:
    """Dates spread over columns, as `year,month,day` or `year,quarter`."""
    for parts, form in _SPREAD.items():
        if all(part in names for part in parts):
            columns = [names[part] for part in parts]
            rows = zip(*map(table.written, columns), strict=True)
            cells = [form.format(*(cell.strip("QqWw ") for cell in row)) for row in rows]
            return [Clock(columns, found)] if (found := dates.readings(cells)) else []
    return []


def _from_hours(table: Columns, names: dict[str, int]) -> list[Clock]:
    parts = {names[name]: size for name, size in _OF_DAY.items() if name in names}
    with suppress(InputError):  # such a column of text holds something else
        if parts:
            hours: Array = np.sum([table.numbers(k) * size for k, size in parts.items()], axis=0)
            return [Clock(list(parts), [hours * dates.HOUR])]
    return []


def _joined(days: Clock, hours: list[Clock]) -> Clock:
    """Add the time of day, if it is needed to tell rows apart."""
    first = days.readings[0]
    if not hours or len(np.unique(first)) == len(first):
        return days
    if (first > first.astype("datetime64[D]")).any():  # it has its own
        return days
    joined = [times + hours[0].readings[0] for times in days.readings]
    return Clock(days.columns + hours[0].columns, joined)


def _past_midnight(hours: Clock) -> Clock:
    """Times of day with no date start again each night."""
    (times,) = hours.readings
    if np.isnat(times).any():
        return hours
    turned = np.unwrap(times.astype(np.int64), period=int(dates.DAY.astype(np.int64)))
    return (
        Clock(hours.columns, [turned.astype(times.dtype)]) if timeline.is_ordered(turned) else hours
    )


def _runs_like_a_clock(times: Times) -> bool:
    known = times[~np.isnan(times)]
    return timeline.is_ordered(known) or timeline.is_regular(known)


def _refuse_unread(table: Columns, clock: Clock) -> None:
    if (unread := np.isnan(clock.readings[0])).any():
        row = int(unread.argmax())
        cell = " ".join(table.written(k)[row] for k in clock.columns)
        raise InputError(
            f"line {table.lines[row]}: {cell!r:.40} is not a time like those of the other rows. "
            "Correct it or remove the row."
        )
