"""What a plug-in gives its model: audio within full scale, and then the knobs."""

import numpy as np

from rnnstab.box import Box
from rnnstab.networks import Traits

AUDIO = Traits(audio=True)


def plugin_range(
    inputs: int, audio: int = 1, *, gain: float = 1.0, knobs: tuple[float, float] = (0.0, 1.0)
) -> tuple[Box, str]:
    """The range of the inputs, of which the first `audio` are sound, and words for its origin."""
    is_audio = np.arange(inputs) < audio
    box = Box(np.where(is_audio, -gain, knobs[0]), np.where(is_audio, gain, knobs[1]))
    origin = "full-scale audio" + " after in_gain" * (gain != 1)
    return box, origin + " and the knobs' whole travel" * (inputs > audio)
