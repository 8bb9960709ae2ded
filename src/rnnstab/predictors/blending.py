"""The simple predictors that run beside the network, and the shares in which all are mixed.

A linear RLS filter is mixed with persistence, and the network with the result. Each share is the
one that would have done best of late, so the whole follows whichever suits the series.
"""

from typing import Any

from rnnstab.compiling import inlined
from rnnstab.predictors import kalman
from rnnstab.predictors.layout import LINEAR, NETWORK, Memory, Plan
from rnnstab.predictors.rows import add_multiple, dot

# The share of its past that the linear filter forgets each sample.
FIRST_FADING, _LEAST_FADING, _MOST_FADING = 1e-3, 1e-4, 0.05
_FADING_STEP = 0.04
_LAG_MEMORY = 100.0  # samples
_SHARE_FORGETTING = 0.995
_STALE = 400.0


@inlined
def simple_forecasts(memory: Memory) -> tuple[float, float]:
    """The linear filter's forecast, and that mixed with persistence."""
    last = memory.windows[0, 0]
    linear = dot(memory.linear_weights, 0, memory.windows, 0, memory.linear_weights.shape[0])
    return linear, last + memory.mixes[LINEAR].share * (linear - last)


@inlined
def learn_linear(plan: Plan, memory: Memory, error: float) -> None:
    """A step of RLS whose forgetting adapts (Benveniste, Métivier and Priouret).

    `linear_trend` is where the weights would be had they taken longer steps. If errors keep
    agreeing with that, the filter lags behind a changing series, and should forget sooner.
    """
    status, covariance, trend = memory.status[0], memory.linear_covariance, memory.linear_trend
    size, line = trend.shape[0], memory.windows
    variance = kalman.least_squares(
        covariance, memory.linear_weights, line, plan.window + 1, error, 1.0 - status.fading
    )
    lean = dot(trend, 0, line, 0, size)
    step = 1.0 / variance
    add_multiple(trend, 0, (error - lean) * step, covariance, (size + 1) * size, size)
    lag = error * lean * step
    status.usual_lag += (abs(lag) - status.usual_lag) * (1.0 / _LAG_MEMORY) + 1e-100
    change = _FADING_STEP * max(-4.0, min(4.0, lag / status.usual_lag))
    status.fading = max(_LEAST_FADING, min(_MOST_FADING, status.fading * (1.0 + change)))


@inlined
def learn_shares(
    memory: Memory, target: float, network: float, linear: float, simple: float
) -> None:
    last = memory.windows[0, 0]
    _learn_share(memory.mixes[LINEAR], target - last, linear - last)
    _learn_share(memory.mixes[NETWORK], target - simple, network - simple)


@inlined
def _learn_share(mix: Any, error: float, offer: float) -> None:
    """How much of the offered correction, from none to all, would have been best of late."""
    mix.recent = 0.9 * mix.recent + error * error + offer * offer + 1e-100
    # The huge errors of a past upset must not outvote everything since.
    kept = _SHARE_FORGETTING if mix.power < _STALE * mix.recent else 0.8
    mix.cross = kept * mix.cross + error * offer + 0.5e-100
    mix.power = kept * mix.power + offer * offer + 1e-100
    mix.share = min(1.0, max(0.0, mix.cross / mix.power))
