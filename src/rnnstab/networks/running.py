"""Run a program over a sequence of inputs."""

import numpy as np

from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks.evaluation import step
from rnnstab.networks.program import Program


@quiet
def run(program: Program, x0: Array, inputs: Array) -> Array:
    """The states that follow `x0`, one for each input. A run that overflows goes on as inf or NaN."""
    states = np.empty((len(inputs), *x0.shape))
    x = x0
    for k, u in enumerate(inputs):
        states[k] = x = step(program, x, u)
    return states
