import flint
import numpy as np
import pytest
import recheck
import zoo

import rnnstab as rs
from rnnstab.bounds.distances import error_bounds, forgetting_steps

KINDS = ["elman", "leaky", "rate", "narma", "pipelined", "narx", "gru", "lstm", "stack", "wired"]


def certified(kind):
    networks = (zoo.network(kind, 1, scale=scale) for scale in (0.8, 0.4, 0.2, 0.05))
    verdicts = ((net, rs.certify(net, time_limit=1)) for net in networks)
    return next((net, verdict.proof) for net, verdict in verdicts if verdict.status == "stable")


@pytest.mark.parametrize("kind", KINDS)
def test_error_bounds_and_forgetting_steps_hold(kind):
    (net, certificate), rng = certified(kind), np.random.default_rng(0)
    u = rng.uniform(-1, 1, net.input_size)
    run = net.run(np.tile(u, (5000, 1)))
    with flint.ctx.workprec(recheck.BITS):
        rest = recheck.orbit(net.program, run[-1], [u])[0]
        errors = abs(run[[0, 3, 10, 30, -1]] - rest).max(axis=1)
    bounds = error_bounds(net, certificate, run[[0, 3, 10, 30, -1]], u)
    assert (errors <= bounds).all()
    assert bounds[-1] < 1e-9
    assert error_bounds(net, certificate, run[-1:], u + 5) == np.inf
    far = np.abs(np.vstack([net.reset_state, run]) - run[-1]).max(axis=1) > 1e-6
    true_steps = np.flatnonzero(far)[-1] + 1
    assert 0 <= forgetting_steps(net, certificate, net.reset_state, 1e-6, u) - true_steps <= 1


@pytest.mark.parametrize("kind", KINDS)
def test_runs_from_a_proved_neighbourhood_return(kind):
    net, rng = zoo.network(kind, 2, scale=0.8), np.random.default_rng(0)
    silence = np.zeros((3000, 1, net.input_size))
    local = rs.prove_local(net, net.run(silence)[-1, 0])
    assert np.abs(np.linalg.eigvals(net.jacobian(local.state))).max() < local.rate < 1
    assert local.radius > 1e-5
    corners = local.state + local.radius * rng.choice([-1, 1], (50, net.state_size))
    assert np.abs(net.run(silence, corners)[-1] - local.state).max() < 1e-9


def test_a_neighbourhood_stops_short_of_the_next_basin():
    latch = rs.Elman([[1.01]])
    local = rs.prove_local(latch, [0.2])
    assert 1e-3 < local.radius < local.state[0]
    assert rs.prove_local(latch, [0.0]) is None


@pytest.mark.parametrize("name", ["wright_ht1_lstm32.json", "silero_vad_16k_lstm128.safetensors"])
def test_far_from_normal_models_get_a_local_proof(corpus, name):
    net = rs.load(corpus / "models" / name)
    assert rs.prove_local(net, net.run(np.zeros((8000, net.input_size)))[-1], time_limit=5).rate < 1
