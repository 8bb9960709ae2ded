"""Fit stable weights to the outputs of another network, until the held-out error stops falling."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from rnnstab.budget import Budget
from rnnstab.intervals import Array
from rnnstab.intervals.rounding import quiet
from rnnstab.mending import weights
from rnnstab.mending.descent import WARM_UP, Adam, schedule
from rnnstab.mending.imitation import Imitation, Slope, size_of, tamed
from rnnstab.mending.parametrisations import Parametrisation
from rnnstab.mending.tape import NUMPY, Parameters, gradients, leaves
from rnnstab.mending.template import Template
from rnnstab.networks import Dense, Network
from rnnstab.program.adjoint import pull_back_run
from rnnstab.program.weights import refilled, weights_of

T = TypeVar("T")

PACE = 0.03  # the learning rate, relative to the size of an array's entries
LOG_SIZE = 0.5  # the size taken for logarithms
TURN_STEPS, JUDGE_STEPS = 10, 100  # between new axes for Adam, and between looks at the error
# The pace is cut whenever so many looks gain less than this, and the fit ends after the last cut.
# Where batches differ, their noise hides a slow gain, and plateaus often end in a fall.
PATIENCE, NOISY_PATIENCE, GAIN_DB, CUT, CUTS = 2, 8, 0.15, 0.3, 3
EXACT_DB = -80.0  # below which nothing is left to gain


def with_last_layer(net: Network, W: Array, b: Array) -> Network:
    """`net`, with these weights in the last layer of its readout."""
    assert net.readout is not None
    last = Dense(W, b, net.readout.layers[-1].activation)
    return net.replace(readout=net.readout.ending_in(last))


class Fit:
    """The network of `template`, with each layer in one of the `forms`.

    With `moves_readout`, the readout's last layer is fitted too.
    """

    def __init__(
        self, template: Template, forms: Sequence[Parametrisation], *, moves_readout: bool
    ) -> None:
        self._template, self._net, self._forms = template, template.net, forms
        starts = [form.nearest() for form in forms]
        self._names = [list(own) for own in starts]
        self._start = {f"{k} {name}": v for k, own in enumerate(starts) for name, v in own.items()}
        layers = (
            dict(zip(weights.named(form.layer), weights.shapes(form.layer), strict=True))
            for form in forms
        )
        shapes = {f"{k} {name}": s for k, own in enumerate(layers) for name, s in own.items()}
        if moves_readout and self._net.readout:
            last = self._net.readout.layers[-1]
            self._start |= {"readout W": last.W, "readout b": last.b}
        # A gate's weights, its inputs' and its biases lie side by side, so that Adam joins them.
        self._start = dict(sorted(self._start.items(), key=lambda item: "log_scales" in item[0]))
        self._shapes = [shapes.get(name, value.shape) for name, value in self._start.items()]

    def _by_layer(self, named: Mapping[str, T]) -> Iterator[tuple[Parametrisation, dict[str, T]]]:
        for k, form in enumerate(self._forms):
            yield form, {name: named[f"{k} {name}"] for name in self._names[k]}

    def _read_out(self, net: Network, parameters: Parameters) -> Network:
        if "readout W" not in parameters:
            return net
        return with_last_layer(net, parameters["readout W"], parameters["readout b"])

    def _built(self, parameters: Parameters) -> Network:
        layers = [form.build(own) for form, own in self._by_layer(parameters)]
        return self._read_out(self._net.with_layers(layers), parameters)

    @quiet
    def run(
        self,
        teacher: Network,
        inputs: Array,
        error_db: Callable[[Network], float],
        steps: int | None,
        budget: Budget,
        progress: Callable[[str], None],
    ) -> tuple[Network, list[Array | None], bool]:
        """The best network by `error_db`, its layers' scales, and whether time ran out first."""
        imitation = Imitation(teacher, self._built(self._start), inputs)
        rates = [PACE * _size(name, value) for name, value in self._start.items()]
        adam = Adam(self._shapes, rates)
        plateau = _Plateau(NOISY_PATIENCE if imitation.batches > NOISY_PATIENCE else PATIENCE)
        best = parameters = self._start
        x, out_of_time = np.concatenate([value.ravel() for value in best.values()]), False
        for count in range(1, steps + 1) if steps else itertools.count(1):
            found = self._gradient(imitation, parameters)
            adam.observe(tamed(np.concatenate([found[name].ravel() for name in best])))
            if count % TURN_STEPS == 0:
                adam.turn()
            share = schedule(count, steps) if steps else min(count / WARM_UP, plateau.share(budget))
            x = x + share * adam.move()
            parameters = dict(zip(best, refilled(list(best.values()), x), strict=True))
            out_of_time = not steps and budget.expired
            if count % JUDGE_STEPS == 0 or count == steps or out_of_time:
                if plateau.is_best(error_db(self._built(parameters))):
                    best = parameters
                progress(f"Fitting, step {count:,}: the held-out error is {plateau.best:.1f} dB")
                if out_of_time or (not steps and plateau.is_over):
                    break
        scales = [form.scales(own) for form, own in self._by_layer(best)]
        return self._built(best), scales, out_of_time

    def _gradient(self, imitation: Imitation, parameters: Parameters) -> Parameters:
        nodes, reading = leaves(parameters), self._read_out(self._net, parameters)
        vector = NUMPY.concatenate([form.vector(own) for form, own in self._by_layer(nodes)])
        slope = imitation.slope(self._template.program(vector.value), reading.output_program)
        gradient = np.nan_to_num(self._template.gathered(slope.weights))
        found = gradients(vector, gradient, nodes)
        return found if reading is self._net else found | _readout_gradient(reading, slope)


def _readout_gradient(net: Network, slope: Slope) -> Parameters:
    """The output's program is a run of one step, whose weights include the last layer's."""
    assert net.readout is not None
    program, last = net.output_program, net.readout.layers[-1]
    found = pull_back_run(program, slope.states[None], slope.inputs[None], slope.gaps[None])
    arrays = [array for _, array, _ in weights_of(program)]
    own = dict(zip(map(id, arrays), refilled(arrays, found.weights), strict=True))
    return {"readout W": own[id(last.W)], "readout b": own.get(id(last.b), 0 * last.b)}


class _Plateau:
    """Cuts the pace each time that the error has stopped falling."""

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self.best = self._mark = math.inf
        self._idle = self._cuts = 0

    def is_best(self, error_db: float) -> bool:
        self._idle += 1
        if error_db < self._mark - GAIN_DB:
            self._mark, self._idle = error_db, 0
        if self._idle == self._patience:
            self._idle, self._cuts = 0, self._cuts + 1
        better, self.best = error_db <= self.best, min(error_db, self.best)
        return better

    def share(self, budget: Budget) -> float:
        """Of the full pace. A fit that time will cut short slows down towards its end."""
        return min(CUT**self._cuts, max(3 * budget.remaining / budget.seconds, 0.0))

    @property
    def is_over(self) -> bool:
        return self._cuts >= CUTS or self.best < EXACT_DB


def _size(name: str, values: Array) -> float:
    return LOG_SIZE if name.endswith("log_scales") else size_of(values)
