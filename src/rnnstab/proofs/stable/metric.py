"""What shows that one layer contracts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from rnnstab.intervals import Array
from rnnstab.proofs.fields import Sealed
from rnnstab.proofs.stable.regions import Region


@dataclass(frozen=True, eq=False, repr=False)
class Metric(Sealed, ABC):
    """`horizon` is the steps in which a gap in `norm` shrinks at the rate; None if only in time."""

    horizon: ClassVar[int | None] = None

    @property
    @abstractmethod
    def method(self) -> str: ...

    @abstractmethod
    def check(self, region: Region, rate: float) -> None:
        """Raise unless any two runs in the region close in at this rate."""

    @property
    def norm(self) -> "Norm | None":
        return None


@dataclass(frozen=True, eq=False, repr=False)
class Norm(Metric):
    """A metric that shrinks at every step, everywhere in the region."""

    horizon: ClassVar[int | None] = 1

    @property
    def norm(self) -> "Norm":
        return self

    @abstractmethod
    def length(self, magnitudes: Array) -> Array:
        """An upper bound on the length of any vector with entries no larger than these."""

    @abstractmethod
    def reach(self) -> Array:
        """An upper bound on each entry of a vector of length 1."""
