"""A report's first sentences claim what was proved, and no more."""

import dataclasses
import json

import numpy as np
import pytest

import rnnstab as rs
from rnnstab.search.certify import refuted
from rnnstab.search.refute.witnesses import accepted

REST = 0.9575040240772687  # tanh(2 x) = x


@pytest.fixture(scope="module")
def two_latches():
    return rs.check(rs.Elman(2 * np.eye(2)), time_limit=5)


@pytest.mark.parametrize(
    ("states", "words"),
    [
        ([[REST, REST], [-REST, REST]], "can depend forever"),
        ([[REST, REST], [0, REST]], "One pushes nearby runs away"),
        ([[0, REST], [REST, 0]], "Both push nearby runs away"),
    ],
)
def test_only_attractors_are_called_a_lasting_memory(two_latches, states, words):
    net, box = two_latches.network, two_latches.verdict.box
    found = accepted(net, "two_orbits", np.zeros((1, 0)), np.array(states)[:, None])
    text = " ".join(str(dataclasses.replace(two_latches, verdict=refuted(box, found))).split())
    assert words in text
    assert text.count("forever") == words.count("forever")


@pytest.mark.parametrize("command", ["check", "fixed-points", "sweep --values 1 --jobs 1"])
def test_what_was_assumed_is_part_of_the_answer(rnnstab, command):
    rs.Elman([[0.5]], [[1.0]], assumptions=["the curve is tanh"]).save("m.npz")
    text = rnnstab(*command.split(), "m.npz")
    sentence = text.words if command.startswith("sweep") else text.out.splitlines()[0]
    assert "assuming that the curve is tanh" in sentence
    record = json.loads(rnnstab(*command.split(), "m.npz", "--json").out)
    assert record["assumptions"] == ["the curve is tanh"]


def test_a_run_that_rounding_decides_is_the_first_warning(two_latches):
    settling = dataclasses.replace(two_latches.settling, rounding_decides=True)
    record = dataclasses.replace(two_latches, settling=settling).as_dict()
    assert record["rounding_decides"]
    assert record["warnings"][0].startswith("Rounding decides")
