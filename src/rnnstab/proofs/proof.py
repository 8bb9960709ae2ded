"""What all proofs share, and `verify`, which alone decides."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from enum import StrEnum

from rnnstab.box import Box
from rnnstab.errors import InputError
from rnnstab.networks import Network
from rnnstab.proofs.fields import Sealed, interval_of, require

EXACT_CURVES = "tanh and the sigmoid are exact, which in NAM's plug-in they are not"


class Status(StrEnum):
    STABLE = "stable"
    UNSTABLE = "unstable"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Claim:
    """What a proof establishes for inputs in `box`. `rate` is a certificate's.

    `block` names the part of a whole model that the claim is about, if it is about no more.
    `str()` gives the claim in words. One about only some starts has the status `undecided`.
    """

    status: Status
    kind: str
    rate: float | None
    text: str
    box: Box
    assumptions: tuple[str, ...] = ()
    block: str | None = None

    def on(self, box: Box) -> "Claim":
        """The same claim for other inputs: fewer if it is of stability, and more if not."""
        require(self.status != Status.UNDECIDED, "it covers only some starts, so decides no box")
        own, asked = self.box.interval, interval_of(box, "box", len(self.box.low))
        inside = asked.within(own) if self.status == Status.STABLE else own.within(asked)
        require(inside.all(), f"it does not decide {box}")
        return replace(self, box=box)

    def __str__(self) -> str:
        return self.text + proviso(self.assumptions)


def proviso(assumptions: tuple[str, ...]) -> str:
    """What a network's file could not show, as the end of a sentence."""
    return f", assuming that {' and that '.join(assumptions)}" if assumptions else ""


@dataclass(frozen=True, eq=False, repr=False)
class Proof(Sealed, ABC):
    """Evidence about the one network whose fingerprint is `network`."""

    network: str

    @abstractmethod
    def check(self, net: Network) -> Claim:
        """The claim, if the evidence establishes it for `net`. Call `verify` instead."""

    def subject(self, net: Network) -> Network:
        """What the evidence can be about: `net` itself, or `net` with its runtime's curves."""
        return net

    def is_about(self, net: Network) -> bool:
        return isinstance(self.network, str) and self.network == self.subject(net).fingerprint

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file, which `rnnstab.load_proof` opens."""
        from rnnstab.proofs.files import save_proof

        save_proof(path, self)


def verify(net: Network, proof: Proof, box: Box | None = None) -> Claim:
    """The claim that `proof` establishes about `net`, rounding included.

    Raises `InvalidProof` if it establishes none, or none for the inputs in `box`.
    """
    if not isinstance(net, Network):
        raise InputError(f"Expected a network, not a {type(net).__name__}. Use rnnstab.load.")
    require(isinstance(proof, Proof), f"a {type(proof).__name__} is not a proof")
    if not proof.is_about(net) and box is None:
        for name, block in net.blocks():
            if proof.is_about(block):
                assumed = (*net.assumptions, *block.assumptions)
                implied = (*net.arithmetics, *block.arithmetics)
                claim = verify(block.replace(assumptions=assumed, arithmetics=implied), proof)
                return replace(claim, text=f"{claim.text}, in {name} taken alone", block=name)
    require(proof.is_about(net), "it is about another network, or other weights")
    subject = proof.subject(net)
    claim = proof.check(subject)
    claim = replace(claim, assumptions=(*net.assumptions, *claim.assumptions))
    if net.as_run is not net and claim.status != Status.STABLE:
        curves = "exact tanh" if subject is net else "the fast tanh of NAM's plug-in"
        claim = replace(claim, text=f"{claim.text}, with {curves}")
    return claim if box is None else claim.on(box.for_channels(net.input_size))
