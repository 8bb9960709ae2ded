"""Instability with a multiplier of exactly 1: integrators, line attractors and stuck gates.

Such orbits are not isolated, so Krawczyk's test cannot find them. Instead, pin some entries of the
state to their given values. If the pinned network has an orbit in a box, and from everywhere in
that box the true step gives those entries exactly the values they are pinned to, then pinning
changes nothing there, and the orbit is one of the true network.

An integrator that is fed a constant has no orbit. If a box holds its own image, and everywhere in
it a step raises `direction @ x` by some fixed amount or more, every run from it is unbounded.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rnnstab.intervals import Array, Interval
from rnnstab.program.evaluation import enclose_step
from rnnstab.program.operations import INPUT, Builder, Program, Value
from rnnstab.proofs.fields import require
from rnnstab.proofs.small.exact import Allowance, ExactStep, constant
from rnnstab.proofs.unstable.orbits import enclose_orbits

_REACH = 1e-9  # how far, relative to the state's size, a free entry may be from its given value


def pinned(program: Program, pins: NDArray[np.bool_]) -> Program:
    """The step with a state appended to its input, from which the pinned entries are taken."""
    ops, start, outputs = Builder(list(program.operations)), 0, []
    for output in program.outputs:
        stop = start + len(output)
        given = Value(INPUT, program.input_size + start, program.input_size + stop)
        outputs.append(ops.blend(ops.constant(pins[start:stop].astype(np.float64)), given, output))
        start = stop
    size = program.input_size + program.state_size
    return replace(program, input_size=size, operations=(*ops.operations,), outputs=(*outputs,))


def enclose_neutral_orbit(program: Program, orbit: Array, inputs: Array) -> Interval:
    """A box that holds a periodic orbit. Every entry that can be pinned is."""
    following, allowance = np.roll(orbit, -1, axis=0), Allowance()
    reach = _REACH * max(np.abs(orbit).max(), 1.0)
    pins = np.ones(program.state_size, dtype=bool)
    while True:
        box = Interval.of(orbit).where(pins, Interval.around(orbit, reach))
        kept = pins.copy()
        for k, u in enumerate(inputs):
            after = ExactStep(program, box[k], u, allowance).after
            kept &= [total == constant(x) for total, x in zip(after, following[k], strict=True)]
        require(kept.any(), "no orbit is proved to pass through its states")
        if (kept == pins).all():
            break
        pins = kept
    if pins.all():
        return box
    feed = np.hstack([inputs, following])
    radii = enclose_orbits(pinned(program, pins), orbit[None], feed[None])[0]
    require((radii[:, ~pins] <= reach).all(), "no orbit is proved to pass through its states")
    return Interval.of(orbit).where(pins, Interval.around(orbit, radii))


def drifts(program: Program, box: Interval, u: Array, direction: Array) -> bool:
    """Prove that every run from the box stays in it, and moves steadily in `direction`."""
    if not enclose_step(program, box, Interval.of(u)).within(box).all():
        return False
    step = ExactStep(program, box, u, Allowance())
    weights = [*direction.tolist(), *(-direction).tolist()]
    return step.least(step.combined(zip(weights, step.after + step.before, strict=True))) > 0
