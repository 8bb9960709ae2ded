"""Cut a sound into the frames or short-time spectra that a model takes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rnnstab import arguments
from rnnstab.errors import InputError
from rnnstab.intervals import Array

MAX_NUMBERS = 2**28  # in all the frames: 2 GiB
_BLOCK = 2**20  # samples that are transformed at a time

# Of the phase from 0 to 2π. They are periodic, as torch.hann_window and librosa's are.
TAPERS: dict[str, Callable[[Array], Array]] = {
    "none": np.ones_like,
    "hann": lambda phase: 0.5 - 0.5 * np.cos(phase),
    "sqrt-hann": lambda phase: np.sin(phase / 2),
    "hamming": lambda phase: 0.54 - 0.46 * np.cos(phase),
    "vorbis": lambda phase: np.sin(np.pi / 2 * np.sin((phase + np.pi / len(phase)) / 2) ** 2),
}
# Of the unscaled real FFT of each frame.
SPECTRA: dict[str, Callable[[np.ndarray], Array] | None] = {
    "none": None,
    "magnitude": np.abs,
    "power": lambda bins: np.abs(bins) ** 2,
    "complex": lambda bins: bins.view(np.float64),
    "complex-planes": lambda bins: np.hstack([bins.real, bins.imag]),
}


@dataclass(frozen=True)
class Framing:
    """Frames of `frame` samples, `hop` apart, each times a `taper`, as they are or as spectra."""

    frame: int
    hop: int
    taper: str
    spectrum: str

    @classmethod
    def of(
        cls, frame: int | None, hop: int | None, taper: str | None, spectrum: str | None
    ) -> "Framing":
        if frame is None:
            raise InputError("--hop, --taper and --spectrum need --frame, the samples in a frame.")
        length = arguments.whole(frame, "frame", 1, MAX_NUMBERS)
        return cls(
            length,
            length if hop is None else arguments.whole(hop, "hop", 1),
            arguments.choice(taper or "none", "taper", {name: name for name in TAPERS}),
            arguments.choice(spectrum or "none", "spectrum", {name: name for name in SPECTRA}),
        )

    def cut(self, sound: Array) -> Array:
        """A row for each whole frame of (samples, channels), channel after channel in it.

        As in a host's buffer, each frame ends with a hop of new samples, and silence came before.
        """
        if len(sound) < min(self.frame, self.hop):
            raise InputError(
                f"The data has {len(sound):,} samples, too few for one frame of {self.frame:,}."
            )
        sound = np.pad(sound, ((max(self.frame - self.hop, 0), 0), (0, 0)))
        frames = np.lib.stride_tricks.sliding_window_view(sound, self.frame, axis=0)[:: self.hop]
        if frames.size > MAX_NUMBERS:
            raise InputError(
                f"The frames would hold {frames.size:,} numbers, past the limit of "
                f"{MAX_NUMBERS:,}. Give a shorter sound; --duration loops it."
            )
        taper = TAPERS[self.taper](2 * np.pi * np.arange(self.frame) / self.frame)
        spectrum, count = SPECTRA[self.spectrum], max(1, _BLOCK // frames[0].size)

        def rows(block: Array) -> Array:
            tapered = (block * taper).reshape(-1, self.frame)
            made = tapered if spectrum is None else spectrum(np.fft.rfft(tapered))
            return made.reshape(len(block), -1)

        whole = np.empty((len(frames), rows(frames[:1]).shape[1]))
        for start in range(0, len(frames), count):
            whole[start : start + count] = rows(frames[start : start + count])
        return whole

    def __str__(self) -> str:
        what = "frames" if self.spectrum == "none" else f"{self.spectrum} spectra"
        taper = "no taper" if self.taper == "none" else f"a {self.taper} taper"
        return f"{what} of {self.frame:,} samples, {self.hop:,} apart, with {taper}"
