"""`rnnstab verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rnnstab.cli import options
from rnnstab.cli.console import progress, say, say_json
from rnnstab.cli.feedback import Feedback, loop_options
from rnnstab.cli.loading import model_options
from rnnstab.errors import InputError, InvalidProof
from rnnstab.phrases import printable
from rnnstab.report.records.plain import record

if TYPE_CHECKING:
    from rnnstab.networks import Network
    from rnnstab.proofs.proof import Proof


@loop_options
@model_options
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")],
    proof: Annotated[Path, typer.Argument(metavar="PROOF", help="From --save-proof.")],
    as_json: options.Json = False,
    *,
    loading: dict[str, Any],
    loop: Feedback,
) -> None:
    """Check a saved proof against a model, with no search.

    Exits 0 if the proof is accepted, whether of stability or of instability, and 2 if it is not.
    """
    from rnnstab.proofs import verify
    from rnnstab.proofs.files import load_proof

    try:
        with progress("Verifying"):
            evidence = load_proof(proof)
            name, net, alone = _subject(evidence, model, loading, loop)
            claim = verify(net, evidence)
    except InputError as error:
        if as_json:
            say_json({"accepted": False, "error": str(error)})
        if isinstance(error, InvalidProof):
            why = str(error).removeprefix("The proof is rejected: ")
            raise InvalidProof(f"{proof} is rejected for {model}: {why}") from None
        raise
    if as_json:
        say_json(
            record(claim, "status", "assumptions", accepted=True, block=name, claim=str(claim))
        )
    else:
        block = f" [{name}]" if alone else ""
        say(printable(f"{model}{block}: proof accepted. It is {claim}."))


def _subject(
    evidence: "Proof", model: Path, loading: dict[str, Any], loop: Feedback
) -> "tuple[str, Network, bool]":
    """A proof names its network: the whole model, or a block that it is about alone."""
    from rnnstab.checking.sources import provable

    candidates = []
    for name, net, alone in provable(model, **loading):
        candidates.append((name, loop(net), alone))
        if evidence.is_about(candidates[-1][1]):
            return candidates[-1]
    return candidates[0]
