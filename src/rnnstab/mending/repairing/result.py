"""What `repair` gives."""

from collections.abc import Iterator
from dataclasses import dataclass

from rnnstab.box import Box
from rnnstab.mending.fidelity import Fidelity
from rnnstab.networks import Network
from rnnstab.search import Verdict


@dataclass(frozen=True, eq=False)
class Repaired:
    """A network in which fewer witnesses can be found. Nothing about it is proved stable.

    `removed` are `unstable` verdicts on the original, under whose inputs no witness is found any
    more, and `remaining` are such verdicts on `network`. Both hold examples, worst first, and no
    full count. `clear_on` is the box in which the last search found nothing, if there is one; the
    work is `complete` if that is all of the input range. Otherwise `stopped` says why not.
    """

    network: Network
    removed: tuple[Verdict, ...]
    remaining: tuple[Verdict, ...]
    clear_on: Box | None
    stopped: str | None
    fidelity: Fidelity
    weight_change: float
    relative_weight_change: float
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def error_db(self) -> float:
        """The change in the outputs on held-out inputs, beside the original's variance."""
        return self.fidelity.error_db

    @property
    def changed(self) -> bool:
        return self.weight_change > 0

    @property
    def complete(self) -> bool:
        return self.stopped is None

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        if self.complete:
            opening = (
                "Repaired: no witness is found any more"
                if self.changed
                else "Unchanged: no witness was found"
            )
            yield f"{opening} for {self.clear_on}. That is a search, and no proof."
        else:
            yield f"{'Partly repaired' if self.changed else 'Not repaired'}: {self.stopped}"
            if self.clear_on is not None:
                yield f"No witness is found for {self.clear_on}. That is a search, and no proof."
        yield from (f"Removed: {verdict.reason}." for verdict in self.removed)
        yield from (f"Remains: {verdict.reason}." for verdict in self.remaining)
        if self.changed:
            yield from self.fidelity.sentences()
            yield f"Weights moved by {self.weight_change:.3g} ({self.relative_weight_change:.1%})."
        yield from (f"Warning: {warning}" for warning in self.warnings)
        yield from (f"Note: {note}" for note in self.notes)
