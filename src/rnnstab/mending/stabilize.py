"""`stabilize`: the nearest network that is proved stable, and an account of what changed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rnnstab import arguments
from rnnstab.data import read_data
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.mending import behaviour, weights
from rnnstab.mending.fitting import fit
from rnnstab.mending.nearest import least_leak, mend_layers
from rnnstab.mending.parametrisations import (
    OpenParametrisation,
    Parametrisation,
    parametrise,
)
from rnnstab.mending.proving import Goal, Proved, verdict_on
from rnnstab.mending.stored_starts import refreshed_start
from rnnstab.mending.template import Template
from rnnstab.networks import Network
from rnnstab.proofs import Certificate
from rnnstab.proofs.stable.regions import region_after
from rnnstab.running.long_runs import random_starts
from rnnstab.search import Verdict

FIT_STEPS = 400
LARGE_CHANGE = 0.25  # of the outputs' variation, past which the user is warned
# What to take off the rate when rounding, or a runtime's curves, undo a proof, as shares of the
# room that there is.
RETREATS = (0.002, 0.01, 0.04, 0.15, 0.4)
UNPROVED_AS_RUN = (
    "The mended weights are stable with exact tanh, but could not be proved so with the fast tanh "
    "of NAM's plug-in. Try a lower rate, a narrower input range or a longer time limit."
)
HUGE = 1e30  # a weight that saturates any activation, and shows in any state that none bounds


@dataclass(frozen=True, eq=False)
class Mended:
    """A network with a `stable` verdict, and how far it is from the original.

    `weight_change` is the Frobenius norm of the change in the recurrent layers' weights.
    `output_change` is the measured root mean square difference of the outputs, on the data or else
    on noise in the input range. The relative figures divide these by the norm of the original's
    weights and by the standard deviation of its outputs. Read the `warnings`. The `notes` say
    how the data was read and used.
    """

    network: Network
    verdict: Verdict
    weight_change: float
    relative_weight_change: float
    output_change: float
    relative_output_change: float
    measured_on: str
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def changed(self) -> bool:
        return self.weight_change > 0

    def __str__(self) -> str:
        moves = [
            f"Weights moved by {self.weight_change:.3g} ({self.relative_weight_change:.1%}).",
            f"Outputs moved by {self.output_change:.3g} RMS ({self.relative_output_change:.1%} of "
            f"their variation), measured on {self.measured_on}.",
        ]
        return "\n".join(
            [
                f"Proved {self.verdict}.",
                *(moves if self.changed else ["It was so already, and no weight has changed."]),
                *(f"Warning: {warning}" for warning in self.warnings),
                *(f"Note: {note}" for note in self.notes),
            ]
        )


def stabilize(
    net: Network,
    *,
    rate: float = 0.99,
    input_range: Any = None,
    data: Any = None,
    steps: int = FIT_STEPS,
    time_limit: float = 30,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
) -> Mended:
    """The nearest network of the same kind that is proved to contract at `rate` on `input_range`.

    A network that is already proved to comes back as it is. With `data`, a signal, its file, or
    inputs of shape (T, input_size) or (T, records, input_size), the result is fitted to the
    original's outputs on them, in `steps` gradient steps. Readouts never change. `time_limit` is
    for each search for a proof, and `progress` is called with short sentences. The range is the
    network's own by default.
    """
    job = Job(net, rate, input_range, data, steps, time_limit, seed, progress)
    parts = next(
        (p for p in job.retreating(job.solve()) if job.holds_as_run(job.assembled(p))), None
    )
    if parts is None:
        raise InputError(UNPROVED_AS_RUN)
    mended = job.assembled(parts)
    if mended is not net and net.reset_state.any():  # zeros are a default, and no stored start
        mended = mended.replace(reset_state=refreshed_start(net, mended, job.box.nearest_zero))
    return job.account(parts, mended)


class Job:
    """One network to mend: the checked settings, and the original's behaviour."""

    def __init__(
        self,
        net: Network,
        rate: float,
        input_range: Any,
        data: Any,
        steps: int,
        time_limit: float,
        seed: int,
        progress: Callable[[str], None] | None,
    ) -> None:
        self.net, self.box = net, arguments.input_box(net, None, input_range)
        self.goal = Goal(self.box.interval, arguments.rate(rate), arguments.time_limit(time_limit))
        self.steps, self.progress = arguments.whole(steps, "steps"), progress or (lambda _: None)
        self.has_data, self._rng = data is not None, np.random.default_rng(arguments.seed(seed))
        self._notes: tuple[str, ...] = ()
        self._as_run: dict[str, Certificate | None] = {}
        if self.has_data:
            typical = read_data(data, net, self.box, trials=True)
            self.records = behaviour.as_records(typical.samples)
            self._notes = typical.notes_at(net.sample_rate)
        else:
            self.records = behaviour.noise_records(self.box, self._rng)

    @cached_property
    def _response(self) -> tuple[Array, Array]:
        return behaviour.respond(self.net, self.records)

    @cached_property
    def _template(self) -> Template:
        return Template(self.net)

    def assembled(self, parts: Sequence[Proved]) -> Network:
        if all(part.layer is layer for part, layer in zip(parts, self.net.layers, strict=True)):
            return self.net
        return self.net.with_layers([part.layer for part in parts])

    def solve(self) -> list[Proved]:
        parts = mend_layers(self.net, self.goal, [None] * len(self.net.layers), self.progress)
        if self.assembled(parts) is self.net or not (self.has_data and self.steps):
            return parts
        # A network that overflows on the data has no behaviour there to imitate.
        if not np.isfinite(behaviour.variation(self._response[0])):
            return parts
        if not self._template.holds:
            self._notes += (
                "Nothing was fitted to the data, since the cell's equations combine its weights "
                "before they use them. Store each array as the equations use it.",
            )
            return parts
        return min(parts, self._fitted(parts), key=lambda p: self._error(self.assembled(p)))

    def retreating(self, parts: list[Proved]) -> Iterator[list[Proved]]:
        """These layers, and then ones that are mended to ever lower rates."""
        yield parts
        room = self.goal.rate - max(1 - least_leak(part.layer) for part in parts)
        for retreat in RETREATS:
            goal = replace(self.goal, rate=self.goal.rate - retreat * room)
            parts = mend_layers(self.assembled(parts), goal, [None] * len(parts), self.progress)
            yield parts

    def holds_as_run(self, network: Network) -> bool:
        """Whether it also meets the goal with its runtime's curves, if those are not exact."""
        return network.as_run is network or self._proof_as_run(network) is not None

    def _proof_as_run(self, network: Network) -> Certificate | None:
        if network.as_run is not network and network.fingerprint not in self._as_run:
            self.progress("Proving it with the plug-in's fast tanh")
            self._as_run[network.fingerprint] = self.goal.search_as_run(network)
        return self._as_run.get(network.fingerprint)

    def _error(self, other: Network) -> float:
        return behaviour.difference(behaviour.respond(other, self.records)[0], self._response[0])

    def _fitted(self, parts: Sequence[Proved]) -> list[Proved]:
        forms: list[Parametrisation] = []
        widest = [_widest_states(part) for part in parts[:-1]]
        for k, (layer, part) in enumerate(zip(self.net.layers, parts, strict=True)):
            inputs = self.goal.after(self.net, widest[:k]).inputs
            stable = parametrise(layer, inputs, self.goal.rate)
            forms.append(stable or OpenParametrisation(part.layer))
        data = self.records, self._response[0]
        fitted, hints = fit(self._template, forms, *data, steps=self.steps, progress=self.progress)
        return mend_layers(fitted, self.goal, hints, self.progress)

    def account(self, parts: Sequence[Proved], network: Network | None = None) -> Mended:
        """The result for these layers, which make up `network` if that is given."""
        network = network or self.assembled(parts)
        verdict = verdict_on(network, self.box, parts, self._proof_as_run(network))
        change, size = weights.distance(self.net, network)
        source = "the data" if self.has_data else "noise in the input range"
        warnings = []
        if self.has_data and not self.box.holds(self.records):
            warnings.append(
                f"The data runs from {self.records.min():g} to {self.records.max():g}, and leaves "
                "the input range. The proof does not cover it: widen the range."
            )
        moves = 0.0, 0.0, 0.0, 0.0
        if change:
            self.progress("Measuring how far the outputs moved")
            error, variation = self._error(network), behaviour.variation(self._response[0])
            share = error / variation if 0 < variation < np.inf else (np.inf if error else 0.0)
            warnings += self._losses(share, variation)
            moves = change, change / size if size else np.inf, error, share
        return Mended(network, verdict, *moves, source, tuple(warnings), self._notes)

    def _losses(self, share: float, variation: float) -> Iterator[str]:
        """Plain words on what the mended network no longer does."""
        if not np.isfinite(variation):
            yield "The original's outputs overflow, so there is nothing to compare with or fit to."
            return
        visited, rest = self._response[1], self.box.nearest_zero
        lasting = behaviour.lasting_behaviour(self.net, visited, rest, variation)
        if lasting and self.has_data:
            yield (
                f"This model needs its several attractors. Once the data stops, it {lasting}, "
                "depending on what came before (measured). A stable network forgets, and has one "
                "rest state, so mending ruins that memory."
            )
        else:
            others = random_starts(self.net, len(visited), self.net.reset_state, self._rng)
            starts = np.concatenate([visited, others])
            if lasting := lasting or behaviour.lasting_behaviour(self.net, starts, rest, variation):
                yield (
                    f"The original has several attractors or an oscillation: left at rest, it "
                    f"{lasting} (measured). A stable network has one rest state, so if the model "
                    "uses these as memory, mending ruins it."
                )
        if share > LARGE_CHANGE:
            cure = (
                "Fit for more steps, or train again under rnnstab.torch.constrain."
                if self.has_data
                else "Give data (--data) to fit it to the original's behaviour."
            )
            yield f"The mended network behaves very differently from the original. {cure}"


def _widest_states(part: Proved) -> Interval:
    """Where the layer's state may be once its weights have been fitted, as far as that is known."""
    layer = part.layer
    extreme = weights.rebuild(layer, np.full_like(weights.flatten(layer), HUGE))
    widest = region_after(extreme, Interval.everything(layer.input_size), 1).states
    return widest.where(widest.magnitude < np.sqrt(HUGE), part.states)
