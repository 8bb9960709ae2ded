"""Step functions as streams: they get the measurements that a network gets."""

import math
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest
import torch

import rnnstab as rs

RNG = np.random.default_rng(0)
W, U, B = RNG.uniform(-0.7, 0.7, (4, 4)), RNG.normal(size=(4, 1)), RNG.uniform(-0.3, 0.3, 4)
NET = rs.Elman(W, U, B, leak=0.3, readout=rs.Readout(rs.Dense(np.ones((1, 4)))))
DATA = RNG.uniform(-1, 1, (300, 1))
Halves = namedtuple("Halves", "low high")


def update(u, h):
    return 0.7 * h + 0.3 * np.tanh(W @ h + U @ u + B)


def plain(u, h):
    h = update(u, h)
    return h.sum(keepdims=True), h


def in_place(u, state):
    state["h"][:] = update(u, state["h"].ravel()).reshape(2, 2)
    u[:] = 0
    return state["h"].sum(), state


def nested(u, state):
    h = update(np.array([u]), np.append(*state["z"]))
    return {"y": (float(h.sum()),)}, {"unused": None, "z": Halves(h[:3], float(h[3]))}


def on_torch(u, h):
    weights = torch.tensor(W, requires_grad=True)
    h = 0.7 * h + 0.3 * torch.tanh(h @ weights.T + u @ torch.tensor(U.T) + torch.tensor(B))
    return h.sum(), h


STREAMS = {
    "plain": rs.Stream(plain, np.zeros(4), [0]),
    "in place": rs.Stream(in_place, {"h": np.zeros((2, 2))}, np.zeros(1)),
    "nested": rs.Stream(nested, {"z": Halves(np.zeros(3), 0), "unused": None}, 0),
    "torch": rs.Stream(on_torch, torch.zeros(1, 4).double(), torch.zeros(1, 1).double()),
}


@pytest.mark.parametrize("name", STREAMS)
def test_any_kind_of_state_runs_as_the_network_does(name):
    data, expected = DATA.copy(), NET.output(NET.run(DATA), DATA)
    for _ in range(2):
        np.testing.assert_allclose(STREAMS[name].run(data), expected, atol=1e-12)
    assert (data == DATA).all()


def test_a_stream_gets_the_figures_of_its_network(tmp_path):
    ours, theirs = (rs.check(model, data=DATA) for model in (STREAMS["in place"], NET))
    assert ours.verdict.status == "undecided"
    assert "proof needs its equations" in ours.verdict.reason
    np.testing.assert_allclose(ours.rest_output, theirs.rest_output, atol=1e-9)
    assert ours.warmup_steps == theirs.settling.warmup_steps
    assert (ours.memory_steps, ours.context_steps) == (theirs.memory_steps, theirs.context_steps)
    assert ours.lyapunov_exponent == pytest.approx(theirs.lyapunov_exponent, rel=1e-3)
    assert ours.as_dict()["status"] == "undecided"
    assert "UNDECIDED" in str(ours)
    ours.save_html(tmp_path / "page.html")
    ours.save_rest_state(tmp_path / "rest.npz")
    np.testing.assert_allclose(np.load(tmp_path / "rest.npz")["h"], theirs.rest_state.reshape(2, 2))


def test_single_precision_rests_and_forgets_to_within_its_rounding():
    def step(u, h):
        h = (50 * update(u, h / 50)).astype(np.float32)
        return h.sum(), h

    report = rs.check(rs.Stream(step, np.zeros(4), [0.0]), data=DATA, time_limit=10)
    assert report.rest_output == pytest.approx(50 * NET.run(np.zeros(2000))[-1].sum(), rel=1e-5)
    assert report.memory_steps is not None
    assert report.basin.share == 1


def test_a_latch_is_found_and_its_trigger_works():
    stream = rs.Stream(lambda u, h: (h := math.tanh(2 * h + u + 0.01), h), 0.0, 0.0)
    report = rs.check(stream, time_limit=10)
    assert report.verdict.status == "undecided"
    assert report.rest_output[0] > 0.9
    assert stream.run(report.trigger.signal)[-1, 0] < -0.9


def test_rest_is_the_streams_own_and_random_starts_avoid_what_it_cannot_take():
    def step(u, power):
        return math.sqrt(power), 0.5 * power + u * u

    report = rs.check(rs.Stream(step, 0.0, 2.0), time_limit=10)
    assert report.rest_output == pytest.approx(8**0.5)
    assert report.memory_steps < 30


def test_an_overflow_is_a_result():
    report = rs.check(rs.Stream(lambda u, h: (h, math.exp(h) + u * u), 0.0, 0.0), time_limit=10)
    assert report.settling.ending == "overflows"
    assert report.aging_db is None


def remembering(u, h, calls=[]):  # noqa: B006
    calls.append(u)
    return len(calls), h


def failing_later(u, h):
    return h, (h + 1 if h < 20 else h.nothing)


@pytest.mark.parametrize(
    ("step", "state", "message"),
    [
        (lambda u, h: 1 / 0, 0.0, "failed .ZeroDivisionError"),
        (failing_later, 0.0, "failed .AttributeError"),
        (lambda u, h: h, np.zeros(3), r"must return \(y, state\)"),
        (lambda u, h: (u, np.append(h, u)), np.zeros(1), "keep its layout"),
        (lambda u, h: (u, h), "zeros", "holds a str"),
        (lambda u, h: (u, h), (), "no state"),
        (remembering, 0.0, "remembers something outside"),
    ],
)
def test_a_faulty_step_gets_one_line(step, state, message):
    with pytest.raises(rs.InputError, match=message) as caught:
        rs.check(rs.Stream(step, state, 0.0))
    assert "\n" not in str(caught.value)


def test_memory_does_not_grow_with_the_run():
    from rnnstab.running.long_runs import play, repeating

    flat, peaks = rs.Stream(lambda u, h: (h, h), np.zeros(2000), 0.0).as_run, []
    for steps in (1000, 10_000):
        tracemalloc.start()
        assert (
            sum(len(p.outputs) for p in play(flat, flat.reset_state, repeating(DATA), 0, steps))
            == steps
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]
