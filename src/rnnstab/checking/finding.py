"""One thing that a model's user could notice."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from rnnstab.intervals import Array

Kind: TypeAlias = Literal["click", "offset", "latch", "oscillation", "aging", "drift", "arithmetic"]
Reached: TypeAlias = Literal["data", "trigger", "no"]


@dataclass(frozen=True, eq=False)
class Finding:
    """A measured fault of `size` in the output's units, and of `size_db` below what it puts out.

    `reached` says whether the user's data brings it on, or else `signal` does, played from reset.
    `frequency` is in cycles a step. The sentences say `what` the output does, its `cause`, and a
    `cure` that was measured to work, if one was found.
    """

    kind: Kind
    size: float
    size_db: float
    reached: Reached
    what: str
    cause: str = ""
    cure: str | None = None
    frequency: float | None = None
    signal: Array | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return " ".join(filter(None, [self.what, self.cause, self.cure and f"Cure: {self.cure}"]))
