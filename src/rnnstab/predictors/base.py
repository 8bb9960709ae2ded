"""What the three predictors share: their methods, fitted attributes and file."""

import dataclasses
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from rnnstab import arguments, arrays, storage
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.predictors import fitting, layout, running
from rnnstab.predictors import series as data
from rnnstab.predictors.forecasting import backtest, rollouts
from rnnstab.predictors.forecasting.combination import FEWEST_SAMPLES, Forecaster
from rnnstab.predictors.forecasting.history import KEPT, History
from rnnstab.predictors.forecasting.outlook import (
    LEVEL,
    HorizonWarning,
    Outlook,
    checked_level,
    history_for,
)
from rnnstab.predictors.layout import Memory, Plan
from rnnstab.predictors.running import Progress
from rnnstab.predictors.settings import MAX_WEIGHTS, Settings, differences

FORMAT_KIND, FORMAT_VERSION = "predictor", 2
MAX_JACOBIAN, MAX_FORECAST = 2**28, 10**8
# The settings that can change between calls, without starting again.
_ADJUSTABLE = {"method", "learning_rate", "drift", "iterations", "batch_size", "stage_rate"}
_ADJUSTABLE |= {"forecaster", "seasons"}
_FEWEST_TARGETS = 4


class NotFittedError(InputError, AttributeError):
    """The predictor has seen no samples yet."""


@dataclass(eq=False)
class _State:
    """A started predictor. `settings` are those that `plan` was made from."""

    settings: dict[str, Any]
    plan: Plan
    memory: Memory
    samples: int = 0
    iterations: int = 0
    input_names: tuple[str, ...] | None = None
    tail: Any = None  # the last few predictions, if they had a pandas index
    history: History = field(default_factory=History)
    forecaster: Forecaster | None = None  # of this history and these settings, once it is needed


class Predictor(Settings):
    """A one-step predictor of a series. `Settings` lists the keywords that every kind takes."""

    @abstractmethod
    def _network(self, plan: Plan, memory: Memory) -> Network: ...

    def fit(self, series: Any, *, inputs: Any = None, progress: Progress | None = None) -> Self:
        """Start afresh, and train on `series`. The state is left at its end.

        The first `batch_size` samples go to Levenberg-Marquardt, and any others are learned online.
        """
        columns = data.as_columns(series, inputs)
        state = self._start(inputs, len(columns) - 1)
        plan, present = state.plan, ~np.isnan(columns[0])
        if present.sum() < (fewest := self.fewest_samples()):
            raise InputError(
                f"The series has {present.sum()} samples; fit needs {fewest} "
                f"for {plan.taps} taps. Give more, use fewer taps, or call filter."
            )
        # A silent or missing opening teaches nothing, and must not use up the batch.
        change = int((present & (columns[0] != columns[0][present.argmax()])).argmax())
        first = max(int(present.argmax()), change - plan.taps)
        size = arguments.whole(self.batch_size, "batch_size", fewest, MAX_JACOBIAN // plan.size)
        batch = [column[first : first + size] for column in columns]
        iterations = arguments.whole(self.iterations, "iterations", 0, 10**6)
        state.iterations = fitting.fit(plan, state.memory, batch, iterations, progress)
        rest = [column[first + size :] for column in columns]
        running.run(plan, state.memory, rest, progress=progress)
        self._finish(state, series, columns, columns[0])
        return self

    def filter(
        self,
        series: Any,
        *,
        inputs: Any = None,
        learn: bool = True,
        progress: Progress | None = None,
    ) -> Any:
        """Predict each sample from those before it, going on from the current state.

        A NaN is predicted through, and teaches nothing. `learn=False` holds every weight and scale.
        """
        columns = data.as_columns(series, inputs)
        if learn and not self.__sklearn_is_fitted__():
            state = self._start(inputs, len(columns) - 1)
        else:
            state = self._resume(inputs, len(columns) - 1)
        out = running.run(state.plan, state.memory, columns, learn=bool(learn), progress=progress)
        self._finish(state, series, columns, out)
        return data.labelled(out, series)

    def fewest_samples(self) -> int:
        """How many samples `fit` needs."""
        return arguments.whole(self.taps, "taps", 1, MAX_WEIGHTS) + _FEWEST_TARGETS

    def partial_fit(self, series: Any, *, inputs: Any = None) -> Self:
        """Learn online from `series`, as `filter` does."""
        self.filter(series, inputs=inputs)
        return self

    def forecast(self, steps: int, *, inputs: Any = None) -> Any:
        """The next `steps` samples. The predictor is left as it was.

        Outside inputs that are not given keep their last values.
        """
        state, future = self._future(steps, inputs)
        if not self._forecasting()[1]:
            values = rollouts.rollout(state.plan, state.memory, steps, future)
            return data.continued(values, state.tail)
        outlook = self.outlook(steps, inputs=inputs)
        if outlook.too_far:
            warnings.warn(outlook.too_far, HorizonWarning, stacklevel=2)
        return data.continued(outlook.values, state.tail)

    def interval(self, steps: int, level: float = LEVEL, *, inputs: Any = None) -> tuple[Any, Any]:
        """(low, high) around `forecast(steps)`. Each step's holds with probability `level`."""
        low, high = self.outlook(steps, inputs=inputs).interval(level)
        return data.continued(low, self._started.tail), data.continued(high, self._started.tail)

    def outlook(self, steps: int, *, inputs: Any = None) -> Outlook:
        """The forecast as an array, with its seasons, its lags and each model's share in it."""
        state, future = self._future(steps, inputs)
        if state.forecaster is None:
            columns = state.history.columns(1 + state.plan.inputs)
            state.forecaster = Forecaster(columns, state.plan.input_delay, *self._forecasting())
        return state.forecaster.outlook(state.plan, state.memory, int(steps), future)

    def backtest(
        self,
        series: Any,
        steps: int,
        *,
        inputs: Any = None,
        origins: int = backtest.ORIGINS,
        level: float = LEVEL,
        progress: Progress | None = None,
    ) -> backtest.Backtest:
        """Forecast `steps` from several origins in the second half of `series`.

        A fresh predictor with these settings is fitted up to the first origin, and learns online
        from there. `inputs` count as known in advance. This predictor is left as it was.
        """
        samples, *others = data.as_columns(series, inputs)
        steps, level = arguments.whole(steps, "steps", 1), checked_level(level)
        present = np.flatnonzero(~np.isnan(samples))
        needed = max(history_for(steps), self.fewest_samples(), FEWEST_SAMPLES)
        result = None
        if len(present) >= needed + steps:
            first = int(present[max(needed, len(present) // 2) - 1]) + 1
            table = np.column_stack(others) if others else None
            fresh = type(self)(**self.get_params())
            places = backtest.spread_origins(
                first, int(present[-1]) + 1, steps, arguments.whole(origins, "origins", 1)
            )
            fresh.fit(samples[:first], inputs=None if table is None else table[:first])
            _, result = backtest.roll(
                fresh, samples, table, first, places, steps, level, True, progress
            )
        if result is None:
            raise InputError(
                f"A horizon of {steps:,} is longer than the history supports: its backtest needs "
                f"{needed + steps:,} samples with no long gap, and a predictor keeps {KEPT:,}. "
                f"The series has {len(present):,}. Ask for fewer steps, or give a longer series."
            )
        return result

    def score(self, series: Any, *, inputs: Any = None) -> float:
        """The prediction gain in dB that `filter` would reach. The predictor is left as it was."""
        columns = data.as_columns(series, inputs)
        state = self._resume(inputs, len(columns) - 1)
        memory = layout.copied(state.plan, state.memory)
        return data.prediction_gain(columns[0], running.run(state.plan, memory, columns))

    def save(self, path: storage.PathLike) -> None:
        """Write a versioned `.npz`, from which `rnnstab.predict.load` resumes exactly."""
        state = self._current()
        content = {
            "kind": type(self).__name__,
            "settings": state.settings,
            "inputs": state.plan.inputs,
            "memory": layout.lasting(state.memory),
            "history": state.history.columns(1 + state.plan.inputs),
            "progress": [state.samples, state.iterations, state.input_names],
        }
        storage.write(path, FORMAT_KIND, FORMAT_VERSION, content)

    @property
    def network_(self) -> Network:
        """The recurrent network as it is now, in the series' own units."""
        return self._network(self._started.plan, self._started.memory)

    @property
    def weights_(self) -> Array:
        """A row `[taps, bias, feedback]` for each neuron and then any readout, in scaled units."""
        return self._unpadded(self._started.memory.weights)

    @property
    def gradient_(self) -> Array:
        """The gradient in `weights_` of the last sample's cost, right after learning from it."""
        plan, memory = self._started.plan, self._started.memory
        emphasis = plan.module_weight ** np.arange(plan.modules) * memory.known[0]
        return self._unpadded(-2 * (emphasis * memory.errors) @ memory.slopes)

    @property
    def network_share_(self) -> float:
        """The network's share of the next prediction, from 0 to 1."""
        state = self._started
        return float(state.memory.mixes["share"][layout.NETWORK]) if state.plan.blend else 1.0

    @property
    def n_samples_seen_(self) -> int:
        return self._started.samples

    @property
    def n_iter_(self) -> int:
        """How many iterations `fit` took."""
        return self._started.iterations

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        accepted = InputTags(one_d_array=True, allow_nan=True)
        return Tags(None, TargetTags(required=False), input_tags=accepted)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # A copy gets memory of its own, writable even if it was unpickled from a memory map.
        vars(self).update(attributes)
        if self.__sklearn_is_fitted__():
            memory = layout.copied(self._started.plan, self._started.memory)
            self._state: _State = dataclasses.replace(self._started, memory=memory)

    @property
    def _started(self) -> _State:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("The predictor has seen no samples. Call fit or filter first.")
        return self._state

    def _start(self, inputs: Any, count: int) -> _State:
        plan = self._plan(count)
        weights = running.random_weights(plan, arguments.seed(self.seed))
        if self.initial_weights is not None:
            used = layout.feedback_columns(plan).stop
            given = arrays.matrix(self.initial_weights, "initial_weights", len(weights), used)
            weights[:, :used] = arrays.dense(given)
        memory = running.start(plan, weights)
        return _State(self._settings(), plan, memory, input_names=_names(inputs))

    def _current(self) -> _State:
        """The state, with any settings that have been adjusted since."""
        state, settings = self._started, self._settings()
        if changed := differences(settings, state.settings):
            if fixed := [name for name in changed if name not in _ADJUSTABLE]:
                raise InputError(f"{fixed[0]} has changed since the predictor started. Call fit.")
            state.plan, state.settings = self._plan(state.plan.inputs), settings
            state.forecaster = None
        return state

    def _resume(self, inputs: Any, count: int) -> _State:
        state, names = self._current(), _names(inputs)
        if count != state.plan.inputs:
            raise InputError(f"The predictor takes {state.plan.inputs} inputs, but got {count}.")
        if names and state.input_names and names != state.input_names:
            raise InputError(f"inputs must have the columns {state.input_names}, in that order.")
        return state

    def _future(self, steps: int, inputs: Any) -> tuple[_State, Array | None]:
        """The state, and any inputs as (k, steps)."""
        gap = np.broadcast_to(np.nan, arguments.whole(steps, "steps", 0, MAX_FORECAST))
        if inputs is None:
            return self._current(), None
        future = np.array(data.as_columns(gap, inputs)[1:])
        return self._resume(inputs, len(future)), future

    def _finish(self, state: _State, series: Any, columns: list[Array], values: Array) -> None:
        state.samples += len(values)
        if len(values):
            state.history, state.forecaster = state.history.extended(columns), None
            last, indexed = slice(-data.TAIL, None), data.is_pandas(series)
            state.tail = data.labelled(values[last].copy(), series.iloc[last]) if indexed else None
        if state.samples:
            self._state = state

    def _settings(self) -> dict[str, Any]:
        settings = self.get_params()
        if self.initial_weights is not None:
            settings["initial_weights"] = arrays.numbers(self.initial_weights, "initial_weights")
        settings["seasons"] = None if self.seasons is None else self._forecasting()[0]
        return settings

    def _unpadded(self, weights: Array) -> Array:
        plan = self._started.plan
        return weights.reshape(-1, plan.width)[:, : layout.feedback_columns(plan).stop].copy()


def restore(path: storage.PathLike, kinds: Mapping[str, type[Predictor]]) -> Predictor:
    """Rebuild what `Predictor.save` wrote."""
    content = storage.read(path, FORMAT_KIND, FORMAT_VERSION, {})
    try:
        if "history" not in content:
            content = _from_format_1(content)
        predictor = kinds[content["kind"]](**content["settings"])
        plan = predictor._plan(arguments.whole(content["inputs"], "inputs", 0, MAX_WEIGHTS))
        memory = layout.filled(plan, content["memory"])
        samples, iterations, names = content["progress"]
        settings = predictor._settings()
        history = History.of(content["history"], 1 + plan.inputs)
        predictor._state = _State(
            settings, plan, memory, int(samples), int(iterations), names, history=history
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a well-formed predictor file ({error!s:.100}).") from error
    return predictor


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """It kept no history, and its forecast was the network's."""
    settings = content["settings"] | {"forecaster": "network"}
    return content | {"settings": settings, "history": np.zeros((1 + content["inputs"], 0))}


def _names(inputs: Any) -> tuple[str, ...] | None:
    return tuple(map(str, inputs.columns)) if hasattr(inputs, "columns") else None
