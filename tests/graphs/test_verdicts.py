"""The verdict on a model follows from its blocks only where the rules allow it."""

import json

import graph_models as models
import numpy as np
import pytest
import torch
from graph_models import Model, unit
from torch import nn

import rnnstab as rs
from rnnstab.cli import main


@pytest.fixture
def step_model(tmp_path):
    def save(function, *modules, states=("h",), width=1):
        example = [torch.zeros(1, 1, width), *(torch.zeros(1, 1, 1) for _ in states)]
        names = {
            "input_names": ["x", *states],
            "output_names": ["y", *(f"{s}_out" for s in states)],
        }
        return models.export(tmp_path / "m.onnx", Model(function, *modules), *example, **names)

    return save


def checked(path, **options):
    return rs.check(path, time_limit=4, duration=64, **options)


def behind_an_encoder(rnn, x, h):
    y, h = rnn(torch.exp(x), h)
    return 2 * y, h


@pytest.mark.parametrize(
    ("cell", "status"),
    [
        (unit(0.5), "stable"),
        (unit(3.0, bias=-1.0), "unstable"),  # exp(0) cancels the bias
        (unit(2.0, 3.0, 1.0), "stable"),  # it latches only under features that exp cannot give
    ],
)
def test_a_block_is_judged_on_what_its_encoder_gives(cell, status, step_model):
    path = step_model(behind_an_encoder, cell)
    report = checked(path)
    assert report.verdict.status == status
    (block,) = report.parts.loops
    assert rs.verify(block.network, block.verdict.proof).status == status
    assert block.verdict.box.low[0] >= 0
    assert ("its runtime" in report.verdict.reason) == (status == "unstable")
    assert "run alone" in str(rs.certify(rs.load(path)))


@pytest.mark.parametrize(
    ("link", "status"),
    [(torch.sin, "stable"), (torch.sign, "undecided"), (torch.round, "undecided")],
)
def test_blocks_compose_only_through_lipschitz_links(link, status, step_model):
    def forward(first, second, x, h, state):
        y, h = first(x, h)
        y, state = second(link(y), state)
        return 2 * y, h, state

    report = checked(step_model(forward, unit(-0.5), unit(0.4), states=("h", "state")))
    assert report.verdict.status == status
    assert [part.status for part in report.parts.loops] == ["stable", "stable"]


def test_a_state_that_is_altered_between_calls_is_not_the_block(step_model):
    def forward(rnn, x, h):
        y, h = rnn(x, h)
        return y, torch.sin(4 * h)

    path = step_model(forward, unit(0.5))
    assert checked(path).verdict.status == "undecided"
    with pytest.raises(rs.InputError, match="also passes through Sin"):
        rs.load(path)
    assert rs.certify(*rs.load_all(path).values()).status == "stable"


@pytest.mark.parametrize(("kept", "status"), [(0.0, "stable"), (1.0, "undecided")])
def test_a_cache_is_exempt_by_its_graph_and_not_by_its_name(kept, status, step_model):
    def forward(rnn, x, h, cache):
        y, h = rnn(torch.exp(x) + torch.sin(cache), h)
        return 2 * y, h, torch.sin(3 * cache) + x if kept else x + 1

    assert checked(step_model(forward, unit(0.5), states=("h", "cache"))).verdict.status == status


def test_a_block_that_starts_afresh_in_every_call_sets_no_status(step_model):
    def forward(along_bins, rnn, x, h):
        summary = along_bins(torch.exp(x).permute(2, 1, 0))[0][-1:]
        y, h = rnn(summary, h)
        return 2 * y, h

    report = checked(step_model(forward, unit(3.0), unit(0.5), width=4))
    assert report.verdict.status == "stable"
    assert (len(report.parts.loops), len(report.parts.fresh)) == (1, 1)
    assert str(report).count("afresh in every call") == 1


@pytest.mark.parametrize(
    ("second", "box", "status"),
    [((0.3, 1.0, 0.0), (-1, 1), "stable"), ((2.0, 2.0, 2.0), (0, 1), "unstable")],
)
def test_a_bidirectional_stack_gets_the_ranges_of_both_directions(second, box, status, tmp_path):
    first, last = unit(0.1, -1.0, bidirectional=True), nn.RNN(2, 1)
    for weights, value in zip(last.parameters(), (second[1], second[0], second[2], 0), strict=True):
        weights.data.fill_(value)
    model = Model(lambda first, last, x: last(first(x)[0])[0], first, last)
    path = models.export(tmp_path / "m.onnx", model, torch.zeros(6, 1, 1))
    assert rs.check(path, input_range=box, time_limit=4).verdict.status == status


def test_a_decoder_that_feeds_itself_gets_no_verdict(tmp_path):
    def forward(rnn, x):
        y, h = rnn(x)
        for _ in range(3):
            y, h = rnn(4 * y[-1:], h)
        return y

    path = models.export(tmp_path / "m.onnx", Model(forward, unit(0.1)), torch.zeros(6, 1, 1))
    report = rs.check(path, time_limit=2)
    assert report.verdict.status == "undecided"
    assert "loop that does not run along its input" in report.verdict.reason
    with pytest.raises(rs.InputError, match="passes through its own input"):
        rs.load(path)


def test_the_command_prints_one_object_and_verifies_a_blocks_proof(step_model, tmp_path, capsys):
    path, proof = str(step_model(behind_an_encoder, unit(3.0, bias=-1.0))), str(tmp_path / "p.npz")
    options = ["--json", "--time-limit", "4", "--duration", "64", "--save-proof", proof]
    assert main(["check", path, *options]) == 1
    record = json.loads(capsys.readouterr().out)
    assert record["status"] == "unstable"
    assert [block["status"] for block in record["blocks"]] == ["unstable"]
    assert main(["verify", path, proof]) == 0
    assert "run alone" in capsys.readouterr().out


def test_a_proof_about_a_block_is_found_in_the_whole_model_and_claims_no_more(tmp_path):
    def forward(front, first, second, x):
        return second(first(front(x))[0])[0]

    torch.manual_seed(0)
    model = Model(forward, nn.Linear(2, 1), unit(0.5), unit(0.2))
    path = models.export(tmp_path / "m.onnx", model, torch.zeros(6, 1, 2))
    (block,), whole = rs.load_all(path).values(), rs.load(path)
    claim = rs.verify(whole, rs.certify(block).proof)
    assert (claim.block, whole.input_size, len(claim.box.low)) == ("layers 1 to 2", 2, 1)
    with pytest.raises(rs.InvalidProof):
        rs.verify(whole, rs.certify(block).proof, whole.input_range)
    np.testing.assert_array_equal(whole.layers[0].W, block.layers[0].W)
