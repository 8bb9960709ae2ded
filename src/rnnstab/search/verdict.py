"""The three answers."""

from dataclasses import dataclass, replace
from typing import NoReturn

from rnnstab import arrays
from rnnstab.proofs import Box, Certificate, Claim, Status, Witness
from rnnstab.proofs.proof import proviso


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """Whether the network forgets its start for all inputs in `box`.

    `stable` and `unstable` carry a `proof` and the `claim` that `verify` drew from it. `rate` is a
    certificate's. `nearest` is the best rate that a test reached, proved or not, and `advice`
    says what to try next. `assumptions` are what the network's file could not show.
    """

    status: Status
    box: Box
    method: str
    reason: str
    proof: Certificate | Witness | None = None
    claim: Claim | None = None
    rate: float | None = None
    nearest: float | None = None
    advice: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.claim is not None:
            arrays.settle(self, assumptions=self.claim.on(self.box).assumptions)

    def on(self, box: Box) -> "Verdict":
        """The same verdict for another box, which its proof must also decide."""
        if not isinstance(self.proof, Witness) or self.claim is None:
            return replace(self, box=box)
        claim = replace(self.claim, box=self.proof.span).on(box)
        return replace(self, box=box, proof=replace(self.proof, box=box), claim=claim)

    @property
    def proviso(self) -> str:
        """The assumptions as the end of a sentence."""
        return proviso(self.assumptions)

    def __bool__(self) -> NoReturn:
        raise TypeError('A verdict has three outcomes. Compare its .status, as in == "stable".')

    def __str__(self) -> str:
        return f"{self.status} for {self.box}{self.proviso}: {self.reason}"

    def __repr__(self) -> str:
        return f"<Verdict: {self}>"
