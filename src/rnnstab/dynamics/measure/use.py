"""What a model's state does to its output in use: aging, the cost of a reset, and context."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rnnstab import arguments, arrays
from rnnstab.box import Box
from rnnstab.budget import Budget
from rnnstab.dynamics.measure.aging import Aging, aging, reset_cost
from rnnstab.dynamics.measure.context import Context, Window, context, window
from rnnstab.dynamics.measure.levels import MOST_KEPT, Difference, Reference, probe
from rnnstab.intervals import Array
from rnnstab.running.long_runs import Model, affordable_steps

# The default duration: nominal seconds of work, so a count of steps that the model's size sets.
_DEFAULT_WORK = 2.0
_FEWEST_PASSES, _MOST_PASSES = 4, 64
_SHORTEST_PROBE, _LONGEST_PROBE = 512, 2**16
_PROBE_MEMORIES, _PROBE_WINDOWS = 4, 4  # a probe is so many times as long as these
CONTEXT = "the context"  # in `out_of_time`; no finding depends on it


class Questions(NamedTuple):
    """`duration` and `window` are in steps."""

    duration: int | None
    within_db: float
    window: int | None

    @classmethod
    def of(
        cls, model: Model, duration: Any, within_db: Any, window: Any, rate: float | None
    ) -> "Questions":
        return cls(
            None if duration is None else arguments.duration(duration, rate),
            arrays.number(within_db, "within_db"),
            model.window if window is None else arguments.whole(window, "window", 1),
        )


@dataclass(frozen=True, eq=False)
class Use:
    """Measurements against a first pass over the data, or over a built-in probe if `probed`.

    Each is None where it could not be made, and then `out_of_time` or a note says why.
    """

    reference: Reference
    probed: bool
    within_db: float
    aging: Aging | None = None
    silence: Aging | None = None
    reset: Difference | None = None
    context: Context | None = None
    window: Window | None = None
    notes: tuple[str, ...] = ()
    out_of_time: tuple[str, ...] = ()


def probe_for(model: Model, box: Box, asked: Questions, memory: int | None, seed: int) -> Array:
    """A probe in the bounded `box`, long enough to show the context of a model with that memory."""
    longest = min(_LONGEST_PROBE, affordable_steps(model, Budget(_DEFAULT_WORK / 16)))
    steps = min(longest if memory is None else _PROBE_MEMORIES * memory, longest)
    if asked.duration is not None:
        steps = min(steps, asked.duration // _FEWEST_PASSES)
    steps = max(steps, _SHORTEST_PROBE, _PROBE_WINDOWS * (asked.window or 0))
    return probe(box, min(steps, MOST_KEPT // max(model.input_size, 1)), seed)


def measure_use(
    model: Model,
    samples: Array,
    rest_input: Array,
    asked: Questions,
    budget: Budget,
    *,
    probed: bool,
    tell: Callable[[str], None],
) -> Use:
    """All but a duration that was asked for keeps to the budget. That is run to its end."""
    given = asked.duration is not None
    unbounded = Budget(time_limit=np.inf)
    tell("Playing the probe" if probed else "Playing the data")
    expected = max(asked.duration or 0, 2 * len(samples))
    first = Reference.of(model, samples, unbounded if given else budget.part(0.3), expected)
    length, notes, missed = len(first.samples), [], []
    if length < len(samples):
        notes.append(f"Aging and context were measured on the first {length:,} steps.")
    if probed and (samples == samples[0]).all():
        return Use(first, probed, asked.within_db)  # with no input to vary, there is no use to try
    if not first.usable:
        doing = "did not move" if first.variance == 0 else "overflowed"
        notes.append(f"The output {doing}, so no aging or context can be given in dB of it.")
        return Use(first, probed, asked.within_db, notes=tuple(notes))

    tell("Measuring the context")
    use = Use(first, probed, asked.within_db)
    if asked.window is not None:  # first, as it is all that a windowed model's user asks
        share = budget.part(0.6, work=0.3)
        use = replace(use, window=window(model, first, asked.window, asked.within_db, share))
        if length <= asked.window:
            notes.append("The data is no longer than the window, so keeping the state is untried.")
        elif use.window and use.window.kept is None:
            missed.append("the window")
    cost, share = reset_cost(model, first, budget.part(0.2)), budget.part(0.35, work=0.3)
    use = replace(use, reset=cost, context=context(model, first, asked.within_db, share))
    if share.expired and (use.context is None or use.context.steps is None):
        missed.append(CONTEXT)

    passes = affordable_steps(model, Budget(_DEFAULT_WORK)) // length
    passes = min(max(passes, _FEWEST_PASSES), _MOST_PASSES)
    passes = passes if asked.duration is None else asked.duration // length
    if passes < 2:
        notes.append(f"Aging needs a duration of two passes, which is {2 * length:,} steps.")
        return replace(use, notes=tuple(notes), out_of_time=tuple(missed))

    def aged(first: Reference, passes: int, what: str, share: Budget) -> Aging | None:
        found = aging(
            model,
            first,
            passes,
            asked.within_db,
            share,
            roughly=not given,
            tell=lambda done: tell(f"Aging {what}: {done:.0%}"),
        )
        if found is None:
            missed.append(f"aging {what}")
        return found

    what = "under the probe" if probed else "under the data"
    use = replace(use, aging=aged(first, passes, what, unbounded if given else budget.part(0.7)))
    share = unbounded if given else budget
    rest = np.broadcast_to(rest_input, first.samples.shape)
    quiet = Reference.of(model, rest, replace(share, seconds=np.inf), expected)
    quiet = replace(quiet, variance=first.variance, decision=first.decision)
    silent_passes = passes if given else max(passes // 2, _FEWEST_PASSES)
    silence = aged(quiet, silent_passes, "in silence", share)
    return replace(use, silence=silence, notes=tuple(notes), out_of_time=tuple(missed))
