"""Run a program over a sequence of inputs, in NumPy or in the compiled kernel.

The two agree to rounding, not bit for bit.
"""

import math
import sys
import weakref

import numpy as np

from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks.evaluation import step
from rnnstab.networks.program import Activate, Affine, Program
from rnnstab.networks.running.lowering import LANES, Lowered, lower

# Loading Numba and the cached kernel takes about this many seconds. NumPy is used until it has
# cost as much, which is never more than twice the better choice.
_LOADING_SECONDS = 0.4
_seconds_lost = 0.0
_lowered: weakref.WeakKeyDictionary[Program, Lowered] = weakref.WeakKeyDictionary()


def run(program: Program, x0: Array, inputs: Array) -> Array:
    """The states that follow `x0`, one for each input. After an overflow they are inf or NaN."""
    global _seconds_lost
    saving = _seconds_saved(program, len(inputs), math.prod(x0.shape[:-1]))
    _seconds_lost += max(saving, 0.0)
    if saving > 0 and ("numba" in sys.modules or _seconds_lost > _LOADING_SECONDS):
        return run_compiled(program, x0, inputs)
    return run_in_numpy(program, x0, inputs)


def _seconds_saved(program: Program, steps: int, streams: int) -> float:
    """Roughly what the kernel saves. It takes streams one by one, where NumPy batches them."""
    operations = len(program.operations) + len(program.outputs)
    units = weights = 0
    for operation in program.operations:
        units += operation.size * (3 if isinstance(operation, Activate) else 1)
        if isinstance(operation, Affine):
            weights += sum(matrix.size for matrix, _ in operation.terms)
    # In nanoseconds. Weights that outgrow the cache are slow to fetch, and BLAS may use threads.
    fetch = 0.1 if weights < 2**17 else 0.2
    in_numpy = 2500 * operations + 0.15 * weights + streams * (units + 0.03 * weights)
    in_kernel = streams * (8 * operations + units / LANES + fetch * weights)
    setup = 4000 * streams + (0 if program in _lowered else 30_000 * operations + 2 * weights)
    return 1e-9 * (steps * (in_numpy - in_kernel) - setup)


@quiet
def run_in_numpy(program: Program, x0: Array, inputs: Array) -> Array:
    """`run`, with no compiled code."""
    states = np.empty((len(inputs), *x0.shape))
    x = x0
    for k, u in enumerate(inputs):
        states[k] = x = step(program, x, u)
    return states


@quiet
def run_compiled(program: Program, x0: Array, inputs: Array) -> Array:
    """`run`, in the kernel. It works in short chunks, so Ctrl-C is seen and memory stays small."""
    from rnnstab.networks.running.kernel import advance

    if program not in _lowered:
        _lowered[program] = lower(program)
    lowered, width, batch = _lowered[program], program.input_size, x0.shape[:-1]
    memory, feed, rows = lowered.workspace()
    states = np.empty((len(inputs), *x0.shape))
    if batch:
        missing_axes = tuple(range(1, 1 + states.ndim - inputs.ndim))
        inputs = np.broadcast_to(np.expand_dims(inputs, missing_axes), (len(inputs), *batch, width))
    for stream in np.ndindex(batch):
        signal, result = inputs[:, *stream], states[:, *stream]
        rows[0] = x0[stream]
        for start in range(0, len(inputs), lowered.chunk):
            samples = signal[start : start + lowered.chunk]
            count = len(samples)
            feed[:count, :width] = samples
            if lowered.feed_matrix is not None:
                np.matmul(samples, lowered.feed_matrix, out=feed[:count, width:])
            advance(lowered.code, lowered.weights, lowered.indices, memory, count)
            result[start : start + count] = rows[1 : count + 1]
            rows[0] = rows[count]
    return states
