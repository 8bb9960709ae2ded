"""Where a network's input or output is not the model's own.

A verdict on the state does not depend on that. A gain and a closed loop do.
"""

from rnnstab.errors import InputError
from rnnstab.networks.base import Network


def end_assumptions(net: Network) -> tuple[str, ...]:
    """What a claim about the way from input to output takes for granted."""
    traits = net.traits
    is_part = traits.alone or traits.headless or bool(net.assumptions)
    clauses = {
        "the input goes straight to the recurrent block": traits.alone,
        "the output is the hidden state": is_part and not net.has_readout,
        "the output is taken before the softmax": traits.softmax,
    }
    return tuple(clause for clause, holds in clauses.items() if holds)


def check_output_is_known(net: Network) -> None:
    """Refuse to feed back something that the file shows not to be the model's output."""
    if net.traits.softmax or (net.traits.headless and not net.has_readout):
        last = "a softmax" if net.traits.softmax else "layers"
        raise InputError(
            f"The model ends in {last} that a network cannot hold, so the loop would feed back "
            "other values than the model puts out. If your own loop skips that end too, save "
            "the model without it."
        )
