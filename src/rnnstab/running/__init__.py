"""Run a program over a sequence of inputs, in NumPy or in the compiled kernel.

The two agree to rounding, not bit for bit. So the choice between them rests on the arguments of the
call alone, and the same call gives the same numbers whatever ran before it.
"""

import math
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.adjoint import RunGradients, pull_back_run
from rnnstab.program.arithmetics import INT8_STATE, named
from rnnstab.program.operations import Activate, Program
from rnnstab.running.arithmetics import (
    ARITHMETICS,
    FLOAT64,
    Arithmetic,
    Grid,
    int8_state,
)
from rnnstab.running.lowering import LANES, Lowered, lower
from rnnstab.running.perceptron import Perceptron, as_perceptron

# Loading Numba and the cached kernel takes 0.4 s, once. A caller who runs once would rather not
# wait for that, and one who runs in a loop loses at most this many seconds a call by doing without.
_WORTH_COMPILING = 0.005
_lowered: weakref.WeakKeyDictionary[Program, Lowered | Perceptron] = weakref.WeakKeyDictionary()


def run(program: Program, x0: Array, inputs: Array, arithmetic: Arithmetic = FLOAT64) -> Array:
    """The states that follow `x0`, one for each input. After an overflow they are inf or NaN."""
    if seconds_saved(program, len(inputs), math.prod(x0.shape[:-1])) > _WORTH_COMPILING:
        return run_compiled(program, x0, inputs, arithmetic)
    return run_in_numpy(program, x0, inputs, arithmetic)


def run_in(name: str, net: Network, x0: Array, inputs: Array) -> Array:
    """`run`, in the arithmetic of that name. An int8 state's grid spans the run in float64."""
    if (name := named(name)) != INT8_STATE:
        return run(net.program, x0, inputs, ARITHMETICS[name])
    seen = np.concatenate([x0[None], run(net.program, x0, inputs)]).reshape(-1, net.state_size)
    return run(net.program, x0, inputs, int8_state(Grid.over(seen, net)))


def seconds_saved(program: Program, steps: int, streams: int) -> float:
    """Roughly what the kernel saves. It takes streams one by one, where NumPy batches them."""
    operations = len(program.operations) + len(program.outputs)
    units = sum(op.size for op in program.operations)
    units += 2 * sum(op.size for op in program.all(Activate))
    weights = program.weight_count
    # In nanoseconds. Weights that outgrow the cache are slow to fetch, and BLAS may use threads.
    fetch = 0.1 if weights < 2**17 else 0.2
    in_numpy = 2500 * operations + 0.15 * weights + streams * (units + 0.03 * weights)
    in_kernel = streams * (8 * operations + units / LANES + fetch * weights)
    setup = 4000 * streams + 30_000 * operations + 2 * weights
    return 1e-9 * (steps * (in_numpy - in_kernel) - setup)


@quiet
def run_in_numpy(
    program: Program, x0: Array, inputs: Array, arithmetic: Arithmetic = FLOAT64
) -> Array:
    """The states that follow `x0`, with no compiled code."""
    program, x = arithmetic.adapt(program), arithmetic.held(x0)
    states: Array = np.empty((len(inputs), *x0.shape), arithmetic.dtype)
    for k, u in enumerate(arithmetic.rounded(inputs)):
        states[k] = x = arithmetic.held(arithmetic.step(program, x, u))
    return states


@quiet
def run_compiled(
    program: Program, x0: Array, inputs: Array, arithmetic: Arithmetic = FLOAT64
) -> Array:
    """The same, compiled. It works in short chunks, so Ctrl-C is seen and memory stays small."""
    program, x0, inputs = arithmetic.adapt(program), arithmetic.held(x0), arithmetic.rounded(inputs)
    if program not in _lowered:
        unit = as_perceptron(program) if arithmetic is FLOAT64 else None
        _lowered[program] = unit or lower(program, arithmetic)
    lowered, batch = _lowered[program], x0.shape[:-1]
    if isinstance(lowered, Perceptron):
        one_run: Callable[[Array, Array], Array] = partial(_perceptron_run, lowered)
    else:
        one_run = partial(_general_run, lowered, lowered.workspace(len(inputs)))
    if not batch:
        return one_run(x0, inputs)
    states: Array = np.empty((len(inputs), *x0.shape), arithmetic.dtype)
    inputs = np.expand_dims(inputs, tuple(range(1, 1 + states.ndim - inputs.ndim)))
    inputs = np.broadcast_to(inputs, (len(inputs), *batch, program.input_size))
    for stream in np.ndindex(batch):
        states[:, *stream] = one_run(x0[stream], inputs[:, *stream])
    return states


def pull_back_compiled(
    program: Program, states: Array, inputs: Array, cotangent: Array, groups: int | None = None
) -> RunGradients:
    """`pull_back_run`, with its loop over the steps compiled."""
    from rnnstab.running.backward import send_back_compiled

    return pull_back_run(program, states, inputs, cotangent, groups, send_back_compiled)


def _general_run(lowered: Lowered, workspace: tuple[Array, ...], x: Array, inputs: Array) -> Array:
    """The states, which are a view of the workspace."""
    from rnnstab.running.kernel import advance

    memory, feed, rows = workspace
    rows[0] = x
    for start in range(0, len(inputs), lowered.chunk):
        samples = inputs[start : start + lowered.chunk]
        count, width = samples.shape
        feed[:count, :width] = samples
        if lowered.feed_matrix is not None:
            np.matmul(samples, lowered.feed_matrix, out=feed[:count, width:])
        code = lowered.code + start * lowered.shift if start else lowered.code
        advance(code, lowered.weights, lowered.indices, memory, count)
    return rows[1:]


def _perceptron_run(perceptron: Perceptron, x: Array, inputs: Array) -> Array:
    from rnnstab.running.kernel import advance_perceptron

    states = np.empty((len(inputs), len(x)))
    for start in range(0, len(inputs), perceptron.chunk):
        chunk = slice(start, start + perceptron.chunk)
        # Fresh copies all have one layout, so Numba compiles one version.
        advance_perceptron(*perceptron, x.copy(), inputs[chunk].copy(), states[chunk])
        x = states[chunk][-1]
    return states
