"""A cured network beside its original: their outputs, and the error by level and knob setting."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rnnstab.mending.fidelity import in_db
from rnnstab.report.plots.style import BLUE, GREY, ORANGE, RED, drawing
from rnnstab.storage import PathLike

if TYPE_CHECKING:
    from rnnstab.mending.repairing.result import Repaired
    from rnnstab.mending.stabilize import Mended


def plot_change(result: Repaired | Mended, path: PathLike | None = None) -> Figure:
    """Draw what `repair` or `stabilize` did to the outputs, and save it if there is a `path`."""
    fidelity = result.fidelity
    before, after = fidelity.excerpt
    panels = {"Input peak (dB of full scale)": fidelity.named_levels}
    panels["Knob setting"] = fidelity.named_knobs
    panels = {label: parts for label, parts in panels.items() if parts and result.changed}
    with drawing(path, (8.0, 5.6 if panels else 3.2)) as figure:
        grid = figure.add_gridspec(1 + bool(panels), max(len(panels), 1))
        axes = figure.add_subplot(grid[0, :])
        axes.plot(before, color=GREY, linewidth=2.6, label="before")
        axes.plot(after, color=BLUE, linewidth=1.0, label="after")
        axes.plot(after - before, color=ORANGE, linewidth=1.0, label="difference")
        axes.set(xlabel="Steps, where the outputs differ most", ylabel="Output")
        axes.set_title(f"The error is {in_db(fidelity.error_db)}, on {fidelity.measured_on}")
        for column, (label, parts) in enumerate(panels.items()):
            _errors(figure.add_subplot(grid[1, column]), label, parts, fidelity.error_db)
    return figure


def _errors(axes: Axes, label: str, parts: dict[str, float], overall: float) -> None:
    names, levels = [name.removesuffix(" dB") for name in parts], np.array(list(parts.values()))
    axes.scatter(names, levels, c=[RED if db == levels.max() else BLUE for db in levels], zorder=3)
    if np.isfinite(overall):
        axes.axhline(overall, color=GREY, linestyle=":", label="overall error")
    axes.set(xlabel=label, ylabel="Error (dB)")
    axes.margins(0.15)
    axes.tick_params("x", labelrotation=30 * (sum(map(len, names)) > 44))
