"""What every cell must be able to do, the example of docs/architecture.md included."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zoo

import rnnstab as rs
from rnnstab.program.evaluation import evaluate
from rnnstab.program.operations import Program, Value


def documented_cell():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    names = {"__name__": __name__}
    exec(re.search(r"```python\n(.*?class MGU.*?)```", page, re.S)[1], names)
    return names["MGU"]


MGU = documented_cell()


def network(kind, scale):
    if kind != "mgu":
        return zoo.network(kind, scale=scale, units=2)
    rng = np.random.default_rng(0)
    return MGU(scale * rng.standard_normal((4, 2)), rng.standard_normal((4, 1)))


@pytest.mark.parametrize("kind", [*zoo.KINDS, "mgu"])
def test_contract(kind, tmp_path):
    net, box = network(kind, 0.2), (-0.2, 0.2)
    inputs = np.random.default_rng(0).uniform(*box, (4, net.input_size))
    states = net.run(inputs)
    np.testing.assert_allclose(states[1:], net.step(states[:-1], inputs[1:]), atol=1e-13)

    verdict = rs.certify(net, input_range=box)
    assert verdict.status == "stable"
    report = rs.check(net, input_range=box, time_limit=1)
    (point,) = rs.fixed_points(net, starts=8).states
    np.testing.assert_allclose(report.rest_state, point, atol=1e-6)

    activations = [op.activation for op in net.program.operations if hasattr(op, "activation")]
    sloped = all(np.ndim(vars(a).get("slope", ())) == 0 for a in activations[-1:] + activations[:1])
    for parameter in ("scale", "slope")[: 1 + (sloped and kind != "lstm_coupled")]:
        swept = rs.sweep(net, parameter, [0.5, 1.0], input_range=box, starts=8, jobs=1)
        assert list(swept.counts) == [1, 1]

    # Shrinking a cell with peepholes takes a proof for each trial, and the slowest kind of proof.
    mended = rs.stabilize(net.with_scale(3 if kind == "lstm_peepholes" else 12), input_range=box)
    assert rs.verify(mended.network, mended.verdict.proof).status == "stable"

    net.save(tmp_path / "net.npz")
    back = rs.load(tmp_path / "net.npz")
    assert type(back) is type(net) or type(back).__name__ == "MGU"
    np.testing.assert_array_equal(back.run(inputs), states)
    assert rs.verify(back, verdict.proof) == verdict.claim


def test_a_saved_cell_opens_where_its_class_is_unknown(tmp_path):
    net = network("mgu", 0.2)
    net.save(tmp_path / "net.npz")
    rs.certify(net).proof.save(tmp_path / "proof.npz")
    command = [sys.executable, "-m", "rnnstab", "verify", "net.npz", "proof.npz"]
    assert (
        "accepted" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    )


def test_an_operation_without_a_rule_is_an_error():
    with pytest.raises(AssertionError):
        evaluate(Program(1, 0, (object(),), (Value(2, 0, 1),)), np.zeros(1), np.zeros(0))
