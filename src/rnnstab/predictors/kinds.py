"""The three predictors, and the network that each one holds."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnstab import arguments, storage
from rnnstab.box import Box
from rnnstab.intervals import Array
from rnnstab.networks import NARMA, NARX, Dense, Elman, Link, Network, Pipelined, Readout
from rnnstab.networks.closed_loop import ClosedLoop, feed_back
from rnnstab.predictors import layout, scaling
from rnnstab.predictors.base import Predictor, restore
from rnnstab.predictors.layout import Memory, Plan

_STAGES = {"rls": layout.RLS, "lms": layout.LMS, None: layout.NO_STAGE, "none": layout.NO_STAGE}


@dataclass(kw_only=True, eq=False, repr=False)
class RNNPredictor(Predictor):
    """A fully connected network of `neurons`, with a linear readout of them and of the taps."""

    neurons: int = 11

    def _structure(self) -> dict[str, Any]:
        return {"neurons": arguments.whole(self.neurons, "neurons", 1, 100), "has_readout": True}

    def _network(self, plan: Plan, memory: Memory) -> Network:
        """Its input is the window. The blend is folded into the readout."""
        rows, series = memory.weights.copy(), memory.channels[0]
        if plan.blend:
            linear_share, network_share = memory.mixes["share"]
            simple = linear_share * memory.linear_weights
            simple[0] += 1 - linear_share
            rows[-1] *= network_share
            rows[-1, : len(simple)] += (1 - network_share) * simple
        rows[-1] *= series["scale"]
        rows[-1, plan.window] += series["centre"]
        taps, bias, feedback = _in_own_units(plan, memory, rows)
        readout = Readout(Dense(feedback[-1:], bias[-1:]), skip=taps[-1:])
        return Elman(
            feedback[:-1],
            taps[:-1],
            bias[:-1],
            _activation(plan),
            readout=readout,
            reset_state=memory.states[0],
        )

    @property
    def loop_(self) -> ClosedLoop:
        """`network_` fed its own predictions, from the present state: `forecaster="network"`.

        Its `input_range` is one point: a reference of zero, and any outside inputs' last values.
        """
        plan, memory = self._started.plan, self._started.memory
        series, status = memory.channels[0], memory.status.view(np.recarray)[0]
        window = series["centre"] + series["scale"] * memory.windows[0, : plan.taps]
        limits = [scaling.plausible(status, end) for end in (-math.inf, math.inf)]
        # The controller is a delay line. It acts on the reference less the output, so it negates.
        shift, head = np.eye(plan.taps, plan.taps - 1, -1), -np.eye(plan.taps, 1)
        loop = feed_back(
            self.network_,
            channels=range(plan.taps),
            controller=(shift[:-1], head[:-1], shift, head),
            saturation=limits if limits[0] < limits[1] else None,
        )
        inputs = np.repeat(np.nan_to_num(memory.channels["last"][1:]), plan.input_taps)
        held = np.concatenate([[0.0], inputs])
        start = np.concatenate([window[:1], memory.states[0], window, window[:-1]])
        return loop.replace(reset_state=start, input_range=Box(held, held))


@dataclass(kw_only=True, eq=False, repr=False)
class NARMAPredictor(Predictor):
    """One neuron that sees the taps and its own last `order` outputs."""

    order: int = 3

    def _structure(self) -> dict[str, Any]:
        return {"neurons": 1, "delays": arguments.whole(self.order, "order", 1, 1000)}

    def _network(self, plan: Plan, memory: Memory) -> Network:
        if plan.inputs:
            return _with_inputs(plan, memory)
        taps, bias, feedback = _in_own_units(plan, memory, memory.weights)
        readout = _fixed_readout(plan, memory, 1)
        return NARMA(feedback[0], taps[0], bias[0], _activation(plan), readout=readout)


@dataclass(kw_only=True, eq=False, repr=False)
class PRNNPredictor(Predictor):
    """Haykin and Li's pipeline of `modules` networks that share their weights, and a linear stage.

    In a gradient step, module i's squared error counts `module_weight ** (i - 1)` times. The
    `stage` ("rls", "lms" or None) filters the last `stage_taps` outputs, with `stage_forgetting` or
    the step `stage_rate`.
    """

    neurons: int = 3
    modules: int = 5
    module_weight: float = 0.9
    stage: str | None = "rls"
    stage_taps: int = 8
    stage_rate: float = 0.01
    stage_forgetting: float = 0.999

    @property
    def stage_weights_(self) -> Array:
        """The linear stage's weights, newest output first."""
        return self._started.memory.stage_weights[: self._started.plan.stage_taps].copy()

    def _structure(self) -> dict[str, Any]:
        return {
            "neurons": arguments.whole(self.neurons, "neurons", 1, 100),
            "modules": arguments.whole(self.modules, "modules", 1, 200),
            "module_weight": arguments.between(self.module_weight, "module_weight", 0.05, 1.0),
            "stage": arguments.choice(self.stage, "stage", _STAGES),
            "stage_taps": arguments.whole(self.stage_taps, "stage_taps", 1, 1000),
            "stage_rate": arguments.between(self.stage_rate, "stage_rate", 0.0, 100.0),
            "stage_forgetting": arguments.between(
                self.stage_forgetting, "stage_forgetting", 0.5, 1.0
            ),
        }

    def _network(self, plan: Plan, memory: Memory) -> Network:
        if plan.inputs:
            return _with_inputs(plan, memory)
        W = np.column_stack(_in_own_units(plan, memory, memory.weights))
        return Pipelined(
            W, plan.modules, _activation(plan), readout=_fixed_readout(plan, memory, 1)
        )


def load(path: storage.PathLike) -> Predictor:
    """Open a file that a predictor's `save` wrote. It goes on exactly where it stopped."""
    kinds: list[type[Predictor]] = [NARMAPredictor, RNNPredictor, PRNNPredictor]
    return restore(path, {kind.__name__: kind for kind in kinds})


def _activation(plan: Plan) -> str:
    return "logistic" if plan.logistic else "tanh"


def _in_own_units(plan: Plan, memory: Memory, rows: Array) -> tuple[Array, Array, Array]:
    """The taps, bias and feedback of weights that act on unscaled samples."""
    channels = np.repeat(memory.channels, [plan.taps] + [plan.input_taps] * plan.inputs)
    # A channel that has never varied has no scale yet, and its scaled samples are all zero.
    varied = (channels["variance"] > 0) | (not plan.scaling)
    taps = rows[:, : plan.window] * varied / channels["scale"]
    bias = rows[:, plan.window] - taps @ channels["centre"]
    return taps, bias, rows[:, layout.feedback_columns(plan)]


def _fixed_readout(plan: Plan, memory: Memory, neurons: int) -> Readout:
    gain = memory.channels["scale"][0] * plan.gain
    offset = memory.channels["centre"][0] - gain * plan.rest
    return Readout(Dense(gain * np.eye(1, neurons), [offset]))


def _with_inputs(plan: Plan, memory: Memory) -> Network:
    """A perceptron or pipeline whose input is the window: a layer a module, the last one first."""
    taps, bias, feedback = _in_own_units(plan, memory, memory.weights)
    links = []
    for layer in range(1, plan.modules + 1):
        links.append(Link(layer, 0, plan.modules - layer, taps))
        for delay, block in enumerate(np.hsplit(feedback, plan.delays), 1):
            chained = block * np.eye(1, plan.neurons) * (layer > 1)
            links.append(Link(layer, layer, delay, block - chained))
            if layer > 1:
                links.append(Link(layer, layer - 1, 0, chained))
    readout = _fixed_readout(plan, memory, plan.neurons)
    return NARX(links, [bias] * plan.modules, [_activation(plan)] * plan.modules, readout=readout)
