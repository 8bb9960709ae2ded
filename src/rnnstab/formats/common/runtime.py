"""Run what was read beside the runtime that it was read from, on random states and inputs."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.phrases import printable

# Sizes of the random values, from the linear range to far past saturation, where clamps show.
SCALES = (1e-3, 0.03, 0.3, 1.0, 3.0, 30.0, 1000.0)
STEPS = 5  # enough for what happens between steps to show, and too few for chaos to hide it
JITTERED_RUNS = 4
# A step's rounding error, in units of the last place: of its operations, and of its long sums,
# which runtimes of half precision accumulate in float32.
OPERATION_ULPS, SUM_ULPS = 8, 256
FLOAT32, FLOAT64 = 2.0**-23, 2.0**-52  # machine epsilons
FINEST = 1e-12  # two float64 formulas for one curve can differ by this much


class Reading(Protocol):
    """What was read: a `Network`, or anything else that steps like one."""

    @property
    def state_size(self) -> int: ...

    @property
    def input_size(self) -> int: ...

    def step(self, x: Array, u: Array) -> Array: ...

    def output(self, x: Array, u: Array) -> Array: ...


class Runtime(NamedTuple):
    """`run` takes starts (batch, states) and inputs (steps, batch, inputs), laid out as we do.

    It returns the last states, and the outputs (steps, batch, outputs) of every step or of the
    last few. Either is None if the runtime does not show it. `precision` is its machine epsilon.
    A runtime that takes no state is compared from its own `start`.
    """

    run: Callable[[Array, Array], tuple[Array | None, Array | None]]
    precision: float = FLOAT32
    steps: int = STEPS
    start: Array | None = None


def confirm(reading: Reading, *runtimes: Runtime, cause: str, cure: str) -> None:
    """Refuse a reading that none of `runtimes`, which are ways to call one model, bears out."""
    found = []
    for runtime in runtimes:
        if (difference := mismatch(reading, runtime)) is None:
            return
        found.append(difference)
    closest = min(found, key=lambda difference: not difference.ran)
    raise InputError(f"{cause}. Run beside what was read, {closest.text}. {cure}")


class Mismatch(NamedTuple):
    text: str
    ran: bool = True


def mismatch(reading: Reading, runtime: Runtime) -> Mismatch | None:
    """How the two differ by more than rounding, or None. Global generators stay as they were."""
    rng = np.random.default_rng(0)
    scales = np.array(np.meshgrid(SCALES, SCALES)).reshape(2, -1, 1)
    noise = OPERATION_ULPS * runtime.precision + SUM_ULPS * min(runtime.precision, FLOAT32) + FINEST
    for steps in sorted({1, runtime.steps}):
        starts = scales[0] * rng.uniform(-1, 1, (len(scales[0]), reading.state_size))
        inputs = scales[1] * rng.uniform(-1, 1, (steps, len(starts), reading.input_size))
        if runtime.start is not None:
            starts[:] = runtime.start
        with np.errstate(all="ignore"):
            ours = _run(reading, starts, inputs, 0.0, rng)
            jittered = [_run(reading, starts, inputs, noise, rng) for _ in range(JITTERED_RUNS)]
            try:
                with generators_kept():
                    last, outputs = runtime.run(starts.copy(), inputs.copy())
            except Exception as error:  # a model's own code raises every kind
                said = printable(f"{type(error).__name__}: {error}")
                return Mismatch(f"it fails ({said:.160})", ran=False)
            if last is None and outputs is None:
                return Mismatch("it returns neither a state nor outputs", ran=False)
            shown = {"states": None if last is None else last[None], "outputs": outputs}
            for part, (name, theirs) in enumerate(shown.items()):
                others = np.array([run[part] for run in jittered])
                if theirs is not None and (gap := _gap(name, theirs, ours[part], others, noise)):
                    return gap
    return None


def _run(
    reading: Reading, x: Array, inputs: Array, noise: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Every state and output, with errors of relative size `noise` put in at each step."""

    def jitter(values: Array) -> Array:
        moved: Array = values + noise * (1 + np.abs(values)) * rng.choice((-1, 1), values.shape)
        return np.nan_to_num(moved)

    states, outputs = [], []
    for u in map(jitter, inputs):
        states.append(x := reading.step(jitter(x), u))
        outputs.append(reading.output(jitter(x), u))
    return np.array(states), np.array(outputs)


def _gap(name: str, theirs: Array, ours: Array, jittered: Array, noise: float) -> Mismatch | None:
    if theirs.shape[1:] != ours.shape[1:] or not 0 < len(theirs) <= len(ours):
        return Mismatch(f"its {name} have shape {theirs.shape}, not {ours.shape}", ran=False)
    spread = np.abs(jittered - ours).max(axis=0) + noise * (1 + np.abs(ours))
    allowed = np.maximum.accumulate(spread.max(axis=2, initial=0.0))[-len(theirs) :]
    gaps = np.abs(theirs - ours[-len(theirs) :]).max(axis=2, initial=0.0)
    compared = np.isfinite(gaps + allowed)  # the largest values may overflow a runtime
    if not compared.any():
        return Mismatch(f"its {name} are not finite")
    wrong = gaps[compared & (gaps > allowed)]
    if not wrong.size:
        return None
    return Mismatch(f"its {name} differ by {np.median(wrong):.2g} on random states and inputs")


def leaves(nest: Any) -> list[Any]:
    """The tensors in a runtime's nested lists and tuples."""
    nested = isinstance(nest, list | tuple)
    return [leaf for item in nest for leaf in leaves(item)] if nested else [nest]


@contextmanager
def generators_kept() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield
