"""What running in another arithmetic does to the output, under typical inputs and in silence.

The reference is float64 with exact curves. For a stream it is the runtime's own arithmetic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnstab.budget import Budget
from rnnstab.dynamics.measure.levels import MOST_KEPT, Reference
from rnnstab.dynamics.measure.oscillation import oscillation_of
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.networks import Network
from rnnstab.program.arithmetics import FAST_TANH, FLOAT32, FLOAT64, NAMES, named
from rnnstab.running.arithmetics import ARITHMETICS, Arithmetic, Grid, int8_state
from rnnstab.running.long_runs import (
    Model,
    Played,
    affordable_steps,
    chunks,
    play,
    playing,
    repeating,
    stages,
)
from rnnstab.running.streams import Stream

_LONGEST_SILENCE, _FIRST_STAGE = 2**17, 64
_STILL = 1e-6  # of the state's size: a few last places of a float32, where it may wander for ever
_HEARD_STEPS = 2**13  # that a frequency is taken from


@dataclass(frozen=True, eq=False)
class ArithmeticEffect:
    """One arithmetic beside the reference. After an overflow, levels and sizes are inf.

    error_db, error_rms
        Of the output's error, over the second half of `steps` steps of the data. None if time ran
        out. Levels are also None if the reference's output never moved.
    rest_output, rest_swing, rest_frequency
        In silence from the reset state, over the second half of `rest_steps`: each output's mean,
        the most that any moves peak to peak, and the strongest tone, in cycles a step.
    rest_shift, exact_swing, rest_db
        How far that mean is from the reference's; the reference's own swing; and the level of the
        shift together with the motion that the reference does not have.
    """

    name: str
    error_db: float | None
    error_rms: float | None
    steps: int
    rest_output: Array
    rest_swing: float
    rest_frequency: float | None
    rest_shift: float
    exact_swing: float
    rest_db: float | None
    rest_steps: int


def chosen_arithmetics(model: Model | Stream, arithmetic: Any = None) -> tuple[str, ...]:
    """The names to measure: float32, those that the file implies, and those asked for.

    One asks with names, in a list or between commas, or with "all".
    """
    is_network = isinstance(model, Network)
    implied = model.arithmetics if isinstance(model, Network) else ()
    if isinstance(arithmetic, str):
        arithmetic = arithmetic.replace(",", " ").split()
    asked: list[str] = []
    for name in arithmetic if isinstance(arithmetic, list | tuple | set) else [arithmetic]:
        if str(name).lower() == "all":
            asked += (n for n in NAMES if n != FLOAT64 and (is_network or n != FAST_TANH))
        elif name is not None:
            asked.append(named(name))
    if FAST_TANH in asked and not is_network:
        raise InputError(
            "A stream's runtime computes its own curves, so only its state can be rounded. "
            "Leave fast-tanh out."
        )
    # Where the report is on the plug-in's curves, the exact ones stand beside them.
    wanted = {FLOAT32, *implied, *asked, *([FLOAT64] if FAST_TANH in implied else [])}
    return tuple(name for name in NAMES if name in wanted)


@quiet
def measure_arithmetics(
    model: Model, names: tuple[str, ...], samples: Array, rest_input: Array, budget: Budget
) -> dict[str, ArithmeticEffect]:
    """Run `samples`, or as many as the budget covers, and silence, in each of these arithmetics."""
    share = 1 / (len(names) + 1)
    budget = _after_compiling(model, names, samples, budget)
    own = budget.part(share, work=share / 2)
    reference = Reference.of(model, samples, own.part(0.6))
    exact = _silence(model, ARITHMETICS[FLOAT64], rest_input, own)
    effects = {}
    for done, name in enumerate(names):
        own = budget.part(1 / (len(names) - done), work=share / 2)
        error: float | None = 0.0
        silence = exact
        if not _changes_nothing(model, name):
            arithmetic = ARITHMETICS.get(name) or _on_grid(model, reference, exact, own.part(0.4))
            error = _mean_square_error(model, arithmetic, reference, own.part(0.7))
            silence = _silence(model, arithmetic, rest_input, own)
        effects[name] = _effect(name, reference, error, silence, exact)
    return effects


def _after_compiling(
    model: Model, names: tuple[str, ...], samples: Array, budget: Budget
) -> Budget:
    """Loading and compiling may take seconds, once. No measurement is cut short for that."""
    seconds, steps = budget.remaining, min(len(samples), affordable_steps(model, budget))
    for name in (FLOAT64, *names) if isinstance(model, Network) and seconds > 0 else ():
        arithmetic = ARITHMETICS.get(name, ARITHMETICS[FLOAT64])
        next(play(model, model.reset_state, playing(samples), 0, 1, budget, steps, arithmetic))
    return budget.ending_in(seconds)


def _changes_nothing(model: Model, name: str) -> bool:
    if isinstance(model, Network) or name != FLOAT32:
        return name == FLOAT64
    return all(leaf.precision == 0 or leaf.precision > 1e-8 for leaf in model.state_nest.leaves)


def _on_grid(model: Model, reference: Reference, exact: Played, budget: Budget) -> Arithmetic:
    """An int8 state, over the range that the data and silence lead to."""
    seen, feed = np.array([model.reset_state, exact.last]), playing(reference.samples)
    for _, states in chunks(model, seen[0], feed, 0, len(reference.samples), budget=budget):
        seen = np.vstack([seen, states])
        seen = np.array([seen.min(axis=0), seen.max(axis=0)])
        if budget.expired:
            break
    return int8_state(Grid.over(seen, model))


def _mean_square_error(
    model: Model, arithmetic: Arithmetic, reference: Reference, budget: Budget
) -> float | None:
    total, count, half = 0.0, 0, reference.half
    feed, steps = playing(reference.samples), len(reference.samples)
    for piece in play(model, model.reset_state, feed, 0, steps, budget, 0, arithmetic):
        late = piece.outputs[max(half - piece.start, 0) :]
        errors = late - reference.outputs[max(piece.start - half, 0) :][: len(late)]
        total, count = total + float(np.square(errors).sum()), count + errors.size
        if budget.expired:
            break
    return _or_inf(total / count) if count else None


def _silence(model: Model, arithmetic: Arithmetic, u: Array, budget: Budget) -> Played:
    """The second half of a run from reset, which ends early if the state stands still."""
    most = min(_LONGEST_SILENCE, MOST_KEPT // (4 * model.output_size))
    limit = max(2, min(most, affordable_steps(model, budget)))
    x, outputs = model.reset_state, []
    for start, stop in stages(limit, _FIRST_STAGE, growth=2):
        before = x
        for piece in play(model, x, repeating(u[None]), start, stop, budget, 0, arithmetic):
            x = piece.last
            outputs.append(piece.outputs)
            if budget.expired:
                break
        sizes = np.maximum(np.abs(x), min(np.abs(x).max(), 1))
        if not (np.abs(x - before) > _STILL * sizes).any() or budget.expired:  # or it overflowed
            break
    whole = np.concatenate(outputs, dtype=np.float64)
    return Played(len(whole) // 2, whole[len(whole) // 2 :], x)


def _effect(
    name: str, reference: Reference, error: float | None, silence: Played, exact: Played
) -> ArithmeticEffect:
    outputs = silence.outputs
    shift = outputs.mean(axis=0) - exact.outputs.mean(axis=0)
    # Two runs that both oscillate soon differ in phase, which nobody hears.
    motion = np.maximum(outputs.std(axis=0) - exact.outputs.std(axis=0), 0)
    swing, exact_swing = (_or_inf(np.ptp(run.outputs, axis=0).max()) for run in (silence, exact))
    moves = _STILL * np.abs(outputs).max() < swing < np.inf
    return ArithmeticEffect(
        name,
        error_db=reference.db(error) if reference.usable and error is not None else None,
        error_rms=None if error is None else error**0.5,
        steps=len(reference.samples),
        rest_output=outputs.mean(axis=0),
        rest_swing=swing,
        rest_frequency=oscillation_of(outputs[-_HEARD_STEPS:], False).frequency if moves else None,
        rest_shift=_or_inf(np.abs(shift).max()),
        exact_swing=exact_swing,
        rest_db=reference.level(np.hypot(shift, motion)) if reference.usable else None,
        rest_steps=silence.stop,
    )


def _or_inf(size: float) -> float:
    return np.inf if np.isnan(size) else float(size)
