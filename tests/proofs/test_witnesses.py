import numpy as np
import pytest
import recheck
import torch

import rnnstab as rs


def play(module, state, inputs):
    """The state, laid out as rnnstab has it, after torch has run these inputs."""
    shape = (module.num_layers, -1, module.hidden_size)
    parts = torch.tensor(state).reshape(shape).transpose(0, 1).contiguous()
    is_lstm = isinstance(module, torch.nn.LSTM)
    with torch.no_grad():
        _, after = module(torch.tensor(inputs), tuple(parts) if is_lstm else parts[0])
    return torch.stack(after if is_lstm else [after], dim=1).numpy().ravel()


def assert_replays(module, witness):
    for state in witness.states:
        np.testing.assert_allclose(play(module, state, witness.inputs), state, atol=1e-9)
    if witness.kind == "two_orbits":
        assert np.ptp(witness.states, axis=0).max() > 1e-6
        return
    state, h = witness.states[0], 1e-7
    moved = [play(module, state + h * e, witness.inputs) - state for e in np.eye(len(state))]
    assert np.abs(np.linalg.eigvals(np.array(moved) / h)).max() > witness.growth**witness.period


@pytest.mark.parametrize("cell", [torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM])
def test_every_witness_replays_in_torch(cell):
    kinds = []
    for seed in range(12):
        torch.manual_seed(seed)
        module = cell(2, 3 + seed % 4, num_layers=1 + seed % 2).double()
        module.weight_hh_l0.data *= 3.0 if cell is torch.nn.RNN else 8.0
        verdict = rs.certify(rs.load(module), time_limit=4)
        if verdict.status == "unstable":
            assert verdict.box.holds(verdict.proof.inputs)
            assert_replays(module, verdict.proof)
            kinds.append(verdict.proof.kind)
    assert len(kinds) >= 6
    assert set(kinds) == {"two_orbits", "repelling"}


@pytest.mark.parametrize(
    ("W", "b"),
    [
        ([[1.5]], [1.0]),
        ([[1.001]], [1.0]),
        ([[0.6, 0.7], [0.8, 0.5]], [1.0, 1.0]),
        ([[0.0, 1.5], [1.5, 0.0]], [1.0, 1.0]),
        ([[1.5, 0.0], [0.0, 1.5]], [1.0, 1.0]),
        ([[1.2, -0.1, 0.0], [0.3, 0.2, 0.0], [-1.0, 0.0, 0.5]], [1.0, 0.5, 0.0]),
    ],
)
def test_a_relu_network_with_no_equilibrium_is_proved_to_escape(W, b):
    net = rs.Elman(W, b=b, activation="relu")
    witness = rs.certify(net).proof
    assert witness.kind == "escape"
    assert recheck.witness_holds(net, witness)


def test_most_random_relu_networks_that_blow_up_are_refuted():
    """The others grow in a direction that never repeats, which no witness covers."""
    statuses = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        units = 3 + seed
        W = 2.0 * rng.standard_normal((units, units)) / np.sqrt(units)
        net = rs.Elman(W, b=rng.random(units), activation="relu")
        if np.abs(net.run(200, np.ones(units))).max() > 1e9:
            statuses.append(rs.certify(net).status)
    assert "stable" not in statuses
    assert statuses.count("unstable") >= 0.7 * len(statuses) > 7


def test_an_equilibrium_on_a_kink_proves_nothing_from_one_side():
    """`relu(-2x)` is at rest after two steps, though its slope on the left is -2."""
    assert rs.certify(rs.Elman([[-2.0]], activation="relu")).status != "unstable"
    # Each side's Jacobian at the origin has a multiplier of 2 along a way that leaves that side.
    net = rs.Elman([[-1.0, -1.0], [-1.0, -1.0]], activation="relu")
    assert rs.certify(net).status != "unstable"


def test_the_witness_nearest_rest_is_preferred():
    at_rest = rs.certify(rs.Elman([[2.0]], [[1.0]])).proof
    assert (at_rest.kind, at_rest.inputs.tolist()) == ("two_orbits", [[0.0]])
    assert rs.certify(rs.Elman([[2.0]], [[1.0]], [1.0])).proof.period == 1
