"""How far a cured network's outputs are from the original's, on inputs that were not fitted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnnstab.box import Box
from rnnstab.dynamics.measure.levels import decibels
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending.behaviour import Reference, finite_ends, respond
from rnnstab.mending.material import Material
from rnnstab.networks import Network

BAND_DB, QUIETEST_DB = 12, -48  # input levels go in bands; what lies below the last is silence
STRETCH, FEWEST_STRETCHES = 512, 8  # steps that have one level, or fewer to get so many
SHOWN_STEPS = 600


class Excerpt(NamedTuple):
    """The first output of both networks, over the stretch in which they differ most."""

    before: Array
    after: Array


@dataclass(frozen=True, eq=False)
class Fidelity:
    """The mean square of the change in the outputs, in dB beside the original's variance.

    `by_knobs` has it for each setting of the knobs, and `by_level` for the stretches whose input
    peaks within 12 dB below so many dB of full scale. Each is beside the variance of its own part.
    """

    error_db: float
    by_knobs: dict[tuple[float, ...], float]
    by_level: dict[int, float]
    measured_on: str
    excerpt: Excerpt

    @property
    def worst_db(self) -> float:
        return max([self.error_db, *self.by_knobs.values(), *self.by_level.values()])

    @property
    def named_knobs(self) -> dict[str, float]:
        return {", ".join(f"{v:g}" for v in at): db for at, db in self.by_knobs.items()}

    @property
    def named_levels(self) -> dict[str, float]:
        return {f"{top - BAND_DB} to {top} dB": db for top, db in self.by_level.items()}

    def sentences(self) -> Iterator[str]:
        yield f"The outputs' error is {in_db(self.error_db)}, measured on {self.measured_on}."
        for title, parts in (("knob setting", self.named_knobs), ("input peak", self.named_levels)):
            if len(parts) > 1:
                worst = max(parts, key=parts.__getitem__)
                listed = "; ".join(f"{db:.0f} at {at}" for at, db in parts.items() if at != worst)
                yield f"By {title}, the worst is {in_db(parts[worst])} at {worst} ({listed})."


def unchanged(material: Material) -> Fidelity:
    return Fidelity(-np.inf, {}, {}, material.source, Excerpt(np.zeros(0), np.zeros(0)))


def in_db(level: float) -> str:
    if np.isfinite(level):
        return f"{level:.1f} dB"
    return "zero" if level < 0 else "beyond measure, as the original's are constant or overflow"


class Judge:
    """Compares networks with `net`, each as its runtime runs it, or else with `wanted`."""

    def __init__(
        self, net: Network, material: Material, box: Box, wanted: Reference | None = None
    ) -> None:
        self._material, self._box = material, box
        wanted = wanted or Reference.of(net.as_run, material.judged)
        self._wanted, self._kept = wanted.filled[material.first :], wanted.kept[material.first :]
        self._inputs = material.judged[material.first :]
        settings = self._inputs[0][:, material.knobs]
        self._settings, self._owners = np.unique(settings, axis=0, return_inverse=True)
        self._swings = self._centred(self._wanted)

    @quiet
    def _centred(self, outputs: Array) -> Array:
        """The mean square at each step, about the mean at that setting of the knobs."""
        owners = self._owners.ravel()
        means = [outputs[:, owners == k].mean(axis=(0, 1)) for k in range(len(self._settings))]
        squares: Array = np.square(outputs - np.array(means)[owners]).mean(axis=-1)
        return squares

    @quiet
    def __call__(self, other: Network) -> Fidelity:
        outputs = respond(other.as_run, self._material.judged)[0][self._material.first :]
        outputs = np.where(self._kept, outputs, self._wanted)
        errors = np.square(outputs - self._wanted).mean(axis=-1)

        def level(part: object) -> float:
            chosen = np.broadcast_to(np.asarray(part), errors.shape)
            return float(decibels(errors[chosen].mean(), self._swings[chosen].mean()))

        owners, bands = self._owners.ravel(), self._bands()
        settings = enumerate(self._settings.tolist()) if self._material.knobs.any() else ()
        by_knobs = {tuple(setting): level(owners == k) for k, setting in settings}
        tops = (int(top) for top in np.unique(bands) if top > QUIETEST_DB)
        by_level = {top: level(bands == top) for top in tops}
        step, record = np.unravel_index(np.nan_to_num(errors).argmax(), errors.shape)
        start = max(min(int(step) - SHOWN_STEPS // 2, len(errors) - SHOWN_STEPS), 0)
        shown = (y[start : start + SHOWN_STEPS, record, 0].copy() for y in (self._wanted, outputs))
        return Fidelity(level(True), by_knobs, by_level, self._material.source, Excerpt(*shown))

    def _bands(self) -> Array:
        """For each step, the top of the band in which its stretch of input peaks."""
        (low, high), rest = finite_ends(self._box), self._box.nearest_zero
        driven = (low < high) & ~self._material.knobs
        shares = (
            np.abs(self._inputs - rest)[..., driven] / np.maximum(high - rest, rest - low)[driven]
        )
        steps = len(shares)
        length = min(STRETCH, max(steps * shares.shape[1] // FEWEST_STRETCHES, 1))
        peaks = np.maximum.reduceat(shares.max(axis=-1, initial=0.0), range(0, steps, length))
        tops = BAND_DB * np.ceil(20 * np.log10(np.clip(peaks, 1e-9, 1.0)) / BAND_DB)
        bands: Array = np.repeat(tops, length, axis=0)[:steps]
        return bands
