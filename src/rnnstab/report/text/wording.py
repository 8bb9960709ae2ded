"""Quantities as a report words them."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from rnnstab.checking.result import Report
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.networks.closed_loop import ClosedLoop
from rnnstab.phrases import counted
from rnnstab.running.long_runs import Model

Row: TypeAlias = tuple[str, str]  # a label, which may be empty, and its sentences

USUAL_RATE = 44_100.0  # for an audio model that records none
_LISTED = 4
# Each with its length, and the least time that it is used for, in seconds.
_TIME_UNITS = (("h", 3600, 3598), ("min", 60, 120), ("s", 1, 0.999), ("ms", 1e-3, 0))


def values(vector: Array, digits: int = 4) -> str:
    """One number, a few in brackets, or the range of many."""
    if len(vector) > _LISTED:
        low, high = vector.min() + 0.0, vector.max() + 0.0
        span = f"{low:.{digits}g}" if low == high else f"from {low:.{digits}g} to {high:.{digits}g}"
        return f"({len(vector)} values{', all' if low == high else ''} {span})"
    listed = ", ".join(f"{value + 0.0:.{digits}g}" for value in vector)
    return listed if len(vector) == 1 else f"({listed})"


def duration(steps: int, sample_rate: float | None) -> str:
    """Steps, and the time that they take if the sample rate is known."""
    if sample_rate is None or not steps:
        return counted(steps, "step")
    seconds = steps / sample_rate
    unit, length = next((unit, length) for unit, length, least in _TIME_UNITS if seconds >= least)
    count = seconds / length
    return f"{counted(steps, 'step')} ({count:{',.0f' if count >= 999 else '.3g'}} {unit})"


def level(db: float) -> str:
    """A level in brackets, with a space before it. Without a reference there is none."""
    return f" ({round(db):+} dB)" if math.isfinite(db) else ""


def pitch(report: Report, cycles: float) -> str:
    """A frequency in cycles a step, and in hertz where a sample rate is known or usual."""
    rate = report.sample_rate or (USUAL_RATE if report.is_audio else None)
    if rate is None:
        return f"{cycles:.3g} cycles a step"
    hertz = cycles * rate
    shown = f"{hertz / 1000:.3g} kHz" if hertz >= 999.5 else f"{hertz:.3g} Hz"
    return shown if report.sample_rate else f"{shown} (if run at {rate / 1000:g} kHz)"


def held_at(report: Report, inputs: Array) -> str:
    """As `under`, but telling a sound's silence from its knobs."""
    knobs = report.knobs
    if not report.is_audio or len(inputs) > 1 or inputs[:, ~knobs].any():
        return under(inputs)
    setting = (
        f" with the knob{'s' * int(knobs.sum() > 1)} at {values(inputs[0, knobs], 2)}"
        if knobs.any()
        else ""
    )
    return f" in silence{setting}"


def under(inputs: Array) -> str:
    """A periodic input, (period, input_size), as a phrase with a space before it."""
    if not inputs.shape[1]:
        return ""
    if not inputs.any():
        return " under zero input"
    if len(inputs) == 1:
        # A claim about a rounded input is another claim, and may be false.
        if all(float(f"{value:.9g}") == value for value in inputs[0]):
            return f" under the constant input {values(inputs[0], 9)}"
        return f" under a constant input near {values(inputs[0])}"
    return f" under an input of period {len(inputs)} and peak {np.abs(inputs).max():.3g}"


def architecture(net: Model) -> str:
    """Such as `1 input, then GRU (8 units), then LSTM (4 units, 8 states)`."""
    if not isinstance(net, Network):
        sizes = counted(net.input_size, "input"), counted(net.state_size, "state")
        return f"A stream with {', '.join(sizes)} and {counted(net.output_size, 'output')}"
    if isinstance(net, ClosedLoop):
        window = f", rerun on its last {net.lookback:,} inputs" if net.lookback else ""
        control = " and a controller" if net.controller else ""
        return f"A loop around a model{control}. The model{window}: {architecture(net.plant)}"
    layers = ", then ".join(f"{type(layer).__name__} ({_size(layer)})" for layer in net.layers)
    outputs = f", then {counted(net.output_size, 'output')}" if net.has_readout else ""
    return f"{counted(net.input_size, 'input')}, then {layers}{outputs}"


def _size(layer: Network) -> str:
    states = counted(layer.state_size, "state")
    if "c" in (parts := layer.state_parts):  # a unit with a cell has several states
        return f"{counted(parts['c'].stop - parts['c'].start, 'unit')}, {states}"
    return counted(layer.state_size, "unit") if layer.state_size == layer.hidden_size else states


def state_spans(net: Model) -> Iterator[tuple[int, str, range]]:
    """Each layer's number with each of its parts, and where that lies in the whole state."""
    for number, (layer, span) in enumerate(zip(net.layers, net.spans, strict=True)):
        for name, part in layer.state_parts.items():
            yield number, name, range(span.start, span.stop)[part]


def unit_name(net: Model, entry: int) -> str:
    """Such as `c[3]`, or `c_l1[3]` in a stack. Layers and units count from 0, as in torch."""
    number, letter, span = next(part for part in state_spans(net) if entry in part[2])
    return f"{letter}{f'_l{number}' if len(net.layers) > 1 else ''}[{entry - span.start}]"


def measured_under(report: Report) -> str:
    """What drove the measurements of memory and exponent, with a space before it."""
    if report.driven.samples is not None:
        return " under your data"
    return "" if report.driven.span.is_point else " under noise"
