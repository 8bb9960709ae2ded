import math

import mpmath
import numpy as np
import pytest

import rnnstab as rs
from rnnstab import chapter

ROTATION = np.array([[0.6, -0.7], [0.7, 0.6]])


@pytest.mark.parametrize(
    ("function", "x0", "limit", "order", "rate"),
    [
        (np.cos, 1, 0.7390851332151607, 1, 0.6736120),
        (lambda x: rs.Logistic()(x) - 0.5, 10, 0, 1, 0.25),
        (lambda x: 1 - 0.99 * x, 0, 1 / 1.99, 1, 0.99),
        (lambda x: (x + 2 / x) / 2, 100, math.sqrt(2), 2, 1 / math.sqrt(8)),
        (lambda x: x - np.tan(x), 3, math.pi, 3, 1 / 3),
        (lambda x: ROTATION @ x + 1, [0, 0], [-6 / 13, 22 / 13], 1, math.hypot(0.6, 0.7)),
        (lambda x: x.T / 2 + 1, np.eye(3), np.full((3, 3), 2), 1, 0.5),
    ],
)
def test_limit_order_and_constant(function, x0, limit, order, rate):
    run = rs.iterate(function, x0)
    assert run.converged
    assert np.abs(run.value - limit).max() <= 1e-12
    assert (run.order, run.rate) == (order, pytest.approx(rate, rel=1e-3))
    assert run.error_bound == math.inf
    assert run.iterates.shape == (run.steps + 1, *np.shape(x0))


@pytest.mark.parametrize(
    ("function", "x0", "period"),
    [
        (lambda x: -x, 1, 2),
        (lambda x: -np.tanh(1.2 * x), 1, 2),
        (lambda x: 3.83 * x * (1 - x), 0.3, 3),
        (lambda x: 3.5 * x * (1 - x), 0.3, 4),
        (lambda x: np.roll(x, 1), np.arange(40), 40),
    ],
)
def test_cycles(function, x0, period):
    run = rs.iterate(function, x0)
    assert (run.outcome, run.period, run.converged, run.rate) == ("cycle", period, False, None)


@pytest.mark.parametrize(
    ("function", "x0", "outcome"),
    [
        (lambda x: 2 * x, 1, "diverged"),
        (lambda x: -1.01 * x, 1, "diverged"),
        (lambda x: x + 1 / x, 1, "diverged"),
        (math.exp, 1, "diverged"),
        (lambda x: 3 * ROTATION @ x, [1, 1], "diverged"),
        (np.tanh, 10, "sublinear"),
        (lambda x: -np.tanh(x), 1, "sublinear"),
        (lambda x: x / (1 + x), 1, "sublinear"),
        (lambda x: 0.999 * x + 0.001, 0, "unfinished"),
        (lambda x: 3.9 * x * (1 - x), 0.3, "unfinished"),
    ],
)
def test_failures_are_told_apart(function, x0, outcome):
    run = rs.iterate(function, x0, max_steps=2000)
    assert (run.outcome, run.converged, run.steps_to(1e-9)) == (outcome, False, None)
    assert np.isfinite(run.iterates).all()


@pytest.mark.parametrize(
    ("function", "x0"),
    [
        (np.tanh, 1e-5),
        (lambda x: x * (1 - 1e-13), 1),
        (lambda x: 1 + np.tanh(x - 1), 1 + 2e-5),
        (lambda x: np.array([x[0] / 2, np.tanh(x[1])]), [1, 1e-5]),
        (lambda x: np.tanh(np.clip(x, -1e-5, 1e-5)), 1e6),
    ],
)
def test_a_small_step_is_not_a_small_error(function, x0):
    assert not rs.iterate(function, x0, max_steps=1000).converged


@pytest.mark.parametrize("tol", [0.3, 0.1, 0.05])
def test_a_crawl_stops_only_within_the_tolerance(tol):
    run = rs.iterate(np.tanh, 10, tol=tol)
    assert run.converged
    assert run.value <= run.error_estimate <= tol


def test_rounding_limits_what_can_be_reached():
    large = rs.iterate(lambda x: x / 3 + 1e6, 1, lipschitz=0.34)
    assert large.converged
    assert abs(large.value - 1.5e6) <= large.error_bound < 1e-8
    assert rs.iterate(np.cos, 1, tol=1e-20, lipschitz=0.85).outcome == "stalled"
    single = rs.iterate(lambda x: np.cos(np.float32(x)), 1, lipschitz=0.85)
    assert 1e-12 < abs(single.value - 0.7390851332151607) <= single.error_bound


def test_a_map_may_work_in_place():
    def halve(x):
        x /= 2
        return x

    start = np.ones(2)
    assert rs.iterate(halve, start).iterates[:3, 0].tolist() == [1, 0.5, 0.25]
    assert start.tolist() == [1, 1]


@pytest.mark.parametrize("seed", range(40))
def test_no_bound_is_below_the_true_error(seed):
    random = np.random.default_rng(seed)
    size, norm = random.integers(1, 5), [1, 2, np.inf][seed % 3]
    gamma, tol = random.choice([0.1, 0.5, 0.9]), 10.0 ** -random.integers(3, 17)
    W, b = random.normal(size=(size, size)), random.normal(size=size) * (seed % 2)
    W *= gamma * (1 - 1e-14) / np.linalg.norm(W, norm)
    told = {"norm": norm} if norm == 1 or seed % 4 == 0 else {}
    x0 = random.normal(size=size) * 10
    run = rs.iterate(lambda x: np.tanh(W @ x + b), x0, tol=tol, lipschitz=gamma, **told)
    with mpmath.workdps(40):
        exact = mpmath.findroot(
            lambda *x: [mpmath.tanh(v) - y for v, y in zip(W @ x + b, x, strict=True)],
            run.value.tolist(),
        )
        errors = [float(mpmath.norm(mpmath.matrix(x) - exact, norm)) for x in run.iterates]
    assert (errors <= run.a_priori_bounds).all()
    assert (errors <= run.a_posteriori_bounds).all()
    assert errors[-1] <= run.error_bound
    assert run.error_bound <= tol or tol < 1e-13


def test_steps_needed_is_the_first_that_suffices():
    steps = chapter.steps_needed(0.25, 10.0, 1e-9)
    assert 0.25**steps * 10 / 0.75 <= 1e-9 < 0.25 ** (steps - 1) * 10 / 0.75
    assert (chapter.steps_needed(0, 1, 1e-9), chapter.steps_needed(0.5, 0, 1e-9)) == (1, 0)


@pytest.mark.parametrize(
    ("function", "x0", "options", "message"),
    [
        (np.log, 0.5, {}, "NaN at step 2"),
        (lambda x: np.append(x, 0), [1, 2], {}, r"shape at step 1, from \(2,\) to \(3,\)"),
        (lambda x: None, 1, {}, "real numbers"),
        (lambda x: 1j * x, 1, {}, "real numbers"),
        (3, 1, {}, "must be a function"),
        (np.cos, np.nan, {}, "x0"),
        (np.cos, [], {}, "x0"),
        (np.cos, "one", {}, "x0"),
        (np.cos, 1, {"tol": 0}, "tol"),
        (np.cos, 1, {"max_steps": 0}, "max_steps"),
        (np.cos, 1, {"lipschitz": 1}, "below 1"),
        (np.cos, 1, {"lipschitz": 0.1}, "does not hold"),
        (np.cos, 1, {"norm": 3}, "norm"),
    ],
)
def test_bad_input(function, x0, options, message):
    with pytest.raises(rs.InputError, match=message):
        rs.iterate(function, x0, **options)
