"""The three answers."""

from dataclasses import dataclass
from typing import NoReturn

from rnnstab.proofs import Box, Certificate, Claim, Status, Witness


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """Whether the network forgets its start for all inputs in `box`.

    `stable` and `unstable` carry a `proof` and the `claim` that `verify` drew from it. `rate` is a
    certificate's. `nearest` is the best rate that a test reached, proved or not, and `advice`
    says what to try next.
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

    def __bool__(self) -> NoReturn:
        raise TypeError('A verdict has three outcomes. Compare its .status, as in == "stable".')

    def __str__(self) -> str:
        return f"{self.status} for {self.box}: {self.reason}"

    def __repr__(self) -> str:
        return f"<Verdict: {self}>"
