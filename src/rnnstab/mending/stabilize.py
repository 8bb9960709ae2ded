"""`stabilize`: the nearest network that is proved stable, and an account of what changed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rnnstab import arguments
from rnnstab.budget import Budget
from rnnstab.data import is_audio
from rnnstab.errors import InputError
from rnnstab.intervals import Array, Interval
from rnnstab.mending import behaviour, weights
from rnnstab.mending.fidelity import Fidelity, Judge, in_db, unchanged
from rnnstab.mending.fitting import Fit
from rnnstab.mending.material import gather, outside
from rnnstab.mending.memory import own_rate
from rnnstab.mending.nearest import least_leak, mend_layers
from rnnstab.mending.parametrisations import (
    OpenParametrisation,
    Parametrisation,
    parametrise,
)
from rnnstab.mending.proving import Goal, Proved, verdict_on
from rnnstab.mending.stored_starts import restarted
from rnnstab.mending.template import Template
from rnnstab.networks import Network
from rnnstab.proofs import Certificate
from rnnstab.proofs.stable.regions import region_after
from rnnstab.running.long_runs import random_starts
from rnnstab.search import Verdict

FIT_TIME_LIMITS = 4  # how many times the limit of a search a fit may take
RUINED_DB = -10.0  # an error past which the result is another model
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
    weights and by the standard deviation of its outputs. `error_db` and `fidelity` are measured on
    inputs that were not fitted. Read the `warnings`. The `notes` say how the data was used.
    """

    network: Network
    verdict: Verdict
    weight_change: float
    relative_weight_change: float
    output_change: float
    relative_output_change: float
    measured_on: str
    fidelity: Fidelity
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def changed(self) -> bool:
        return self.weight_change > 0

    @property
    def error_db(self) -> float:
        """The change in the outputs on held-out inputs, beside the original's variance."""
        return self.fidelity.error_db

    def __str__(self) -> str:
        moves = [
            *self.fidelity.sentences(),
            f"Weights moved by {self.weight_change:.3g} ({self.relative_weight_change:.1%}).",
        ]
        ruined = (
            f"The best provable model found is a different model: its error is "
            f"{in_db(self.error_db)}. `rnnstab repair` keeps far more, though it proves nothing."
        )
        return "\n".join(
            [
                *[ruined] * (RUINED_DB < self.error_db < np.inf),
                f"Proved {self.verdict}.",
                *(moves if self.changed else ["It was so already, and no weight has changed."]),
                *(f"Warning: {warning}" for warning in self.warnings),
                *(f"Note: {note}" for note in self.notes),
            ]
        )


def stabilize(
    net: Network,
    *,
    rate: float | str = "auto",
    input_range: Any = None,
    data: Any = None,
    steps: int | None = None,
    time_limit: float = 30,
    seed: int = 0,
    progress: Callable[[str], None] | None = None,
) -> Mended:
    """The nearest network of the same kind that is proved to contract at `rate` on `input_range`.

    A network that is already proved to comes back as it is. The rate "auto" follows the network's
    own memory. With `data`, a signal, its file, or inputs of shape (T, input_size) or
    (T, records, input_size), the result and its readout's last layer are fitted to the original's
    outputs, until the held-out error stops falling or for `steps` gradient steps. Without data or
    a rate, an audio model is fitted on a synthetic guitar. `time_limit` is for each search for a
    proof, and a fit may take four times that. `progress` is called with short sentences. The range
    is the network's own by default.
    """
    job = Job(net, rate, input_range, data, steps, time_limit, seed, progress)
    parts = next(
        (p for p in job.retreating(job.solve()) if job.holds_as_run(job.assembled(p))), None
    )
    if parts is None:
        raise InputError(UNPROVED_AS_RUN)
    return job.account(parts, restarted(net, job.assembled(parts), job.box.nearest_zero))


class Job:
    """One network to mend: the checked settings, and the original's behaviour."""

    def __init__(
        self,
        net: Network,
        rate: float | str,
        input_range: Any,
        data: Any,
        steps: int | None,
        time_limit: float,
        seed: int,
        progress: Callable[[str], None] | None,
    ) -> None:
        self.net, self.box = net, arguments.input_box(net, None, input_range)
        limit, is_auto = arguments.time_limit(time_limit), isinstance(rate, str) and rate == "auto"
        given_rate = None if is_auto else arguments.rate(rate)
        self.steps = None if steps is None else arguments.whole(steps, "steps")
        self.progress, self.has_data = progress or (lambda _: None), data is not None
        self._rng = np.random.default_rng(arguments.seed(seed))
        self.fits = self.steps != 0 and (
            self.has_data or (is_auto and is_audio(net, net.sample_rate))
        )
        self.material = material = gather(net, self.box, data, self._rng, fits=self.fits)
        self.fits &= material.flaw is None
        self.records = material.judged if material.given is None else material.given
        self.goal = Goal(self.box.interval, given_rate or own_rate(net, material.judged), limit)
        self.moves_readout = net.readout is not None and isinstance(
            net.readout.layers[-1].W, np.ndarray
        )
        self._shell, self._notes = net, material.notes  # the shell has the readout that was fitted
        self._as_run: dict[str, Certificate | None] = {}

    @cached_property
    def _response(self) -> tuple[Array, Array]:
        return behaviour.respond(self.net, self.records)

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self.net, self.material, self.box)

    def assembled(self, parts: Sequence[Proved]) -> Network:
        if all(part.layer is layer for part, layer in zip(parts, self.net.layers, strict=True)):
            return self.net
        whole = self.net.with_layers([part.layer for part in parts])
        return whole if self._shell is self.net else whole.replace(readout=self._shell.readout)

    def solve(self) -> list[Proved]:
        parts = mend_layers(self.net, self.goal, [None] * len(self.net.layers), self.progress)
        if (nearest := self.assembled(parts)) is self.net or not self.fits:
            return parts
        # A network that overflows on the data has no behaviour there to imitate.
        if not np.isfinite(behaviour.variation(self._response[0])):
            return parts
        if not (template := Template(self.net)).holds:
            self._notes += (
                "Nothing was fitted to the data, since the cell's equations combine its weights "
                "before they use them. Store each array as the equations use it.",
            )
            return parts
        fitted = self._fitted(template, parts)
        if self._error(self.assembled(fitted)) < self._error(nearest):
            return fitted
        self._shell = self.net
        return parts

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

    def _error_db(self, other: Network) -> float:
        return self._judge(other).error_db

    def _fitted(self, template: Template, parts: Sequence[Proved]) -> list[Proved]:
        forms: list[Parametrisation] = []
        widest = [_widest_states(part) for part in parts[:-1]]
        for k, (layer, part) in enumerate(zip(self.net.layers, parts, strict=True)):
            inputs = self.goal.after(self.net, widest[:k]).inputs
            stable = parametrise(layer, inputs, self.goal.rate)
            forms.append(stable.for_descent if stable else OpenParametrisation(part.layer))
        fit = Fit(template, forms, moves_readout=self.moves_readout)
        budget = Budget.lasting(FIT_TIME_LIMITS * self.goal.time_limit)
        self._shell, hints, out_of_time = fit.run(
            self.net, self.material.fitted, self._error_db, self.steps, budget, self.progress
        )
        if out_of_time:
            self._notes += ("Time ended the fit. With a longer --time-limit it may get nearer.",)
        return mend_layers(self._shell, self.goal, hints, self.progress)

    def account(self, parts: Sequence[Proved], network: Network | None = None) -> Mended:
        """The result for these layers, which make up `network` if that is given."""
        network = network or self.assembled(parts)
        verdict = verdict_on(network, self.box, parts, self._proof_as_run(network))
        change, size = weights.distance(self.net, network)
        material, warnings = self.material, []
        source = "the data" if self.has_data else material.source
        if material.given is not None and (leaves := outside(material.given, self.box)):
            warnings.append(f"{leaves} The proof does not cover it: widen the range.")
        if material.flaw:
            warnings.append(f"{material.flaw} Nothing was fitted to it.")
        moves = 0.0, 0.0, 0.0, 0.0
        if change:
            self.progress("Measuring how far the outputs moved")
            error, variation = self._error(network), behaviour.variation(self._response[0])
            share = error / variation if 0 < variation < np.inf else (np.inf if error else 0.0)
            warnings += self._losses(share, variation)
            moves = change, change / size if size else np.inf, error, share
        fidelity = self._judge(network) if change else unchanged(material)
        return Mended(network, verdict, *moves, source, fidelity, tuple(warnings), self._notes)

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
                "Use repair, or train again under rnnstab.torch.constrain."
                if self.fits
                else "Give data (--data) to fit it to the original's behaviour."
            )
            yield f"The mended network behaves very differently from the original. {cure}"


def _widest_states(part: Proved) -> Interval:
    """Where the layer's state may be once its weights have been fitted, as far as that is known."""
    layer = part.layer
    extreme = weights.rebuild(layer, np.full_like(weights.flatten(layer), HUGE))
    widest = region_after(extreme, Interval.everything(layer.input_size), 1).states
    return widest.where(widest.magnitude < np.sqrt(HUGE), part.states)
