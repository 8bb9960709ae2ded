"""What an audio model puts out under a trigger, as a short WAV for the page."""

import io
import wave
from typing import NamedTuple

import numpy as np

from rnnstab.budget import Budget
from rnnstab.checking.result import Report
from rnnstab.intervals import Array
from rnnstab.report.text.wording import USUAL_RATE
from rnnstab.running.long_runs import affordable_steps, play, playing, repeating

_SECONDS, _LONGEST, _FADE = 1.0, 2.0, 0.005  # after the pulse, in all, and to fade out
_LOUDEST = 0.5  # so that a page never plays at full scale


class Sound(NamedTuple):
    title: str
    caption: str
    wav: bytes


def sounds(report: Report) -> list[Sound]:
    """One for each latch or oscillation that has a trigger."""
    net, rate = report.network, round(report.sample_rate or USUAL_RATE)
    found = []
    for severity in report.severities if report.is_audio else ():
        if (trigger := severity.trigger) is None or severity.effect.kind == "drift":
            continue
        held = repeating(trigger.hold)(0, max(trigger.hold_steps, round(_SECONDS * rate)))
        signal = np.concatenate([trigger.pulse, held])
        steps = min(len(signal), round(_LONGEST * rate), affordable_steps(net, Budget(0.5)))
        pieces = play(net, net.reset_state, playing(signal), 0, steps)
        output = np.concatenate([piece.outputs[:, 0] for piece in pieces])
        if np.isfinite(output).all():
            caption = f"The output under its trigger, at {rate / 1000:g} kHz, less its offset."
            found.append(
                Sound(f"Listen to the {severity.effect.kind}", caption, _wav(output, rate))
            )
    return found


def _wav(output: Array, rate: int) -> bytes:
    """16-bit PCM, which every browser plays. It is turned down if need be, and never up."""
    sound = output - output[len(output) // 2 :].mean()
    sound *= _LOUDEST / max(np.abs(sound).max(), _LOUDEST)
    sound *= np.minimum(np.arange(len(sound))[::-1] / (_FADE * rate), 1)
    stream = io.BytesIO()
    with wave.open(stream, "wb") as file:
        file.setparams((1, 2, rate, len(sound), "NONE", ""))
        file.writeframes((32767 * sound).astype(np.int16).tobytes())
    return stream.getvalue()
