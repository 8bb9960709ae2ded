"""The one look of every figure, and how a plot becomes a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from rnnstab.atomic import atomic_write
from rnnstab.errors import InputError
from rnnstab.report.plots import MARK, SUFFIXES
from rnnstab.storage import PathLike

BLUE, ORANGE, GREY, PALE = "#1f6fb2", "#d9640d", "#7a828c", "#c4c9cf"
GREEN, PURPLE, RED = "#2a8a57", "#8250a8", "#b3261e"
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "svg.hashsalt": "rnnstab",  # the same figure gives the same bytes
}
_LEGEND_COLUMN_INCHES = 1.2


@contextmanager
def styled() -> Iterator[None]:
    """Our look, whatever the user's Matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), np.errstate(all="ignore"):
        yield


@contextmanager
def drawing(path: PathLike | None, size: tuple[float, float]) -> Iterator[Figure]:
    """A figure with one legend for all its axes, saved at the end if there is a path."""
    suffix = "" if path is None else Path(path).suffix.lower()
    if path is not None and suffix not in SUFFIXES:
        raise InputError(f"Cannot write {path}: save a plot as .png, .svg or .pdf.")
    with styled():
        figure = Figure(figsize=size, dpi=130, layout="constrained")
        yield figure
        pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
        if entries := {label: handle for pair in pairs for handle, label in pair}:
            columns = min(len(entries), int(size[0] / _LEGEND_COLUMN_INCHES))
            figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
        if path is not None:
            with atomic_write(path) as stream:
                figure.savefig(stream, format=suffix[1:], metadata={"Creator": MARK})
