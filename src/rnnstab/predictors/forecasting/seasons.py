"""Find a series' seasons: periods whose harmonics stand above the spectrum around them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rnnstab.intervals import Array
from rnnstab.predictors.forecasting.history import Places

_YEAR = 365.25
# Periods of the calendar, in samples from a minute to a quarter. They need less evidence.
_CALENDAR = (4, 5, 7, 12, 24, 48, _YEAR / 7, 96, 144, 168, 288, 336, _YEAR, 672, 1440, 24 * _YEAR)
_MOST_SEASONS, _MOST_HARMONICS, _MOST_PEAKS = 3, 32, 12
_LONGEST_WHOLE = 400  # every whole period up to this is tried, and longer ones where a peak is
_SHORT = 24  # a season this short keeps all its harmonics
_SCORED = 24  # harmonics that speak for a period
_LEAKAGE = 40  # cycles from a line, past which the taper has put an end to its skirts
_PADDING = 16  # points of the spectrum to a cycle in the whole series
# A harmonic scores log(1 + height) less this. In noise, heights average 1 and that logarithm 0.6.
_TOLL = 1.2
_ENOUGH, _CALENDAR_BONUS, _WHOLE_BONUS = 2.2, 1.1, 0.2
_HOLLOW = 1.5  # lost by a period whose own line is missing: it may only join unrelated ones
_CALENDAR_SHARE, _WHOLE_SHARE = 0.92, 0.99  # of the best power, at which a round period stands
_ECHOING, _FEW_CYCLES = (4, 7, 12), 4.5  # the periods that `_echo` tries, and up to what length
_ECHO = 2.7  # standard deviations, by which a correlation has to show
_CLEAR = 3.5  # the height of a harmonic that a long season keeps


class Season(NamedTuple):
    period: float
    frequencies: Array  # of the harmonics worth following, in cycles a sample


class _Spectrum:
    """The power of a series' differences, as a height above the power at nearby frequencies."""

    def __init__(self, series: Array) -> None:
        changes = np.diff(series)
        self.count = count = len(changes)
        # A trend that bends would leak into the longest periods.
        steps = np.linspace(-1, 1, count)
        changes -= np.polyval(np.polyfit(steps, changes, 1), steps)
        self.changes = changes
        # A short taper keeps a strong line from hiding a weak one.
        edge = np.minimum(np.arange(count), np.arange(count)[::-1]) + 1.0
        taper = np.sin(np.pi / 2 * np.minimum(edge / (0.05 * count), 1.0)) ** 2
        self.size = 2 ** int(np.ceil(np.log2(_PADDING * count)))
        power = np.abs(np.fft.rfft(changes * taper, self.size)) ** 2
        cycles = np.arange(len(power)) * count / self.size
        knots = np.geomspace(2, max(count / 2, 2), 24)
        floors = []
        for knot in knots:
            half = max(10.0, 0.3 * knot)
            first = max(1.0, min(knot - half, count / 2 - 2 * half))
            start, stop = np.searchsorted(cycles, [first, first + 2 * half])
            floors.append(np.quantile(power[start : stop : _PADDING // 4], 0.4) / -np.log(0.6))
        floor = np.interp(cycles, knots, np.maximum(floors, 1e-10 * power.max() + 1e-20))
        # What leaks from a strong line would pass for the harmonics of some long period.
        reach = int(_LEAKAGE * self.size / count)
        for place in _highest(power, _MOST_HARMONICS):
            near = slice(max(place - reach, 0), place + reach)
            away = np.abs(cycles[near] - cycles[place])
            leak = power[place] / (np.pi * np.maximum(away, 1)) ** 2
            floor[near] = np.maximum(floor[near], leak * (away > 1) * (power[near] < power[place]))
        self.heights: Array = power / floor

    def at(self, frequencies: Array) -> Array:
        places = np.rint(np.minimum(frequencies, 0.5) * self.size).astype(int)
        return np.where(frequencies <= 0.5 + 1e-9, self.heights[places], 0.0)

    def harmonics(self, periods: Array) -> Array:
        return self.at(np.arange(1, _SCORED + 1) / periods[:, None])

    def peaks(self) -> Array:
        """The periods of the highest peaks."""
        return np.asarray(self.size / _highest(self.heights, _MOST_PEAKS))

    def remove(self, frequencies: Array) -> None:
        """Have these lines count neither for another period nor against it."""
        half = self.size / self.count
        for centre in frequencies * self.size:
            line = self.heights[max(0, int(centre - half)) : int(centre + half) + 1]
            np.minimum(line, np.expm1(_TOLL), out=line)


def _highest(values: Array, count: int) -> Places:
    """The places of the highest local maxima, but for the first place."""
    inner = values[1:]
    places = 1 + np.flatnonzero((inner > values[:-1]) & (inner >= np.r_[inner[1:], 0]))
    return np.asarray(places[np.argsort(-values[places])[:count]])


def find_seasons(series: Array, periods: Sequence[float] | None = None) -> list[Season]:
    """The seasons of a series with no gaps, strongest first. Given `periods`, their harmonics."""
    spectrum, seasons = _Spectrum(series), []
    room, taken = _MOST_HARMONICS, np.zeros(0)
    for number in range(_MOST_SEASONS if periods is None else len(periods)):
        period = _best_period(spectrum) if periods is None else periods[number]
        if not number and periods is None:
            period = _echo(spectrum.changes, period)
        if period is None:
            break
        frequencies = np.arange(1, min(int(period / 2), 10 * _MOST_HARMONICS) + 1) / period
        is_new = (np.abs(frequencies[:, None] - taken) * spectrum.count > 0.5).all(axis=1)
        frequencies = frequencies[is_new]
        heights = spectrum.at(frequencies)
        heights[:1] = np.inf
        order = np.argsort(-heights)[: max(room * 3 // 4, 2)]
        if period > _SHORT or period % 1:
            order = order[heights[order] > _CLEAR]
        seasons.append(Season(float(period), frequencies[np.sort(order)]))
        spectrum.remove(frequencies)
        room, taken = room - len(order), np.concatenate([taken, seasons[-1].frequencies])
    return seasons


def _echo(changes: Array, found: float | None) -> float | None:
    """The short period after which changes repeat, in a series of only a few cycles.

    There a season's harmonics fill the spectrum, so that few or none of them stand out.
    """

    def likeness(lag: int) -> float:
        """Fisher's transform of the correlation."""
        later, earlier = changes[lag:], changes[:-lag]
        size = np.linalg.norm(later) * np.linalg.norm(earlier)
        return float(np.arctanh(np.clip(later @ earlier / size, 0, 0.999))) if size else 0.0

    best, most = found, _ECHO
    for period in _ECHOING:
        is_open = found is None or not period % found
        if 2 * period - 1 <= len(changes) <= _FEW_CYCLES * period and is_open:
            # A multiple of a calendar's period has to repeat better than that does.
            gain = likeness(period) - (
                likeness(round(found)) if found and found in _ECHOING else 0.0
            )
            evidence = gain * np.sqrt(max(len(changes) - period - 3, 0))
            if evidence > most:
                best, most = period, evidence
    return best


def _best_period(spectrum: _Spectrum) -> float | None:
    calendar = np.array([period for period in _CALENDAR if 2 * period <= spectrum.count + 1])
    peaks = spectrum.peaks()
    peaks = peaks[3 * peaks <= spectrum.count]
    whole = np.r_[np.arange(2, min(spectrum.count // 3, _LONGEST_WHOLE) + 1), np.rint(peaks)]
    periods = np.concatenate([calendar, whole, peaks])
    if not len(periods):
        return None
    bonus = np.repeat([_CALENDAR_BONUS, _WHOLE_BONUS, 0], [len(calendar), len(whole), len(peaks)])
    # Logarithms, so that twice the period gains nothing from a strong line, and pays for the rest.
    heights = spectrum.harmonics(periods)
    sums = np.cumsum(np.log1p(heights) - _TOLL, axis=1) - _HOLLOW * (heights[:, :1] < _CLEAR)
    best = int(np.argmax(sums.max(axis=1) + bonus))
    if sums[best].max() + bonus[best] < _ENOUGH:
        return None
    period, used = periods[best], int(sums[best].argmax()) + 1
    nearby = 1 / (1 / period + np.linspace(-0.5, 0.5, 101) / spectrum.count)
    powers = spectrum.harmonics(nearby)[:, :used].sum(axis=1)
    for rounded, share in ((calendar, _CALENDAR_SHARE), (np.rint([period]), _WHOLE_SHARE)):
        rounded = rounded[np.abs(1 / rounded - 1 / period) <= 0.5 / spectrum.count]
        own = spectrum.harmonics(rounded)[:, :used].sum(axis=1)
        if len(own) and own.max() > share * powers.max() - _CLEAR:
            return float(rounded[own.argmax()])
    return max(float(nearby[powers == powers.max()].mean()), 2.0)
