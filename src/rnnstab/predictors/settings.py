"""The settings that every predictor has, kept as scikit-learn expects and checked on use."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rnnstab import arguments, arrays
from rnnstab.errors import InputError
from rnnstab.predictors import layout
from rnnstab.predictors.forecasting.history import KEPT
from rnnstab.predictors.layout import Plan

MAX_WEIGHTS, MAX_SENSITIVITIES = 2048, 2**24
METHODS = {
    "kalman": layout.KALMAN,
    "gradient": layout.GRADIENT,
    "normalised": layout.NORMALISED,
    "normalized": layout.NORMALISED,
}
_FORECASTERS = {"combined": True, "network": False}
_MOST_SEASONS = 8
_SWITCH = {True: True, False: False}


@dataclass(kw_only=True, eq=False, repr=False)
class Settings(ABC):
    """Keywords of every predictor.

    - `taps`, `input_taps`: past samples of the series, and of each outside input, in the window.
    - `input_delay`: 1, or 0 to let row k of the inputs help to predict sample k.
    - `activation`: "tanh" or "logistic".
    - `rate`: the contraction rate that is kept. 0 holds the feedback at zero, and None frees it.
    - `method`: online learning by "kalman", "gradient" or "normalised" steps.
    - `learning_rate`: of the gradient methods.
    - `drift`: how far the Kalman filter expects the weights to wander in a sample, as a variance.
    - `iterations`, `batch_size`: the most iterations and samples of Levenberg-Marquardt.
    - `scaling`: scale the series, set spikes aside, and keep predictions within reach of its range.
    - `blend`: mix in a linear RLS filter and persistence, where they have lately done better.
    - `forecaster`: "combined" weighs the network against models of trend, seasons and lags.
      "network" only feeds the predictions back.
    - `seasons`: their periods in samples, which need not be whole. By default they are sought.
    - `initial_weights`: in the shape of `weights_`. By default they are drawn from `seed`.
    """

    taps: int = 12
    input_taps: int | None = None
    input_delay: int = 1
    activation: str = "tanh"
    rate: float | None = 0.99
    method: str = "kalman"
    learning_rate: float | None = None
    drift: float = 1e-7
    iterations: int = 50
    batch_size: int = 10_000
    scaling: bool = True
    blend: bool = True
    forecaster: str = "combined"
    seasons: Any = None
    initial_weights: Any = None
    seed: int = 0

    @abstractmethod
    def _structure(self) -> dict[str, Any]:
        """The fields of the plan that depend on the kind of predictor."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, by name."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def set_params(self, **settings: Any) -> Self:
        """Change settings. They are checked when next used."""
        known = self.get_params()
        if unknown := [name for name in settings if name not in known]:
            raise InputError(f"There is no setting {unknown[0]!r}; use {', '.join(known)}.")
        vars(self).update(settings)
        return self

    def __repr__(self) -> str:
        defaults, settings = type(self)().get_params(), self.get_params()
        changed = (f"{name}={settings[name]!r}" for name in differences(settings, defaults))
        return f"{type(self).__name__}({', '.join(changed)})"

    def _forecasting(self) -> tuple[tuple[float, ...] | None, bool]:
        """The periods of the seasons, if they are given, and whether models are combined."""
        combined = arguments.choice(self.forecaster, "forecaster", _FORECASTERS)
        if self.seasons is None:
            return None, combined
        periods = arrays.numbers(self.seasons, "seasons").ravel().tolist()
        if len(periods) > _MOST_SEASONS:
            raise InputError(f"seasons takes at most {_MOST_SEASONS} periods, not {len(periods)}.")
        return tuple(arguments.between(p, "Each of seasons", 2, KEPT) for p in periods), combined

    def _plan(self, inputs: int) -> Plan:
        self._forecasting()
        fields: dict[str, Any] = {
            "delays": 1,
            "modules": 1,
            "has_readout": False,
            "module_weight": 1.0,
            "stage": layout.NO_STAGE,
            "stage_taps": 0,
            "stage_rate": 0.0,
            "stage_forgetting": 1.0,
        } | self._structure()
        taps = arguments.whole(self.taps, "taps", 1, MAX_WEIGHTS)
        input_taps = max(2, taps // max(inputs, 1))
        if self.input_taps is not None:
            input_taps = arguments.whole(self.input_taps, "input_taps", 1, MAX_WEIGHTS)
        window, fed_back = taps + inputs * input_taps, fields["neurons"] * fields["delays"]
        width = layout.padded(window + 1 + fed_back)
        size = (fields["neurons"] + fields["has_readout"]) * width
        if size > MAX_WEIGHTS or fields["modules"] * fed_back * size > MAX_SENSITIVITIES:
            raise InputError(
                f"These settings need {size:,} weights in {fields['modules']} module(s); the limit "
                f"is {MAX_WEIGHTS:,}, less with many modules. Use fewer neurons, taps or inputs."
            )
        method = arguments.choice(self.method, "method", METHODS)
        learning_rate = 0.02 / (window + 1) if method == layout.GRADIENT else 0.2
        if self.learning_rate is not None:
            limit = 2.0 if method == layout.NORMALISED else math.inf
            learning_rate = arguments.between(
                self.learning_rate, "learning_rate", 0.0, limit, below=True
            )
        logistic = arguments.choice(
            self.activation, "activation", {"tanh": False, "logistic": True, "sigmoid": True}
        )
        scaling, blend = (
            arguments.choice(self.scaling, "scaling", _SWITCH),
            arguments.choice(self.blend, "blend", _SWITCH),
        )
        # An output neuron's range is made to span eight standard deviations on either side.
        squeezed = scaling and not fields["has_readout"]
        return Plan(
            taps=taps,
            inputs=inputs,
            input_taps=input_taps,
            input_delay=arguments.whole(self.input_delay, "input_delay", 0, 1),
            window=window,
            width=width,
            size=size,
            logistic=logistic,
            rate=math.inf
            if self.rate is None
            else arguments.between(self.rate, "rate", 0.0, 1.0, below=True),
            method=method,
            learning_rate=learning_rate,
            drift=arguments.between(self.drift, "drift", 0.0, 1.0),
            scaling=scaling,
            blend=blend,
            gain=(16.0 if logistic else 8.0) if squeezed else 1.0,
            rest=0.5 if logistic and squeezed else 0.0,
            **fields,
        )


def differences(new: dict[str, Any], old: dict[str, Any]) -> list[str]:
    return [
        name
        for name, value in new.items()
        if value is not old[name] and not np.array_equal(value, old[name])
    ]
