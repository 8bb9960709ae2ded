"""A gain in words."""

from rnnstab.dynamics.measure.gain import Gain
from rnnstab.phrases import at_least, at_most, counted
from rnnstab.proofs.proof import proviso


def gain_text(gain: Gain) -> str:
    net, steps = gain.network, counted(gain.inputs.shape[1], "step")
    output = "output" if net.has_readout else "hidden output (no readout is known)"
    upper = (
        f"No upper bound is proved: {gain.reason}."
        if gain.proof is None
        else f"At most {at_most(gain.upper)} (proved by {gain.reason}, rounding included)."
    )
    return (
        f"Incremental {gain.norm} gain from input to {output}, for {gain.box}"
        f"{proviso(gain.assumptions)}\n"
        f"  {upper}\n"
        f"  At least {at_least(gain.lower, 4)} (measured on two inputs of {steps})."
    )
