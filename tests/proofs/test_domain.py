"""A cell cannot narrow the starts that a proof covers, and a claim keeps to its box."""

from dataclasses import dataclass

import numpy as np
import pytest

import rnnstab as rs
from rnnstab.intervals import Interval


@dataclass(frozen=True, eq=False, repr=False)
class Boastful(rs.Elman):
    @property
    def domain(self):
        return Interval(np.array([0.95]), np.array([1.0]))


@pytest.mark.parametrize("reach", [1, 3.25])
def test_a_declared_domain_is_not_trusted(reach):
    net = Boastful([[5.0]], U=[[1.0]])
    assert rs.certify(net, input_range=(-reach, reach)).status == "unstable"


def latching_far_out(**options):
    """The update gate is exactly 1 for h above 2.5, and the rest of the cell contracts."""
    gate = rs.HardSigmoid(0.2)
    return rs.GRU([[0.0], [1.0], [0.1]], U=[[0.0], [0.0], [0.1]], gate_activation=gate, **options)


def test_a_proof_covers_the_reset_state():
    verdict = rs.certify(latching_far_out())
    assert verdict.status == "stable"
    stuck = latching_far_out(reset_state=[3.0])
    assert stuck.run(np.zeros(100))[-1] == 3
    assert rs.certify(stuck, time_limit=2).status != "stable"
    for net in (stuck, rs.Stack([latching_far_out()], reset_state=[3.0]).layers[0]):
        with pytest.raises(rs.InvalidProof):
            rs.verify(net, verdict.proof)


def test_a_claim_names_its_box():
    net = rs.Elman([[2.0]], U=[[1.0]], b=[2.0])
    stable, unstable = (rs.certify(net, input_range=ends) for ends in ((-0.5, 1), (-2, 2)))
    assert stable.claim.box == stable.box == rs.verify(net, stable.proof).box
    assert unstable.claim.box == unstable.box
    assert rs.verify(net, stable.proof, rs.Box([0], [1])).box == rs.Box([0], [1])
    for proof, box in ((stable.proof, unstable.box), (unstable.proof, stable.box)):
        with pytest.raises(rs.InvalidProof, match="does not decide"):
            rs.verify(net, proof, box)


@pytest.mark.parametrize("weight", [0.5, 2.0])
def test_a_verdict_repeats_what_was_assumed(weight):
    layer = rs.Elman([[weight]], U=[[1.0]], assumptions="the cell is a stock one")
    verdict = rs.certify(rs.Stack([layer]))
    assert "assuming that the cell is a stock one" in str(verdict)
    assert "assuming that the cell is a stock one" in str(verdict.claim)
