"""A true proof must not pass for one about other starts, inputs, outputs or curves."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import rnnstab as rs
from rnnstab.networks import Stateless, Traced, Wired
from rnnstab.program.operations import trace

SQUASHED = rs.Readout(rs.Dense([[1.0]], activation="tanh"))


def test_a_constant_and_a_gain_hold_only_in_the_region_that_was_checked():
    net = rs.Elman([[3.0]], U=[[0.1]], b=[5.0])
    proof = rs.gain(net).proof
    assert net.jacobian([-5 / 3])[0, 0] > proof.certificate.constant * proof.certificate.rate
    wide = replace(proof.certificate, region=rs.Box([-9.0], [9.0]))
    bare = replace(wide, constant=None)
    assert rs.verify(net, bare).status == "stable"  # runs do enter it
    for altered in (wide, replace(proof, certificate=bare)):
        with pytest.raises(rs.InvalidProof, match="holds starts"):
            rs.verify(net, altered)


def squashed_input(cell, **settings):
    feed = trace(lambda ops, _, u: [ops.activate(rs.Tanh(), u)], 0, 1)
    return Wired([cell], [feed], **settings)


def test_a_claim_about_a_block_keeps_the_models_assumptions():
    cell = rs.Elman([[0.999]], U=[[1.0]])
    whole = squashed_input(cell, assumptions=["it is so"], arithmetics=["fast-tanh"])
    claim = str(rs.verify(whole, rs.certify(cell).proof))
    assert "it is so" in claim
    assert "tanh and the sigmoid are exact" in claim


@pytest.mark.parametrize(
    "net",
    [
        rs.Elman([[0.0]], U=[[0.998]], activation="linear", readout=SQUASHED),
        squashed_input(rs.Elman([[0.0]], U=[[0.998]], activation="linear")),
        Stateless([rs.Dense([[0.998]], activation="tanh")]),
    ],
)
def test_the_fast_tanh_reaches_every_part_of_a_loop(net):
    assert rs.certify(rs.feed_back(net), time_limit=2).status != "unstable"
    loop = rs.feed_back(net.replace(arithmetics=["fast-tanh"]))
    start = np.full(loop.state_size, 0.1)
    assert np.allclose(loop.as_run.run(5, start), loop.run(5, start, arithmetic="fast-tanh"))
    assert rs.certify(loop, time_limit=2).status == "unstable"
    assert rs.feed_back(net).replace(plant=loop.plant).arithmetics == ("fast-tanh",)


def language_model():
    layers = {"gru": torch.nn.GRU(3, 3), "norm": torch.nn.LayerNorm(3), "fc": torch.nn.Linear(3, 3)}
    model = torch.nn.ModuleDict(layers)
    for weight in model.parameters():
        torch.nn.init.constant_(weight, 0.05)
    return model


@pytest.mark.parametrize(
    ("chain", "output"), [("gru,fc,softmax", "before the softmax"), ("gru,norm,fc", "hidden state")]
)
def test_an_output_that_is_not_the_models_is_not_fed_back(chain, output):
    net = rs.load(language_model(), chain=chain)
    with pytest.raises(rs.InputError, match="other values than the model puts out"):
        rs.feed_back(net)
    gain = rs.gain(net, "peak")
    assert output in str(gain.claim)
    assert gain.assumptions == gain.claim.assumptions


def test_a_loop_around_a_block_with_no_readout_says_what_is_fed_back():
    loop = rs.feed_back(rs.load(language_model().state_dict()))
    assert "the output is the hidden state" in loop.assumptions


@dataclass(frozen=True, eq=False, repr=False)
class Doubled(rs.Elman):
    def output_equations(self, ops, x, u):
        return ops.sum(x, x)


def test_a_file_does_not_lose_a_cells_own_output(tmp_path):
    with pytest.raises(rs.InputError, match="output equations"):
        rs.feed_back(Doubled([[0.0]], U=[[0.8]])).save(tmp_path / "a.npz")


def test_a_borrowed_origin_borrows_no_proof(tmp_path):
    honest, latch = rs.Elman([[0.5]], U=[[1.0]]), Traced.of(rs.Elman([[2.0]], U=[[1.0]]))
    latch.replace(origin=Traced.of(honest).origin).save(tmp_path / "a.npz")
    with pytest.raises(rs.InvalidProof, match="the gain is"):
        rs.verify(rs.load(tmp_path / "a.npz"), rs.certify(honest).proof)
    with pytest.raises(rs.InputError, match="origin"):
        latch.replace(origin=5)
