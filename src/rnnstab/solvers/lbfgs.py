"""L-BFGS. SciPy's takes longer to import, and to keep its books, than our objectives take."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeAlias

from rnnstab.solvers.riccati import Floats

Pairs: TypeAlias = deque[tuple[Floats, Floats, float]]


def descend(
    objective: Callable[[Floats], tuple[float, Floats]],
    x: Floats,
    first_length: Callable[[float, float], float],
    backtracks: int,
) -> Iterator[tuple[Floats, float]]:
    """The start and each better point, with their values. The caller decides when to stop.

    `objective` gives a value and its gradient. `first_length` turns the value and the gradient's
    norm into the length of a step taken before any curvature is known.
    """
    value, gradient = objective(x)
    pairs: Pairs = deque(maxlen=8)
    yield x, value
    while (norm := float(gradient @ gradient) ** 0.5) > 0:
        if pairs:
            step = -_inverse_hessian_times(gradient, pairs)
        else:
            step = -gradient * (first_length(value, norm) / norm)
        for _ in range(backtracks):
            new_value, new_gradient = objective(x + step)
            if new_value <= value + 1e-4 * (gradient @ step):
                break
            step = step / 3
        else:
            return
        change = new_gradient - gradient
        if (curvature := float(change @ step)) > 0:
            pairs.append((step, change, curvature))
        x, value, gradient = x + step, new_value, new_gradient
        yield x, value


def _inverse_hessian_times(gradient: Floats, pairs: Pairs) -> Floats:
    result, shares = gradient.copy(), []
    for step, change, curvature in reversed(pairs):
        shares.append(step @ result / curvature)
        result -= shares[-1] * change
    _, change, curvature = pairs[-1]
    result *= curvature / (change @ change)
    for step, change, curvature in pairs:
        result += (shares.pop() - change @ result / curvature) * step
    return result
