"""Give each row its step, from its time: in order, with room left for the rows that are missing."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rnnstab.errors import InputError
from rnnstab.formats.tables.dates import DAY, Times
from rnnstab.intervals import Array

Steps: TypeAlias = NDArray[np.int64]

# Times are regular if this share of their spacings is this near to a whole number of steps.
# Events at random times reach a share of about a half.
_REGULAR_SHARE, _JITTER = 0.8, 0.35
# A series with more steps than both of these allow is nearly all gaps: a date is mistyped.
_MOST_STEPS_A_ROW, _FEW_STEPS = 20, 10_000
_FEWEST_TO_TELL = 6  # times; fewer may be regular by chance
# Days after which an hour, or a day of the week, that never has a row is taken to be closed.
_DAYS_TO_SHOW_HOURS, _DAYS_TO_SHOW_WEEK = 5, 14


class Timeline(NamedTuple):
    """`steps` has an entry for each row, and `times` one for each step, if they are known."""

    steps: Steps
    times: Times | None
    regular: bool


def of(readings: Sequence[Times], lines: Sequence[int]) -> Timeline:
    """Of several readings, such as day first and month first, the one that makes a series."""
    if len(readings) == 1:
        return _timeline(readings[0], lines)
    compact = [times for times in readings if _is_compact(times, lines)]
    likely = compact or [times for times in readings if is_ordered(times)] or readings
    first, *others = (_timeline(times, lines) for times in likely)
    differing = [times for times in likely if (times != likely[0]).any()]
    if all(np.array_equal(first.steps, other.steps) for other in others):
        return first._replace(times=None) if differing else first
    row = int((differing[0] != likely[0]).argmax())
    one, other = (times[row].astype("datetime64[D]") for times in (likely[0], differing[0]))
    raise InputError(
        f"line {lines[row]}: the date could be {one} or {other}, and the other rows do not show "
        "which. Write dates as year-month-day."
    )


def is_ordered(times: Times) -> bool:
    return bool((times[1:] >= times[:-1]).all() or (times[1:] <= times[:-1]).all())


def is_regular(times: Times) -> bool:
    return _strides(np.unique(times)) is not None


def _is_compact(times: Times, lines: Sequence[int]) -> bool:
    """Whether times are regular, and have a row for most steps."""
    try:
        line = _timeline(times, lines)
    except InputError:
        return False
    present = len(np.unique(times))
    return line.regular and present >= max(_FEWEST_TO_TELL, line.steps.max() / 2)


def _timeline(times: Times, lines: Sequence[int]) -> Timeline:
    spacings = np.diff(times)
    if times[0] < times[-1] and (spacings == spacings[0]).all():  # as most are, so spare the sort
        return Timeline(np.arange(len(times)), times, True)
    distinct, ranks = np.unique(times, return_inverse=True)
    strides = _strides(distinct)
    if strides is None or (strides == 1).all():
        return Timeline(ranks, distinct, strides is not None or len(distinct) < 3)
    if strides.sum() > max(_MOST_STEPS_A_ROW * len(distinct), _FEW_STEPS):
        before, after = (lines[int((ranks == strides.argmax() + k).argmax())] for k in (0, 1))
        raise InputError(
            f"the times of lines {before} and {after} are {strides.max():,.0f} steps apart, so the "
            "series would be nearly all gaps. Correct the time, or keep one stretch in a file."
        )
    places = np.concatenate([[0], np.cumsum(strides, dtype=np.int64)])
    grid = _filled(distinct, places)
    kept = _open_steps(grid, places) if grid.dtype.kind == "M" else np.ones(len(grid), bool)
    return Timeline((np.cumsum(kept) - 1)[places][ranks], grid[kept], True)


def _strides(times: Times) -> Array | None:
    """How many steps lie between rising times, or None if they show no regular step.

    The tolerance for jitter also covers the lengths of months, and days of 23 and 25 hours.
    """
    spacings = np.diff(times).astype(np.float64)
    if len(spacings) < 2:
        return None
    step = np.quantile(spacings, 0.25, method="lower")  # most may span gaps
    for _ in range(3):
        single = np.abs(spacings / step - 1) < 0.5
        step = spacings[single].mean()
    strides = np.maximum(np.rint(spacings / step), 1)
    errors = spacings / step - strides
    if single.sum() < 2 or (np.abs(errors) < _JITTER).mean() < _REGULAR_SHARE:
        return None
    # A late stamp looks like a gap, but the stamps around it make up for it.
    around = np.convolve(errors, np.ones(5))[2:-2]
    return np.asarray(strides - ((strides > 1) & (errors < -0.25) & (around < -0.5)))


def _filled(times: Times, places: Steps) -> Times:
    """The time of every step, given those at `places`."""

    def between(known: Times) -> Times:
        offsets = (known - known[0]).astype(np.float64)
        spread = np.interp(np.arange(places[-1] + 1), places, offsets)
        if known.dtype.kind != "f":
            spread = np.rint(spread).astype((known - known[0]).dtype)
        grid: Times = known[0] + spread
        grid[places] = known
        return grid

    for ahead in (0, 1) if times.dtype.kind == "M" else ():  # from a month's start, or its end
        months = times.astype("datetime64[M]") + ahead
        if (times - months == times[0] - months[0]).all():
            return np.asarray(between(months) + (times[0] - months[0]))
    return between(times)


def _open_steps(grid: Times, places: Steps) -> NDArray[np.bool_]:
    """False for the weekends and nights of a series that never has a row in them."""
    days = grid.astype("datetime64[D]").astype(np.int64)
    steps_a_day = DAY / np.median(np.diff(grid))
    kept = np.ones(len(grid), bool)
    if steps_a_day > 0.9:
        weekdays = (days + 3) % 7  # from Monday
        seen = np.unique(weekdays[places])
        if days[-1] - days[0] >= _DAYS_TO_SHOW_WEEK or seen.tolist() == [0, 1, 2, 3, 4]:
            kept &= np.isin(weekdays, seen)
    if steps_a_day > 1.5 and len(np.unique(days[places])) >= _DAYS_TO_SHOW_HOURS:
        slots = np.arange(len(grid)) % round(steps_a_day)
        kept &= np.isin(slots, slots[places])
    return kept
