"""Contraction of an interval (eqs. 7.4 to 7.10) and stages in series (eqs. 7.37 to 7.39).

A stage is an activation, a `Dense` layer, or a network under a constant input. Images and slopes
are enclosed in interval arithmetic, rounding included.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arguments, arrays
from rnnstab.arguments import whole
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.intervals.rounding import above, quiet
from rnnstab.networks import Activation, Dense, Network, Readout
from rnnstab.program.activations import as_activation
from rnnstab.program.differentials import enclose_jacobian
from rnnstab.program.evaluation import enclose_step, step
from rnnstab.program.operations import INPUT, STATE, Builder, Program, Value

Stage: TypeAlias = Activation | str | Dense | Network

MAX_STAGES = 100_000
_SAMPLES = 4097


@dataclass(frozen=True)
class Contraction:
    """Whether a map sends an interval into itself, with slopes below 1 in the max norm.

    `proved` is False for a plain function, which can only be sampled.
    """

    image: tuple[Any, Any]
    maps_into_itself: bool
    lipschitz: float
    proved: bool

    @property
    def holds(self) -> bool:
        return self.maps_into_itself and self.lipschitz < 1

    def __bool__(self) -> bool:
        return self.holds


@dataclass(frozen=True)
class _Map:
    program: Program
    u: Array
    keeps_sign: bool = False

    @property
    def size(self) -> int:
        return sum(map(len, self.program.outputs))

    def image(self, box: Interval) -> Interval:
        image = enclose_step(self.program, box, Interval.of(self.u))
        if not self.keeps_sign:
            return image
        # Rounding outward would push the image of an interval that ends at zero across it.
        signs = Interval(np.where(box.low < 0, -np.inf, 0.0), np.where(box.high > 0, np.inf, 0.0))
        return image.meet(signs)

    @quiet
    def lipschitz(self, box: Interval) -> float:
        sizes = enclose_jacobian(self.program, box, Interval.of(self.u)).magnitude
        largest = above(sizes.sum(axis=1), sizes.shape[1]).max()
        return float(np.fmin(largest, np.inf))


def _as_map(stage: Stage, size: int, input: ArrayLike | None) -> _Map:
    """`size` is how many values the stage is given, which an activation needs to know."""
    if isinstance(stage, Network):
        return _Map(arguments.small_network(stage).program, arguments.one_input(stage, input))
    ops = Builder()
    if isinstance(stage, Dense):
        size = stage.W.shape[1]
        y = Readout(stage).equations(ops, Value(STATE, 0, size), Value(INPUT, 0, 0))
        return _Map(Program(size, 0, tuple(ops.operations), (y,)), np.zeros(0))
    activation = as_activation(stage)
    shape = activation.shape
    size = np.size(shape.slope) if size == 1 else size
    y = ops.activate(as_activation(stage, size), Value(STATE, 0, size))
    rises = np.min(activation.slope_range[0]) >= 0
    keeps_sign = bool(rises and not (shape.shift or shape.offset or activation(0.0).any()))
    return _Map(Program(size, 0, tuple(ops.operations), (y,)), np.zeros(0), keeps_sign)


def _chain(stages: Stage | Sequence[Stage], size: int, input: ArrayLike | None) -> list[_Map]:
    maps: list[_Map] = []
    several = isinstance(stages, Sequence) and not isinstance(stages, str)
    listed: Any = stages if several else [stages]
    for number, stage in enumerate(listed, 1):
        maps.append(_as_map(stage, size, input))
        wanted = maps[-1].program.state_size
        if size != wanted and (number, size) != (1, 1):
            raise InputError(f"Stage {number} takes {wanted} values, but is given {size}.")
        size = maps[-1].size
    if not maps:
        raise InputError("There must be at least one stage.")
    return maps


def _repeated(maps: list[_Map], depth: int) -> list[_Map]:
    depth = whole(depth, "depth")
    if depth * len(maps) > MAX_STAGES:
        raise InputError(f"{depth * len(maps):,} stages is past the limit of {MAX_STAGES:,}.")
    if depth > 1 and maps[-1].size != maps[0].program.state_size:
        raise InputError("To be repeated, the stages must put out as many values as they take.")
    return maps * depth


def _ends(low: ArrayLike, high: ArrayLike) -> Interval:
    a, b = arrays.numbers(low, "low", infinite=True), arrays.numbers(high, "high", infinite=True)
    if max(a.ndim, b.ndim) > 1 or (a.ndim == b.ndim and a.shape != b.shape) or not a.size * b.size:
        raise InputError("low and high must be numbers, or vectors of one length.")
    if ((a > b) | (a == np.inf) | (b == -np.inf)).any():
        raise InputError("The interval is empty: low must be at most high.")
    return Interval(*np.broadcast_arrays(np.atleast_1d(a), np.atleast_1d(b)))


def _start(
    stages: Stage | Sequence[Stage], low: ArrayLike, high: ArrayLike, input: ArrayLike | None
) -> tuple[list[_Map], Interval]:
    box = _ends(low, high)
    maps = _chain(stages, len(box.low), input)
    size = maps[0].program.state_size
    return maps, Interval(np.broadcast_to(box.low, size), np.broadcast_to(box.high, size))


def _images(maps: list[_Map], box: Interval) -> Iterator[Interval]:
    for stage in maps:
        box = stage.image(box)
        yield box


def _plain(box: Interval) -> tuple[Any, Any]:
    return (float(box.low[0]), float(box.high[0])) if len(box.low) == 1 else (box.low, box.high)


def nest(
    stages: Stage | Sequence[Stage],
    x: ArrayLike,
    depth: int = 1,
    *,
    input: ArrayLike | None = None,
) -> Array:
    """`x` after the stages in series, all repeated `depth` times.

    Vectors lie along the last axis. Stages of one value are applied to each entry of `x`.
    """
    values = arrays.numbers(x, "x")
    maps = _chain(stages, 1, input)
    size = maps[0].program.state_size
    if size > 1 and values.shape[-1:] != (size,):
        raise InputError(f"The first stage takes {size} values, but x has shape {values.shape}.")
    y = values[..., None] if size == 1 else values
    for stage in _repeated(maps, depth):
        y = step(stage.program, y, stage.u)
    return y[..., 0] if size == y.shape[-1] == 1 else y


def nested_intervals(
    stages: Stage | Sequence[Stage],
    low: ArrayLike,
    high: ArrayLike,
    depth: int = 1,
    *,
    input: ArrayLike | None = None,
) -> list[tuple[Any, Any]]:
    """The (low, high) that holds the image of [low, high] after each stage, of `depth` rounds."""
    maps, box = _start(stages, low, high, input)
    return [_plain(image) for image in _images(_repeated(maps, depth), box)]


def nested_lipschitz(
    stages: Stage | Sequence[Stage],
    low: ArrayLike = -np.inf,
    high: ArrayLike = np.inf,
    depth: int = 1,
    *,
    input: ArrayLike | None = None,
) -> float:
    """A max-norm Lipschitz constant of the stages in series on [low, high]: at most Π L ‖W‖."""
    maps, box = _start(stages, low, high, input)
    return _through(_repeated(maps, depth), box)[1]


@quiet
def _through(maps: list[_Map], box: Interval) -> tuple[Interval, float]:
    product = np.ones(())
    for stage in maps:
        product, box = above(product * stage.lipschitz(box), 1), stage.image(box)
    return box, float(product)


def stages_needed(
    stages: Stage | Sequence[Stage],
    low: ArrayLike,
    high: ArrayLike,
    tol: float,
    *,
    input: ArrayLike | None = None,
    max_depth: int = 1000,
) -> int | None:
    """The depth at which the image of [low, high] is no wider than `tol`; None if none is found.

    If the interval holds a fixed point, every output is then within `tol` of it.
    """
    tol = arguments.positive(tol, "tol")
    maps, box = _start(stages, low, high, input)
    images = itertools.chain([box], _images(_repeated(maps, max_depth), box))
    for depth, image in enumerate(itertools.islice(images, 0, None, len(maps))):
        if image.is_bounded and (2 * image.radius <= tol).all():
            return depth
    return None


def contracts(
    function: Stage | Sequence[Stage] | Callable[[float], float],
    low: ArrayLike,
    high: ArrayLike,
    *,
    input: ArrayLike | None = None,
) -> Contraction:
    """Test whether a map contracts [low, high], and so has exactly one fixed point there."""
    if callable(function) and not isinstance(function, Activation):
        return _sampled(function, _ends(low, high))
    maps, box = _start(function, low, high, input)
    image, lipschitz = _through(maps, box)
    inside = image.low.shape == box.low.shape and bool(image.within(box).all())
    return Contraction(_plain(image), inside, lipschitz, proved=True)


def _sampled(function: Callable[[float], float], box: Interval) -> Contraction:
    low, high = _plain(box)
    if len(box.low) > 1 or not box.is_bounded or low == high:
        raise InputError("A plain function is sampled, so give two finite numbers, low < high.")
    x = np.unique(np.linspace(low, high, _SAMPLES))
    y = arrays.vector([function(point) for point in x], "The map's result", len(x))
    image = float(y.min()), float(y.max())
    chords = np.diff(y) / np.diff(x)
    # Chords are flatter than the curve: allow for what the slope changes from one to the next.
    slope = float(np.abs(chords).max() + np.abs(np.diff(chords)).max(initial=0))
    return Contraction(image, low <= image[0] and image[1] <= high, slope, proved=False)
