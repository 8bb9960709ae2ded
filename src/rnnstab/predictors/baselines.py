"""The predictors that a network has to beat."""

from typing import Any

import numpy as np

from rnnstab.intervals import Array
from rnnstab.predictors import loop
from rnnstab.predictors.layout import padded, zeros
from rnnstab.predictors.series import as_series, labelled

RLS_TAPS = 10
_CHUNK = 2**20


def persistence(series: Any) -> Any:
    """Predict each sample by the last one present before it. Until there is one, predict 0."""
    samples = np.concatenate([[0.0], as_series(series)])[:-1]
    latest = np.maximum.accumulate(np.where(np.isnan(samples), 0, np.arange(len(samples))))
    return labelled(samples[latest], series)


def linear_rls(series: Any) -> Any:
    """One-step predictions of a linear RLS filter with 10 taps and a forgetting factor of 0.999.

    The series' largest magnitude sets the first covariance, and limits what fills a gap.
    """
    samples = as_series(series)
    scale = np.fmax.reduce(np.abs(samples), initial=0.0) or 1.0
    size = padded(RLS_TAPS)
    covariance, weights, line = zeros(size + 2, size), zeros(size), zeros(size)
    np.fill_diagonal(covariance[:RLS_TAPS], 1e6)
    predictions: Array = np.empty(len(samples))
    for first in range(0, len(samples), _CHUNK):
        part = slice(first, first + _CHUNK)
        scaled = samples[part] / scale
        loop.advance_linear(covariance, weights, line, RLS_TAPS, scaled, predictions[part])
    return labelled(predictions * scale, series)
