"""A synthetic guitar, which stands in for data when the model is an amplifier or a pedal."""

from typing import Any

import numpy as np

from rnnstab.intervals import Array

USUAL_RATE = 48_000.0
LOWEST_HZ, SEMITONES = 82.41, 40  # from the low E string to high on the top one
HIGHEST_HZ, HARMONICS = 10_000.0, 24
NOTE_STEPS = 4096  # short notes, so that little sound holds many pitches and levels
# The peaks of notes, in dB below full scale, in turn. None is a pause.
PEAKS_DB = (-6, -20, -12, -32, 0, -16, -9, None, -3, -26, -14, -40, -7, -18, -11)
HISS = 1e-4
FADE_STEPS = 128


def guitar(steps: int, rate: float | None, rng: np.random.Generator) -> Array:
    """Plucked notes and chords, loud and soft, within [-1, 1]."""
    time: Any = np.arange(NOTE_STEPS, dtype=np.float32) / (rate or USUAL_RATE)
    top = min(HIGHEST_HZ, 0.45 * (rate or USUAL_RATE))
    fade = np.minimum(np.arange(NOTE_STEPS)[::-1] / FADE_STEPS, 1.0)
    notes = np.zeros((-(-steps // NOTE_STEPS), NOTE_STEPS))
    for number, note in enumerate(notes):
        if (peak := PEAKS_DB[number % len(PEAKS_DB)]) is None:
            continue
        root = rng.integers(SEMITONES)
        for interval in (0, 7, 12, 16)[: rng.choice([1, 1, 2, 4])]:
            note += _string(LOWEST_HZ * 2 ** ((root + interval) / 12), top, time, rng)
        pick = rng.standard_normal(NOTE_STEPS) * np.exp(-time * rng.uniform(100, 1000))
        note += rng.uniform(0, 0.15) * pick
        note *= fade * 10 ** (peak / 20) / np.abs(note).max()
        note += HISS * rng.standard_normal(NOTE_STEPS)
    return np.clip(notes.ravel()[:steps], -1.0, 1.0)


def _string(pitch: float, top: float, time: Array, rng: np.random.Generator) -> Array:
    """Harmonics that fall off by where the string was plucked, and die the sooner the higher."""
    orders = np.arange(1, max(min(HARMONICS, int(top / pitch)), 1) + 1, dtype=np.float32)[:, None]
    sizes = np.sin(np.pi * orders * rng.uniform(0.08, 0.5)) / orders ** rng.uniform(0.7, 1.8)
    phases = (rng.uniform(0, 2 * np.pi, orders.shape) * rng.integers(2)).astype(np.float32)
    decay = np.exp(-time * rng.uniform(1, 12) * orders**0.5)
    waves = np.sin(2 * np.pi * float(pitch) * orders * time + phases)
    sound: Array = rng.choice([-1, 1]) * (sizes * decay * waves).sum(axis=0)
    return sound
