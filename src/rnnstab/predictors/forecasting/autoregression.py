"""Linear recurrences on lags that are chosen from the data, and seasonal naive as the simplest."""

import numpy as np

from rnnstab.compiling import compiled
from rnnstab.intervals import Array
from rnnstab.predictors.codegen import plain_loops
from rnnstab.predictors.forecasting.history import Places

_MOST_LAGS, _SAMPLES_A_LAG = 40, 6
_FITTED = 4000  # samples
_NAIVE_CREDIT = 0.85  # of its errors that count: every rival was chosen with these samples in view
_WILD = 1e30  # where a recurrence that diverges is stopped, short of overflow


class Recurrence:
    """`x[k] = Σ weights[j] x[k - lags[j]] + offsets[origin]`, on a series with no gaps.

    Its errors on that series count `optimism` times, since it was fitted to them.
    """

    def __init__(self, name: str, series: Array, lags: Places, weights: Array) -> None:
        self.name, self.series, self.lags, self.weights = name, series, lags, weights
        self.offsets, self.optimism = np.zeros(len(series) + 1), 1.0

    def ahead(self, origins: Places, steps: int, inputs: Array) -> Array:
        """(origins, steps). It takes no notice of inputs."""
        depth = int(self.lags.max(initial=0))
        runs = np.empty((len(origins), depth + steps))
        runs[:, :depth] = self.series[np.maximum(origins[:, None] + np.arange(-depth, 0), 0)]
        _recur(runs, depth, self.lags, self.weights, self.offsets[origins])
        return runs[:, depth:]


def seasonal_naive(series: Array, period: int) -> Recurrence:
    name = "seasonal naive" if period > 1 else "last value"
    model = Recurrence(name, series, np.array([period]), np.ones(1))
    model.optimism = _NAIVE_CREDIT if period > 1 else 1.0
    return model


def autoregression(series: Array, periods: list[int], difference: int = 0) -> Recurrence:
    """Of the series, or of its change over `difference` samples. AICc picks the lags.

    The constant at an origin comes from earlier samples only, as hindsight would flatter it.
    """
    values = series[difference:] - series[:-difference] if difference else series
    seasonal = [lag for p in periods if 3 * p < len(values) for lag in (p, p + 1)]
    lags = np.array(list(dict.fromkeys([1, *seasonal, *range(2, _MOST_LAGS)])))
    lags = lags[: min(_MOST_LAGS, len(values) // _SAMPLES_A_LAG)]
    lags, weights, count = _least_squares(values - values.mean(), lags)

    sums, ends = np.r_[0.0, np.cumsum(values)], np.arange(len(values) + 1)
    starts = ends // 3 if difference else 0 * ends  # a pace is less lasting than a level
    means = (sums[ends] - sums[starts]) / np.maximum(ends - starts, 1)
    polynomial = np.zeros(lags.max(initial=0) + 1)
    polynomial[0], polynomial[lags] = 1.0, -weights
    whole = np.r_[polynomial, np.zeros(difference)]
    whole[difference:] -= polynomial * bool(difference)
    used = np.flatnonzero(whole)[1:]
    name = "autoregression" + " of changes" * bool(difference)
    model = Recurrence(name, series, used, -whole[used])
    model.offsets[difference:] = polynomial.sum() * means
    model.optimism = np.sqrt((count + len(lags)) / (count - len(lags)))
    return model


def _least_squares(values: Array, lags: Places) -> tuple[Places, Array, int]:
    """The best number of the first `lags`, their weights, and how many samples were fitted."""
    targets = np.arange(lags.max(initial=0), len(values))[-_FITTED:]
    table, count = values[targets[:, None] - np.r_[lags, 0]], len(targets)
    gram = table.T @ table
    # The last row of the Cholesky factor holds what each further lag explains.
    factor = np.linalg.cholesky(gram + (1e-12 * gram.trace() + 1e-20) * np.eye(len(gram)))
    left, orders = np.cumsum(factor[-1, ::-1] ** 2)[::-1], np.arange(len(gram))
    costs = count * np.log(left) + 2 * (orders + 1) * count / np.maximum(count - orders - 2, 1e-9)
    order = int(costs.argmin())
    return lags[:order], np.linalg.solve(factor[:order, :order].T, factor[-1, :order]), count


def _recur_loop(runs: Array, depth: int, lags: Places, weights: Array, offsets: Array) -> None:
    plain_loops()
    for i in range(runs.shape[0]):
        for k in range(depth, runs.shape[1]):
            value = offsets[i]
            for j in range(lags.shape[0]):
                value += weights[j] * runs[i, k - lags[j]]
            runs[i, k] = min(_WILD, max(-_WILD, value))


_recur = compiled(_recur_loop, _nrt=False, no_cfunc_wrapper=True)
