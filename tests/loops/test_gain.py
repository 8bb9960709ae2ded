"""Gains and constants, against simulation, cvxpy, python-control and Arb."""

import json
from dataclasses import replace

import numpy as np
import pytest
import recheck
import scipy.sparse
import tampering
import zoo

import rnnstab as rs
from rnnstab.cli import main

ORDERS = {"l2": 2, "peak": np.inf}
UNPROVED = {"gru", "gru_before", "lstm_peepholes", "traced"}  # at the usual scale


def small(kind):
    return zoo.network(kind, scale=0.15 if kind in UNPROVED else 0.4)


def inside(net, certificate, rng, *shape):
    regions = [region.states for region in certificate.regions(net)]
    low = np.concatenate([np.fmax(box.low, np.fmin(box.high, 0) - 3) for box in regions])
    high = np.concatenate([np.fmin(box.high, np.fmax(box.low, 0) + 3) for box in regions])
    return low + (high - low) * rng.beta(0.3, 0.3, (*shape, len(low)))


def ratios(net, start, inputs, norm):
    """`inputs` is (steps, 2, pairs, channels)."""
    outputs = net.output(net.run(inputs, start), inputs)
    dy, du = ((v[:, 0] - v[:, 1]).swapaxes(0, 1).reshape(v.shape[2], -1) for v in (outputs, inputs))
    return np.linalg.norm(dy, ORDERS[norm], axis=1) / np.linalg.norm(du, ORDERS[norm], axis=1)


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_no_simulation_exceeds_a_bound(kind):
    net, rng = small(kind), np.random.default_rng(0)
    for norm in ORDERS:
        found = rs.gain(net, norm)
        assert 0 < found.lower <= found.upper < np.inf
        assert found.box.holds(found.inputs)
        assert found.proof.region.holds(found.start)
        attained = ratios(net, found.start, found.inputs.swapaxes(0, 1)[:, :, None], norm)
        assert attained[0] == pytest.approx(found.lower, rel=1e-6)
        held = np.repeat(rng.uniform(-1, 1, (8, 2, 60, net.input_size)), 5, axis=0)
        held[:, 1, :30] = np.clip(held[:, 0, :30] + 1e-3 * np.sign(held[:, 1, :30]), -1, 1)
        starts = inside(net, found.proof.certificate, rng, 60)
        assert ratios(net, starts, held, norm).max() <= found.upper
    certificate = found.proof.certificate
    starts = inside(net, certificate, rng, 2, 100)
    runs = net.run(rng.uniform(-1, 1, (25, 1, 100, net.input_size)), starts)
    gaps, first = np.abs(runs[:, 0] - runs[:, 1]).max(axis=2), np.ptp(starts, axis=0).max(axis=1)
    allowed = certificate.constant * certificate.rate ** np.arange(1, 26)[:, None] * first
    assert (gaps <= allowed + 1e-14).all()
    assert certificate.constant < 1e8


@pytest.mark.parametrize("name", tampering.GAINS)
def test_altered_bounds_are_accepted_only_if_still_true(name):
    counts = tampering.tamper_with_gain(name)
    assert not {key: count for key, count in counts.items() if "FAILED" in key and count}
    assert counts["rejected"] > 100


@pytest.mark.parametrize("kind", ["leaky", "lstm_coupled"])
def test_bounds_hold_in_arb(kind):
    net, rng = small(kind), np.random.default_rng(0)
    net = net.replace(readout=rs.Readout(rs.Dense(rng.normal(size=(2, 3)), 0, "tanh"), np.eye(2)))
    for norm in ("peak", "l2"):
        found = rs.gain(net, norm)
        assert recheck.gain_holds(net, found.proof, found.start, found.inputs)
    too_low = replace(found.proof, upper=0.9 * found.lower)
    assert not recheck.gain_holds(net, too_low, found.start, found.inputs)
    assert all(recheck.dissipation_holds(net, found.proof, rng) for _ in range(3))


def random_elman(units, seed, **options):
    rng = np.random.default_rng(seed)
    W, U, C = (rng.normal(size=shape) for shape in ((units, units), (units, 2), (2, units)))
    return rs.Elman(W / np.linalg.norm(W, 2), U, readout=rs.Readout(rs.Dense(C)), **options)


@pytest.mark.parametrize("radius", [0.5, 0.98, 0.999])
def test_a_linear_network_gets_its_h_infinity_norm(radius):
    control = pytest.importorskip("control")
    net = random_elman(9, 1, activation="linear")
    net = net.with_scale(radius / np.abs(np.linalg.eigvals(net.W)).max())
    system = control.ss(net.W, net.U, net.readout.layers[0].W, 0, True)
    exact, found = control.norm(system, "inf", tol=1e-8), rs.gain(net)
    assert exact * (1 - 1e-6) <= found.upper <= 1.01 * exact
    if radius < 0.99:
        assert 0.98 * exact <= found.lower <= exact


def test_the_l2_bound_is_near_cvxpys():
    cp = pytest.importorskip("cvxpy")
    net = random_elman(8, 2).with_scale(1.05)
    P, weights, t = cp.Variable((8, 8), PSD=True), cp.Variable(8, nonneg=True), cp.Variable()
    L, zeros, C = cp.diag(weights), np.zeros((8, 2)), net.readout.layers[0].W
    change = cp.bmat(
        [
            [-P, zeros, net.W.T @ L],
            [zeros.T, -t * np.eye(2), net.U.T @ L],
            [L @ net.W, L @ net.U, P - 2 * L + C.T @ C],
        ]
    )
    cp.Problem(cp.Minimize(t), [(change + change.T) / 2 << 0]).solve("CLARABEL")
    assert 0.9999 < rs.gain(net, input_range=(-np.inf, np.inf)).upper / np.sqrt(t.value) < 1.03


@pytest.mark.parametrize("norm", ORDERS)
def test_a_large_sparse_network_gets_a_useful_bound(norm):
    W = 0.1 * scipy.sparse.random(
        4100, 4100, 5 / 4100, "csr", random_state=np.random.default_rng(0)
    )
    net = rs.Elman(W, np.ones(4100), readout=rs.Readout(rs.Dense(np.full((1, 4100), 1 / 4100))))
    found = rs.gain(net, norm)
    assert found.proof.method == "weighted max norm"
    assert found.lower <= found.upper < 4 * found.lower
    with pytest.raises(rs.InvalidProof):
        rs.verify(net, replace(found.proof, upper=0.99 * found.upper))


def test_a_bound_is_tied_to_the_readout_and_the_reset_state(tmp_path):
    net = random_elman(3, 0).with_scale(0.8)
    found = rs.gain(net)
    found.proof.save(tmp_path / "gain.npz")
    proof = rs.load_proof(tmp_path / "gain.npz")
    assert rs.verify(net, proof) == found.claim
    for other in (net.replace(readout=None), net.replace(reset_state=0.1)):
        with pytest.raises(rs.InvalidProof, match="another readout"):
            rs.verify(other, proof)


def test_held_inputs_add_no_gain_and_a_latch_has_no_bound():
    net = rs.Elman([[0.5]], [[1.0, 30.0]], activation="linear")
    held = rs.gain(net, "peak", input_range=rs.Box(low=[-1, 0.5], high=[1, 0.5]))
    assert (held.lower, held.upper) == pytest.approx((2, 2), rel=1e-3)
    assert rs.gain(rs.Elman([[0.5]], [[0.0]])).upper < 1e-20
    for weight, activation in ((2.0, "tanh"), (3.0, "linear")):
        found = rs.gain(rs.Elman([[weight]], [[1.0]], activation=activation), time_limit=1)
        assert found.proof is None
        assert 100 < found.lower < found.upper == np.inf
    for arguments, message in (({"norm": "l1"}, "norm must"), ({"input_range": (0, 0)}, "vary")):
        with pytest.raises(rs.InputError, match=message):
            rs.gain(net, **arguments)


def test_a_certificate_states_its_constant():
    shear = rs.Elman([[0.5, 4.0], [0.0, 0.5]], activation="linear")
    report = rs.check(shear, time_limit=1)
    proof = report.verdict.proof
    powers = (np.linalg.matrix_power(shear.W / proof.rate, k) for k in range(300))
    true = max(np.linalg.norm(power, np.inf) for power in powers)
    assert true <= proof.constant == report.as_dict()["constant"]
    assert "The constant C" in " ".join(str(report).split())
    with pytest.raises(rs.InvalidProof, match="constant"):
        rs.verify(shear, replace(proof, constant=0.99 * true))
    assert rs.certify(rs.Elman([[1.0]])).proof.constant is None


def test_a_mended_stack_has_a_constant_of_its_own():
    stack = rs.Stack([rs.Elman([[1.5]], [[1.0]]), rs.Elman([[1.2]], [[5.0]])])
    mended = rs.stabilize(stack, rate=0.9)
    assert mended.verdict.proof.constant > 5
    assert rs.verify(mended.network, mended.verdict.proof).rate <= 0.9


def test_the_command_saves_what_verify_accepts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    net = rs.Elman([[0.5]], [[1.0]], readout=rs.Readout(rs.Dense([[1.0]])))
    net.save("net.npz")
    loop = ["--feedback", "--controller", "0.2"]
    files = ["--save-proof", "proof.npz", "--save-inputs", "pair.npz"]
    for _ in range(2):  # its own earlier files may be replaced
        assert main(["gain", "net.npz", "--norm", "peak", "--json", *loop, *files]) == 0
        found = json.loads(capsys.readouterr().out)
    assert found["lower"] == np.load("pair.npz")["lower"] <= found["upper"] < 1
    assert main(["verify", "net.npz", "proof.npz", *loop]) == 0
    assert "peak gain of at most" in capsys.readouterr().out
    assert main(["verify", "net.npz", "proof.npz"]) == 2
    net.with_scale(4).save("latch.npz")
    assert main(["gain", "latch.npz", "--time-limit", "1"]) == 3
    assert "No upper bound is proved" in capsys.readouterr().out
