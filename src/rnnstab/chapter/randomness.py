"""Maps drawn at random, which need only contract on average (Diaconis and Freedman, 1999)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arguments, arrays
from rnnstab.arguments import whole
from rnnstab.chapter.bounds import Condition, reciprocal
from rnnstab.errors import InputError
from rnnstab.intervals import Array


@dataclass(frozen=True, kw_only=True)
class AverageContraction(Condition):
    """The test `exp(E log K) < 1`, under which two runs that share their maps almost surely merge.

    `value` is the typical rate at which they do. Their mean gap is sure to fall if `mean < 1`.
    """

    mean_log: float
    mean: float


def contraction_on_average(
    lipschitz: ArrayLike, probabilities: ArrayLike | None = None
) -> AverageContraction:
    """Test independently drawn maps with these Lipschitz constants, equally likely by default."""
    constants = arrays.numbers(lipschitz, "lipschitz").ravel()
    if not constants.size or (constants < 0).any():
        raise InputError("lipschitz must be one or more constants, none of them negative.")
    odds = _odds(probabilities, len(constants))
    constants, odds = constants[odds > 0], odds[odds > 0]
    mean_log = float(odds @ np.log(constants)) if constants.all() else -math.inf
    rate, mean = math.exp(mean_log), float(odds @ constants)
    return AverageContraction(
        "contraction on average", rate, reciprocal(rate), mean_log=mean_log, mean=mean
    )


def iterate_random(
    maps: Sequence[Callable[[Any], ArrayLike]],
    x0: ArrayLike,
    steps: int,
    *,
    probabilities: ArrayLike | None = None,
    seed: int = 0,
) -> Array:
    """The start and the iterates under maps drawn independently. Equal seeds draw equal maps."""
    if not isinstance(maps, Sequence) or not maps or not all(map(callable, maps)):
        raise InputError("maps must be a list of one or more functions.")
    start, steps = arrays.numbers(x0, "x0"), whole(steps, "steps")
    random = np.random.default_rng(arguments.seed(seed))
    path = np.empty((steps + 1, *start.shape))
    path[0] = start
    for k, drawn in enumerate(random.choice(len(maps), steps, p=_odds(probabilities, len(maps)))):
        y = arrays.numbers(maps[drawn](path[k].copy()), f"The result of map {drawn}")
        if y.shape != start.shape:
            raise InputError(f"Map {drawn} changed the shape from {start.shape} to {y.shape}.")
        path[k + 1] = y
    return path


def _odds(probabilities: ArrayLike | None, size: int) -> Array:
    odds = arrays.vector(
        1 / size if probabilities is None else probabilities, "probabilities", size
    )
    if (odds < 0).any() or abs(odds.sum() - 1) > 1e-6:
        raise InputError("probabilities must sum to 1, with none of them negative.")
    normalised: Array = odds / odds.sum()
    return normalised
