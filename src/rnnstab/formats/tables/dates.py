"""Dates and times of day in text, as NumPy times. pandas parses whatever is not plain ISO 8601."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array

Times: TypeAlias = NDArray[Any]  # datetime64 or timedelta64 in microseconds, or plain numbers

INSTANT, DURATION = "datetime64[us]", "timedelta64[us]"
HOUR, DAY = np.timedelta64(3600 * 10**6, "us"), np.timedelta64(86400 * 10**6, "us")

_PLAIN_ISO = re.compile(r"\d{4}-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?)?")
_PARTS = (
    r"(?i)^(?P<date>.*?)(?:(?:^|[ T,_]+)(?P<clock>\d+:\d\d(?::\d\d)?(?:[.,]\d+)?)"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?[a-z]{0,5} ?(?:(?P<hours>[+-]\d\d):?(?P<minutes>\d\d)?)?)?$"
)
# pandas guesses a format from one cell, and knows neither two-digit years nor "03:00 PM". So each
# of these is tried on the whole column, once its punctuation has become spaces.
_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y%m%d"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%G w%V %u", "%Y d%j"),
    *("%Y %m", "%m %Y", "%Y m%m", "%b %Y", "%Y %b", "%b %y"),
)
_SPELLINGS = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|[\W_年月日]+", " "),
    (r"([a-z]{3})[a-z]+", r"\1"),
    (r"^(q\d) (\d{4})$", r"\2 \1"),
    (r" ?q([1-4])$", lambda quarter: f" {3 * int(quarter[1]) - 2}"),
    (r"^(\d{4}) ?(w\d\d?)$", r"\1 \2 1"),
    (r"^(\d{4})m", r"\1 m"),
)
_PACKED = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# The range in which a number is such a date, the day it counts from, and microseconds in its unit.
_COUNTED = (
    (1e4, 8e4, "1899-12-30", 86400e6),  # a spreadsheet's days
    (1e8, 5e9, "1970-01-01", 1e6),
    (1e11, 5e12, "1970-01-01", 1e3),
)
# One zone for each rule by which many clocks change.
_ZONES = ("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "Australia/Sydney")


def readings(cells: Sequence[str]) -> list[Times]:
    """Each way to read the most cells as times, with NaT for the others. Empty if most are none.

    Times of day alone are durations. Times with offsets are in UTC, unless they only name days.
    """
    if _PLAIN_ISO.fullmatch(cells[0]) and len(set(map(len, cells))) == 1:
        with suppress(ValueError):  # NumPy spares the quarter second that importing pandas takes
            return [np.array(cells, INSTANT)]
    import pandas as pd

    text = pd.Series(cells, dtype=str).str.strip().str.slice(0, 80)
    text = text.str.replace(r"^(\d{8})T(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4", regex=True)
    parts = text.str.extract(_PARTS).fillna("")
    of_day = _times_of_day(parts)
    if (parts["date"] == "").all():
        found = [of_day]
    else:
        of_day[(parts["clock"] == "").to_numpy()] = 0
        if (of_day != of_day[0]).any() and (parts["hours"] != "").any():
            hours, minutes = (parts[k].replace("", "0").astype(float) for k in ("hours", "minutes"))
            of_day = of_day - (hours + np.copysign(minutes / 60, hours)).to_numpy() * HOUR
        codes, days = pd.factorize(parts["date"])
        found = [reading[codes] + of_day for reading in _days(days)]
    return [times for times in found if np.isnat(times).mean() < 0.5]


def _times_of_day(parts: Any) -> Times:
    import pandas as pd

    codes, clocks = pd.factorize(parts["clock"])
    clocks = clocks.str.replace(",", ".").str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
    times = pd.to_timedelta(clocks, errors="coerce").to_numpy(DURATION)[codes]
    half = parts["half"].str.lower().to_numpy()
    with np.errstate(invalid="ignore"):
        twelve_hour = times % (12 * HOUR) + (half == "p") * 12 * HOUR
    return np.asarray(np.where(half == "", times, twelve_hour))


def _days(written: Any) -> list[Times]:
    import pandas as pd

    text = written.str.lower()
    for pattern, replacement in _SPELLINGS:
        text = text.str.replace(pattern, replacement, regex=True).str.strip()
    parsed = {
        form: pd.to_datetime(text, format=form, errors="coerce").to_numpy(INSTANT, copy=True)
        for form in _FORMATS
    }
    # "Jan 21" may be a day of no stated year. Then its neighbours are mostly in the same month.
    if (text.str[:3][1:] == text.str[:3][:-1]).sum() > len(text) / 2:
        del parsed["%b %y"]
    fewest = min(np.isnat(days).sum() for days in parsed.values())
    if fewest >= len(text) / 2:
        return []
    return [
        _completed(_across_centuries(days) if "%y" in form else days, written)
        for form, days in parsed.items()
        if np.isnat(days).sum() == fewest
    ]


def _across_centuries(days: Times) -> Times:
    """Two-digit years are parsed as 1969 to 2068, but the year after 68 is 69."""
    known = ~np.isnat(days)
    months = days[known].astype("datetime64[M]")
    turned = np.unwrap(months.astype(np.int64), discont=90 * 12, period=1200)
    turned -= 1200 * (turned.max() >= (2069 - 1970) * 12)
    days[known] = turned.astype(months.dtype) + (days[known] - months)
    return days


def _completed(days: Times, written: Sequence[str]) -> Times:
    """Read the odd date that names its month, taking any missing year from the row before."""
    from dateutil.parser import parse

    for k in (np.flatnonzero(np.isnat(days[1:])) + 1).tolist():
        if not np.isnat(days[k - 1]) and re.search(r"\d \w{3}|[a-z]{3} \d", written[k]):
            with suppress(ValueError, OverflowError):
                days[k] = parse(written[k], default=days[k - 1].item(), ignoretz=True)
    return days


def from_numbers(values: Array, *, dated: bool) -> Times:
    """Numbers such as 20240131 as dates, and serial or Unix times too if `dated`, or as given."""
    low, high = values.min(), values.max()
    digits = len(f"{high:.0f}")
    if digits in _PACKED and 1.7 < low / 10 ** (digits - 1) < 2.2 and not (values % 1).any():
        import pandas as pd

        text = values.astype(np.int64).astype(str)
        packed = pd.to_datetime(text, format=_PACKED[digits], errors="coerce")
        if not packed.hasnans:
            return np.asarray(packed, INSTANT)
    for least, most, origin, unit in _COUNTED if dated else ():
        if least < low and high < most:
            return np.asarray(np.datetime64(origin) + np.rint(values * unit).astype(DURATION))
    return values


def without_clock_changes(times: Times) -> Times:
    """Local times that repeat just the hour in which clocks go back, on the first row's clock."""
    if times.dtype.kind != "M":
        return times
    steps = np.diff(times)
    forward = 1 if times[0] < times[-1] else -1
    back = steps * forward <= np.timedelta64(0)
    if not back.any() or np.abs(steps[back]).max() >= HOUR:
        return times
    import pandas as pd

    for zone in _ZONES:
        with suppress(ValueError):
            local = pd.DatetimeIndex(times[::forward]).tz_localize(zone, ambiguous="infer")
            if local.is_unique and local.is_monotonic_increasing:
                steady = local.tz_convert(None).to_numpy(INSTANT)[::forward]
                return np.asarray(steady + (times[0] - steady[0]))
    return times
