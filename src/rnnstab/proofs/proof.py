"""What all proofs share, and `verify`, which alone decides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum

from rnnstab import storage
from rnnstab.errors import InputError
from rnnstab.networks import Network
from rnnstab.proofs.fields import Sealed, require

FORMAT_KIND, FORMAT_VERSION = "proof", 1


class Status(StrEnum):
    STABLE = "stable"
    UNSTABLE = "unstable"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Claim:
    """What a proof establishes. `rate` is a certificate's; `str()` gives the claim in words."""

    status: Status
    kind: str
    rate: float | None
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False, repr=False)
class Proof(Sealed, ABC):
    """Evidence about the one network whose fingerprint is `network`."""

    network: str

    @abstractmethod
    def check(self, net: Network) -> Claim:
        """The claim, if the evidence establishes it for `net`. Call `verify` instead."""

    def save(self, path: storage.PathLike) -> None:
        """Write a versioned file, which `rnnstab.load_proof` opens."""
        storage.write(path, FORMAT_KIND, FORMAT_VERSION, self)


def verify(net: Network, proof: Proof) -> Claim:
    """The claim that `proof` establishes about `net`, rounding included.

    Raises `InvalidProof` if it establishes none.
    """
    if not isinstance(net, Network):
        raise InputError(f"Expected a network, not a {type(net).__name__}. Use rnnstab.load.")
    require(isinstance(proof, Proof), f"a {type(proof).__name__} is not a proof")
    same = isinstance(proof.network, str) and proof.network == net.fingerprint
    require(same, "it is about another network, or other weights")
    return proof.check(net)
