"""Check the series and inputs that users pass, and give results their pandas index."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.intervals import Array

LARGEST = 1e100
TAIL = 32  # labels that show an index's spacing
_JITTER = 0.2  # of a step, by which rounded or late times may miss an even spacing


def is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")


def as_table(value: Any, name: str) -> Array:
    """(samples, channels) with NaN in gaps. A float64 array is not copied."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().double()
    try:
        if is_pandas(value):
            kinds = {dtype.kind for dtype in (value.dtypes if value.ndim == 2 else [value.dtype])}
            value = value.to_numpy(np.float64, na_value=np.nan) if kinds <= set("biufO") else None
        array = np.asanyarray(value)
        if value is None or array.dtype.kind not in "biufO":
            raise TypeError
        array = np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{name} must be real numbers, with NaN for a missing sample. Convert or drop any "
            "text, dates and complex values."
        ) from None
    if array.ndim > 2:
        raise InputError(f"{name} must have one row a sample, not shape {array.shape}.")
    table = array if array.ndim == 2 else array.reshape(-1, 1)
    high, low = np.fmax.reduce(table, None, initial=0.0), np.fmin.reduce(table, None, initial=0.0)
    if max(high, -low) > LARGEST:
        row, column = np.argwhere(np.abs(table) > LARGEST)[0]
        raise InputError(
            f"{name} holds {table[row, column]:g} at position {row}, past the limit of "
            f"{LARGEST:g}. Correct it, or mark it missing with NaN."
        )
    return table


def as_series(series: Any) -> Array:
    table = as_table(series, "The series")
    if table.shape[1] != 1:
        raise InputError(
            f"The series must be one column, not shape {table.shape}. Pass the others as inputs=."
        )
    return table[:, 0]


def as_columns(series: Any, inputs: Any) -> list[Array]:
    """The series and then each outside input."""
    samples = as_series(series)
    dated = is_pandas(series) and hasattr(series.index, "freq")
    if dated and len(samples) > 1 and series.index[0] > series.index[-1]:
        raise InputError("The series is dated newest first. Put it in order with sort_index().")
    if inputs is None:
        return [samples]
    table = as_table(inputs, "inputs")
    if len(table) != len(samples):
        raise InputError(
            f"inputs needs a row for each of {len(samples)} samples, not {len(table)}."
        )
    if is_pandas(series) and is_pandas(inputs) and not series.index.equals(inputs.index):
        raise InputError("The series and inputs have different indexes. Align them first.")
    return [samples, *table.T]


def labelled(values: Array, like: Any) -> Any:
    """`values` with the index and name of `like`, if that is a pandas object."""
    if not is_pandas(like):
        return values
    import pandas as pd

    return pd.Series(values, like.index, name=like.name if like.ndim == 1 else like.columns[0])


def continued(values: Array, tail: Any) -> Any:
    """A forecast whose index goes on from `tail`'s, or counts steps ahead if that is uneven."""
    if tail is None:
        return values
    import pandas as pd

    ahead = index_after(tail.index, len(values))
    if ahead is None:
        ahead = pd.RangeIndex(1, len(values) + 1, name="steps ahead")
    return pd.Series(values, ahead, name=tail.name)


def index_after(index: Any, steps: int) -> Any:
    """The `steps` labels that follow a pandas index, or None unless it is evenly spaced."""
    import pandas as pd

    is_time = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex)
    frequency = getattr(index, "freq", None)
    if is_time and frequency is None:
        frequency = type(index)(index, freq="infer").freq
    if frequency is None and isinstance(index, pd.DatetimeIndex) and index.day.nunique() == 1:
        months = np.unique(np.diff(12 * index.year + index.month))  # on the 15th, say
        frequency = pd.DateOffset(months=int(months[0])) if len(months) == 1 and months[0] else None
    with suppress(OverflowError, pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta):
        if frequency is not None:
            ranges = {pd.PeriodIndex: pd.period_range, pd.TimedeltaIndex: pd.timedelta_range}
            dates = ranges.get(type(index), pd.date_range)
            return dates(index[-1], periods=steps + 1, freq=frequency, name=index.name)[1:]
        if len(index) > 1 and (is_time or pd.api.types.is_any_real_numeric_dtype(index)):
            gaps = index[1:] - index[:-1]
            gap = gaps[0] if gaps.nunique() == 1 else (index[-1] - index[0]) / len(gaps)
            if index[-1] > index[0] and np.allclose(gaps / gap, 1, _JITTER):
                return (index[-1] + pd.Index(np.arange(1, steps + 1)) * gap).rename(index.name)
    return None


def prediction_gain(series: Any, predictions: Any) -> float:
    """`10 log10(var(series) / var(error))` in dB, over the samples that both have.

    It is infinite if the error never varies, and NaN if the series never does.
    """
    samples, predicted = as_series(series), as_series(predictions)
    if len(samples) != len(predicted):
        raise InputError(f"There are {len(predicted)} predictions for {len(samples)} samples.")
    errors = samples - predicted
    present = ~np.isnan(errors)
    samples, errors = samples[present], errors[present]
    if not len(samples) or not (span := np.ptp(samples)):
        return math.nan
    with np.errstate(divide="ignore", over="ignore"):
        return float(10 * np.log10(np.var(samples / span) / np.var(errors / span)))
