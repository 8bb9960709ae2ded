"""The inputs on which a cure is fitted, and the others on which it is judged."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnnstab.box import Box
from rnnstab.data import is_audio, knobs, read_data
from rnnstab.intervals import Array
from rnnstab.mending.behaviour import as_records, finite_ends, noise_records
from rnnstab.mending.guitar import NOTE_STEPS, PEAKS_DB, guitar
from rnnstab.networks import Network
from rnnstab.running.long_runs import mix

Mask = NDArray[np.bool_]

FEWEST_STEPS = 50  # of data; a fifth of less says nothing about an error
PIECE = 4096  # steps of long data that stay together
HELD_OUT = 5  # one part in so many
FITTED_PIECES, JUDGED_PIECES = 128, 24  # at most, spread over the data
TURNS = 32  # knob settings in a fit, for which short data is played again
MOST_NUMBERS = 2**23  # of the inputs or outputs that are kept for a fit
SILENCE = 1e-4  # of the input range: -80 dB, which is dither
ROUNDING = 1e-3  # of the input range, by which data may leave it
NOISE_DRAWS = 4  # of `noise_records`, for a fit


@dataclass(frozen=True, eq=False)
class Material:
    """`fitted` and `judged` are (steps, records, inputs). Errors count from step `first` on.

    `knobs` marks the inputs that are set and left; `judged` has records for each setting.
    `given` is all of the user's data, and `flaw` says why it could not be used.
    """

    fitted: Array
    judged: Array
    first: int
    knobs: Mask
    source: str
    given: Array | None = None
    notes: tuple[str, ...] = ()
    flaw: str | None = None


def gather(net: Network, box: Box, data: Any, rng: np.random.Generator, *, fits: bool) -> Material:
    """The user's data, or what stands in for it. Unless it `fits`, little of that is made."""
    if data is None:
        return _stand_in(net, box, rng, fits)
    typical = read_data(data, net, box, trials=True)
    records, notes = as_records(typical.samples), typical.notes_at(net.sample_rate)
    turned = knobs(net, box) & (box.low < box.high)
    if flaw := _flaw(records, box, turned):
        return replace(_stand_in(net, box, rng, fits), given=records, notes=notes, flaw=flaw)
    fitted, judged, first = _split(records, max(net.input_size, net.output_size))
    # A knob that the data holds still is turned as well, or the cure would suit one setting only.
    still = turned & np.isfinite(box.high - box.low) & ~np.ptp(records, axis=(0, 1)).astype(bool)
    if still.any():
        notes = tuple(note for note in notes if "the rest is held at" not in note)
        notes += ("The data was played at knob settings all over their range.",)
        fitted, judged = _turning(fitted, box, still, rng), _at_settings(judged, box, still)
    return Material(fitted, judged, first, still, "held-out data", records, notes)


def outside(records: Array, box: Box) -> str | None:
    """A sentence on data that leaves the box, if it does."""
    low, high = finite_ends(box)
    slack = ROUNDING * (high - low)
    if ((box.low - slack <= records) & (records <= box.high + slack)).all():
        return None
    return f"The data runs from {records.min():g} to {records.max():g}, and leaves the input range."


def _flaw(records: Array, box: Box, turned: Mask) -> str | None:
    steps, count, _ = records.shape
    if steps * count < FEWEST_STEPS:
        return (
            f"The data is too short: it has {steps * count} steps, and at least {FEWEST_STEPS} are "
            "needed to fit on some and judge on others."
        )
    low, high = finite_ends(box)
    driven = (low < high) & ~turned
    if driven.any() and (np.ptp(records, axis=(0, 1)) <= SILENCE * (high - low))[driven].all():
        return "The data is silent or constant, so it does not show what the model should do."
    return None


def _split(records: Array, width: int) -> tuple[Array, Array, int]:
    """What to fit on, what to judge on, and the first step of that which was not fitted."""
    steps, count, _ = records.shape
    most = max(MOST_NUMBERS // width, FEWEST_STEPS)
    if count >= HELD_OUT:
        held = np.arange(count) % HELD_OUT == HELD_OUT - 1
        steps = min(steps, most // HELD_OUT, FITTED_PIECES * PIECE // HELD_OUT)
        kept = max(min(most, FITTED_PIECES * PIECE) // steps, HELD_OUT)
        fitted = records[:steps, _spread(np.flatnonzero(~held), kept)]
        return fitted, records[:steps, _spread(np.flatnonzero(held), kept // HELD_OUT)], 0
    if steps < 2 * HELD_OUT * PIECE:
        first = steps - steps // HELD_OUT
        return records[:first], records, first
    # Pieces from all over a recording, whose end may be a fade.
    pieces = records[: steps - steps % PIECE].reshape(steps // PIECE, PIECE, *records.shape[1:])
    held = np.arange(len(pieces)) % HELD_OUT == HELD_OUT // 2
    room = max(most // (PIECE * count), 2)
    fitted = np.concatenate(pieces[_spread(np.flatnonzero(~held), min(FITTED_PIECES, room))])
    judged = pieces[_spread(np.flatnonzero(held), min(JUDGED_PIECES, room))]
    return fitted, np.concatenate([fitted[:PIECE], *judged]), PIECE


def _spread(numbers: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    return np.take(
        numbers, np.linspace(0, len(numbers) - 1, min(most, len(numbers))).astype(np.intp)
    )


def _stand_in(net: Network, box: Box, rng: np.random.Generator, fits: bool) -> Material:
    low, high = finite_ends(box)
    others = np.arange(net.input_size) >= net.output_size
    if not (is_audio(net, net.sample_rate) and (low < high)[~others].any()):
        judged = noise_records(box, rng)
        draws = [noise_records(box, rng) for _ in range(NOISE_DRAWS if fits else 0)]
        fitted = np.concatenate([judged[:, :0], *draws], axis=1)
        return Material(fitted, judged, 0, others & False, "noise in the input range")

    def played(notes: int) -> Array:
        sound = guitar(notes * NOTE_STEPS, net.sample_rate, rng)[:, None, None]
        rest = box.nearest_zero
        return rest + ~others * sound * np.where(sound > 0, high - rest, rest - low)

    turned, ends = others & (low < high), Box(low, high)
    judged = _at_settings(played(1 + len(PEAKS_DB)), ends, turned)
    fitted = _turning(played(FITTED_PIECES), ends, turned, rng) if fits else judged[:, :0]
    return Material(fitted, judged, NOTE_STEPS, turned, "a synthetic guitar")


def _turning(records: Array, box: Box, turned: Mask, rng: np.random.Generator) -> Array:
    """The records, cut into many with a setting of the knobs each. The ends get more of them.

    A model that latches plays a setting differently after a turn, and no one cure could match both.
    """
    if not turned.any():
        return records
    steps, count, width = records.shape
    parts = max(min(TURNS // count, steps // (2 * PIECE)), 1)
    cut = records[: steps - steps % parts].reshape(parts, -1, count, width).swapaxes(0, 1)
    records = np.tile(cut.reshape(-1, parts * count, width), (1, -(-TURNS // (parts * count)), 1))
    even = np.linspace(-0.05, 1.05, records.shape[1]).clip(0, 1)[:, None] * np.ones(turned.sum())
    records[..., turned] = mix(box.low[turned], box.high[turned], rng.permuted(even, axis=0))
    return records


def _at_settings(records: Array, box: Box, turned: Mask) -> Array:
    """The records with all knobs midway, and again with each at its ends; one also in between."""
    if not (count := int(turned.sum())):
        return records
    moves = (-0.5, -0.25, 0.25, 0.5) if count == 1 else (-0.5, 0.5)
    shares = 0.5 + np.vstack([np.zeros(count), *(move * np.eye(count) for move in moves)])
    copies = np.tile(records, (1, len(shares), 1))
    settings = mix(box.low[turned], box.high[turned], shares)
    copies[..., turned] = np.repeat(settings, records.shape[1], axis=0)
    return copies
