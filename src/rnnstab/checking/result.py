"""What `check` returns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rnnstab.dynamics.measure.use import CONTEXT
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.storage import PathLike

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from rnnstab.bounds.local import LocalProof
    from rnnstab.checking.composite import Parts
    from rnnstab.checking.finding import Finding
    from rnnstab.dynamics.margin import Margin
    from rnnstab.dynamics.measure.arithmetic import ArithmeticEffect
    from rnnstab.dynamics.measure.basins import Basin
    from rnnstab.dynamics.measure.exponents import Exponent, Merging
    from rnnstab.dynamics.measure.rollouts import Rollouts
    from rnnstab.dynamics.measure.settling import Drift, Settling
    from rnnstab.dynamics.measure.severity import Severity
    from rnnstab.dynamics.measure.trigger import Trigger
    from rnnstab.dynamics.measure.use import Use
    from rnnstab.proofs import Box
    from rnnstab.running.long_runs import Model
    from rnnstab.search import Verdict


@dataclass(frozen=True, eq=False)
class Driven:
    """Measurements under the user's data, which has `samples` steps and spans `span`, or noise."""

    samples: int | None
    span: Box
    merging: Merging
    exponent: Exponent
    drift: Drift | None


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The verdict on a network, and what it means for whoever runs it. `print` it to read it.

    Proved: `verdict` for the input box, `at_rest` for the constant `rest_input`, `local` (the rest
    state attracts a neighbourhood), `margin` and `proved_warmup`, and the rest state itself if
    `offset_is_proved`. Everything else is measured, with the curves of the official runtime.
    """

    network: Model
    verdict: Verdict
    at_rest: Verdict
    rest_input: Array
    tol: float
    settling: Settling
    output_span: Array | None  # low and high: during the warm-up, else as the run ended
    proved_warmup: int | None
    offset_is_proved: bool  # the run from reset converges to the rest state
    local: LocalProof | None
    margin: Margin | None
    eigenvalues: Any
    basin: Basin | None
    driven: Driven
    use: Use
    arithmetic: dict[str, ArithmeticEffect]
    severities: tuple[Severity, ...]
    knobs: NDArray[np.bool_]
    is_audio: bool
    window: int | None
    sample_rate: float | None
    notes: tuple[str, ...]
    out_of_time: tuple[str, ...]  # what there was no time to measure
    seconds: float
    rollouts: Rollouts | None = None  # of a loop, from the data
    parts: Parts | None = None  # the blocks of a model that is no network

    @cached_property
    def findings(self) -> list[Finding]:
        """What a user could notice, worst first."""
        from rnnstab.report.text.findings import findings

        return findings(self)

    def db(self, mean_square: float) -> float:
        """The level of an error. It is inf if the model has no input that moves its output."""
        if not self.network.input_size:
            return math.inf if mean_square else -math.inf
        return self.use.reference.db(mean_square)

    @property
    def resets_itself(self) -> bool:
        """Whether the model starts afresh in each window or call."""
        return self.window is not None or self.network.traits.afresh

    @property
    def fully_measured(self) -> bool:
        """Whether a lack of findings means anything: levels have a reference, and time sufficed."""
        return self.use.reference.usable and not set(self.out_of_time) - {CONTEXT}

    @property
    def trigger(self) -> Trigger | None:
        """What brings on the worst latch or oscillation that can be brought on from reset."""
        worst = sorted(self.severities, key=lambda found: -found.effect.power)
        return next((found.trigger for found in worst if found.trigger is not None), None)

    @property
    def quiet_state(self) -> Array | None:
        """A state that stays at rest under `rest_input`, if the run from reset oscillates."""
        effects = (found.effect for found in self.severities if found.effect.from_reset)
        return next((e.calm for e in effects if (e.hold == self.rest_input).all()), None)

    @property
    def start_state(self) -> Array | None:
        """The best state for a runtime to start from: the rest state, or else the quiet one."""
        return self.quiet_state if self.rest_state is None else self.rest_state

    @property
    def rest_state(self) -> Array | None:
        """Where the run from the reset state ends up under `rest_input`, if it comes to rest."""
        return self.settling.state

    @property
    def rest_output(self) -> Array | None:
        """The output at rest, which is the DC offset. It needs a rest state and a readout."""
        if self.rest_state is None or not self.network.has_readout:
            return None
        return self.network.as_run.output(self.rest_state, self.rest_input)

    @property
    def warmup_steps(self) -> int | None:
        """Steps from the reset state until the run stays within `tol` of the rest state."""
        return self.settling.warmup_steps if self.proved_warmup is None else self.proved_warmup

    @property
    def warmup_is_proved(self) -> bool:
        """Whether `warmup_steps` is a proved bound, or is measured."""
        return self.proved_warmup is not None

    @property
    def warmup_seconds(self) -> float | None:
        """`warmup_steps` at the sample rate."""
        steps = self.warmup_steps
        return None if steps is None or self.sample_rate is None else steps / self.sample_rate

    @property
    def reset_peak(self) -> float | None:
        """The farthest that the output strays from `rest_output` after a reset: the click."""
        if self.rest_output is None or self.output_span is None or self.warmup_steps is None:
            return None
        return float(abs(self.output_span - self.rest_output).max())

    @property
    def memory_steps(self) -> int | None:
        """Steps until runs from random starts stay within `tol` of the run from the reset state."""
        return self.driven.merging.memory_steps

    @property
    def lyapunov_exponent(self) -> float | None:
        """The mean growth of ln(a small gap between two runs) a step. Below 0, gaps close."""
        return self.driven.exponent.value

    @property
    def drift(self) -> Drift | None:
        """The entries of the state that were still moving one way, at rest or else when driven."""
        return self.settling.drift or self.driven.drift

    @property
    def aging_db(self) -> float | None:
        """The level of the last pass over the looped data minus the first; -inf if they agree."""
        return None if self.use.aging is None else self.use.aging.db

    @property
    def levels_off_after(self) -> int | None:
        """The age in steps from which that level stays within 1 dB; None if it is still rising."""
        return None if self.use.aging is None else self.use.aging.levels_off_after

    @property
    def reset_interval(self) -> int | None:
        """The age at which that level first passes `within_db`; None if no reset is needed."""
        return None if self.use.aging is None else self.use.aging.reset_interval

    @property
    def context_steps(self) -> int | None:
        """How many steps after a reset the output is the unbroken run's, to `within_db`."""
        return None if self.use.context is None else self.use.context.steps

    def as_dict(self) -> dict[str, Any]:
        """The report as plain values, as `--json` prints them."""
        from rnnstab.report.records.check import check_record

        return check_record(self)

    def save_html(self, path: PathLike, name: str | None = None) -> None:
        """Write the report as one self-contained page, with figures."""
        from rnnstab.report.page import save_page

        save_page(path, [(name or repr(self.network), self)])

    def save_rest_state(self, path: PathLike) -> None:
        """Write `start_state` for a runtime: as `.npy`, or by layer as `.npz` or `.json`."""
        from rnnstab.report.records.states import save_state

        if self.start_state is None:
            raise InputError("There is no rest state to save: the run does not come to rest.")
        save_state(path, self.network, self.start_state, self.rest_input)

    def save_trigger(self, path: PathLike) -> None:
        """Write the signal of `trigger`, as `.csv`, `.npy` or `.wav`."""
        from rnnstab.formats.signals import write_signal

        if self.trigger is None:
            raise InputError("There is no trigger to save: no input led to another attractor.")
        write_signal(path, self.trigger.signal, sample_rate=self.sample_rate, kind="trigger")

    def __str__(self) -> str:
        from rnnstab.report.text.terminal import text

        return text(repr(self.network), self)

    def __repr__(self) -> str:
        return f"Report({self.verdict.status}, {self.network!r}, warmup_steps={self.warmup_steps})"

    def _repr_html_(self) -> str:
        from rnnstab.report.page import fragment

        return fragment([(repr(self.network), self)])

    def __bool__(self) -> bool:
        raise TypeError("A report has three outcomes; compare its .verdict.status.")
