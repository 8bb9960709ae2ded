from itertools import islice

import numpy as np
import pytest
import recheck
import tampering
import zoo

import rnnstab as rs
from rnnstab.bounds.shadowing import enclosed_run
from rnnstab.budget import UNLIMITED, Budget
from rnnstab.intervals import Interval
from rnnstab.program.evaluation import evaluate
from rnnstab.proofs.stable.relaxation import Centre, best_slopes, ranges_of, with_differences
from rnnstab.proofs.stable.responses import Responses
from rnnstab.search import regional
from rnnstab.search.local import neighbourhood
from rnnstab.search.regional import largest


def rested(net):
    return net.run(np.zeros((2000, net.input_size)))[-1]


def driven_certificate(net):
    """Its starts and its inputs are as wide as each other."""
    u, x, budget = np.zeros(net.input_size), rested(net), Budget(30)
    search = regional.RegionalSearch(net, x, u, np.abs(np.linalg.eigvals(net.jacobian(x))).max())
    return search.widest(lambda size: (size, rs.Box(u - size, u + size)), 0.3, 2, budget)[1]


@pytest.mark.parametrize("kind", [*zoo.KINDS, "fast"])
def test_no_run_from_the_stated_starts_leaves_the_ranges(kind, monkeypatch):
    monkeypatch.setattr(regional, "_PRECISION", 3.1)  # any certificate will do
    monkeypatch.setattr(regional, "_REDRAWS", 1)
    net, rng = zoo.network(kind.replace("fast", "lstm"), 2, scale=0.5), np.random.default_rng(0)
    net = net.replace(arithmetics=["fast-tanh"]).as_run if kind == "fast" else net
    proof = driven_certificate(net)
    x = proof.state + proof.radius * rng.choice([-1, 1], (400, net.state_size))
    u, used = np.zeros((200, net.input_size)), 0.0
    for step in range(60):
        # Pairs of runs share inputs at the box's corners, which some hold for long.
        turned = rng.random((200, 1)) < np.linspace(0, 1, 200)[:, None] ** 2 + (step == 0)
        u = np.where(turned, proof.box.high * rng.choice([-1, 1], u.shape), u)
        both = np.tile(u, (2, 1))
        seen = ranges_of(
            net.program, list(map(Interval.of, evaluate(with_differences(net.program), x, both)))
        ).low
        assert proof.ranges.holds(seen)
        used = max(used, (np.ptp(seen, axis=0) / (proof.ranges.high - proof.ranges.low)).max())
        before, x = x[:200] - x[200:], net.step(x, both)
        lengths = [
            np.einsum("ki,ij,kj->k", e, proof.metric.P, e) for e in (before, x[:200] - x[200:])
        ]
        assert (lengths[1] <= proof.rate**2 * lengths[0] + 1e-20).all()
    assert used > 0.4
    assert net.state_size > 4 or recheck.regional_holds(net, proof, rng, steps=4)


@pytest.mark.parametrize("turn", [0.0, 0.003, 3.1])
def test_l1_gains_of_slow_modes_are_bounded_closely(turn):
    c, s = np.cos(turn), np.sin(turn)
    A = 0.99 * np.array([[c, -s, 0.01], [s, c, 0.0], [0, 0, 1.008]])
    net = rs.Elman(A, [[1.0], [0.0], [-0.2]], activation="linear")
    impulse = np.eye(1, 20_000).T
    exact = np.abs(net.run(impulse)).sum(axis=0)
    found = neighbourhood(net, np.zeros(3), np.zeros(1), Budget(30)).search.tangents
    reach = found.kept(1e-9, Interval(-np.ones(1), np.ones(1))).high[:3]
    assert (exact <= reach).all()
    assert (reach <= 1.25 * exact + 1e-8).all()


def test_a_short_sum_leaves_its_tail_to_the_states_range():
    net = rs.Elman([[0.9]], [[1.0]], activation="linear")
    centre = Centre(net.program, np.zeros(1), np.zeros(1))
    boxes = [Interval(-r * np.ones(1), r * np.ones(1)) for r in (10, 1, 10, 10)]
    system = centre.relaxed(best_slopes(net.program, boxes), boxes)
    assert Responses(system, most_knots=3).in_time(system).high[0] == pytest.approx(10)


def test_a_regional_claim_is_no_verdict(tmp_path):
    latch = rs.Elman([[2.0]], [[1.0]])
    local = rs.prove_local(latch, [1.0])
    local.certificate.save(tmp_path / "proof.npz")
    claim = rs.verify(latch, proof := rs.load_proof(tmp_path / "proof.npz"))
    assert (claim.status, claim.kind, claim.rate) == ("undecided", "regional", local.rate)
    assert "only for starts within" in str(claim)
    assert proof.region.low[0] > 0
    with pytest.raises(rs.InvalidProof, match="decides no box"):
        rs.verify(latch, proof, proof.box)


def test_ranges_reach_far_past_an_ellipsoid_when_the_jacobian_is_far_from_normal():
    net = zoo.network("gru", 0, units=24, scale=2.0)
    ranges, ellipsoid = (rs.prove_local(net, rested(net), time_limit=t) for t in (30, 1e-3))
    assert ellipsoid.certificate is None
    assert ranges.radius > 20 * ellipsoid.radius


def test_the_exact_run_stays_in_its_boxes_where_plain_intervals_blow_up():
    turn = np.array([[0.8, -0.8], [0.8, 0.8]]) * 0.875  # |W| grows gaps by 1.4 a step
    net, u = rs.Elman(turn, [[0.01], [0.0]], reset_state=[0.3, 0.1]), np.ones(1)
    stretches = islice(enclosed_run(net, net.reset_state, u, 0.01), 7)
    boxes = [box[k] for box in stretches for k in range(len(box.low))]
    assert len(boxes) > 400
    assert boxes[-1].radius.max() < 1e-11
    assert recheck.run_is_inside(net, net.reset_state, u, boxes)


@pytest.mark.parametrize("kind", ["gru", "lstm", "narx"])
def test_the_proved_warmup_is_the_true_one(kind):
    net = zoo.network(kind, 1, scale=0.9)
    u, budget = np.zeros(net.input_size), Budget(30)
    run = np.vstack([net.reset_state, net.run(np.tile(u, (3000, 1)))])
    steps = np.flatnonzero(np.abs(run - run[-1]).max(axis=1) > 1e-6)[-1] + 1
    near = neighbourhood(net, run[-1], u, budget)
    assert near.arrival_from(net.reset_state, 1e-6, steps, budget).steps == steps


def test_a_run_that_goes_elsewhere_or_starts_on_a_saddle_does_not_arrive():
    latch, budget = rs.Elman([[2.0]]), Budget(30)
    near = neighbourhood(latch, np.ones(1), np.zeros(0), budget)
    found = [near.arrival_from(np.array([x]), 1e-6, 50, budget) for x in (-0.1, 0.0, 0.1)]
    assert [arrival is not None for arrival in found] == [False, False, True]


def test_a_neighbourhood_is_accepted_altered_only_if_still_true():
    counts = tampering.tamper_with_region()
    assert not counts["FAILED: false claim accepted"]
    assert counts["rejected"] > 200


def test_a_narx_model_is_stable_from_every_start_on_relaxed_ranges(corpus):
    net = rs.load(corpus / "models" / "prodyn_building_narx_pyrenn.csv")
    assert rs.certify(net, input_range=(-1, 1)).status == "stable"


@pytest.mark.parametrize("most", [1.2344, 1.2356, 7e-9 / 3])
def test_the_largest_size_may_have_any_digits(most):
    assert largest(lambda size: True, most / 5, most, 3.0, UNLIMITED) == (most, True)
