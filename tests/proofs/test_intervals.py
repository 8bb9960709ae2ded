from fractions import Fraction

import flint
import numpy as np
import pytest
import recheck
import zoo

import rnnstab as rs
from rnnstab.intervals import Ball, Interval
from rnnstab.intervals.definite import dominates, is_definite
from rnnstab.intervals.interval import blend
from rnnstab.program.activations import NAMES
from rnnstab.program.differentials import enclose_jacobian
from rnnstab.program.evaluation import enclose_step

rational = np.vectorize(Fraction, otypes=[object])


@pytest.fixture(autouse=True)
def precise():
    with flint.ctx.workprec(recheck.BITS), np.errstate(all="ignore"):
        yield


def of_any_size(rng, *shape, decades=150):
    return rng.standard_normal(shape) * 10 ** rng.uniform(-decades, decades, shape)


def holds(box, values):
    return not ((values < box.low) | (values > box.high)).any()


@pytest.mark.parametrize("name", NAMES)
def test_activations_enclose_arb_tightly(name):
    rng, activation = np.random.default_rng(0), NAMES[name]
    special = [0, 5e-324, 0.3465735902799726, 1, 19.1, 37, 351, 702, 710, 746, 1e300]
    v = np.r_[special, of_any_size(rng, 40, decades=20), rng.uniform(0, 40, 60)]
    v = np.r_[v, -v]
    program = rs.Elman(np.eye(1), activation=activation).program
    values, slopes = zip(
        *(recheck.linearised(program, recheck.exact([x]), [np.empty(0)]) for x in v), strict=True
    )
    box = activation.enclose(Interval.of(v))
    assert holds(box, np.ravel(values))
    assert holds(activation.enclose_slope(Interval.of(v)).widened(0.0), np.ravel(slopes))
    assert (box.high - box.low <= 1e-13 * np.maximum(box.magnitude, 1)).all()


@pytest.mark.parametrize("name", NAMES)
def test_enclosures_and_declared_slopes_hold_between_the_ends(name):
    rng, activation = np.random.default_rng(1), NAMES[name]
    low, high = np.sort(rng.normal(0, 3, (2, 200)), axis=0)
    box, v = Interval(low, high), np.linspace(low, high, 300)
    assert holds(activation.enclose(box).widened(1e-12), activation(v))
    assert holds(activation.enclose_slope(box).widened(1e-9), activation.derivative(v))
    everywhere, (least, most) = (
        activation.enclose_slope(Interval.everything(1)),
        activation.slope_range,
    )
    assert (everywhere.low, everywhere.high) == pytest.approx((least, most), abs=1e-5)
    assert holds(Interval(least, most), activation.derivative(v))


def test_arithmetic_encloses_rationals():
    rng = np.random.default_rng(1)
    a, b = of_any_size(rng, 2, 500, decades=200)
    z = rng.uniform(-0.2, 1.2, 500)
    A, B, Z = map(Interval.of, (a, b, z))
    a, b, z = map(rational, (a, b, z))
    assert holds(A + B, a + b)
    assert holds(A - B, a - b)
    assert holds(A * B, a * b)
    assert holds(A / B, a / b)
    assert holds(blend(Z, A, B), z * a + (1 - z) * b)


@pytest.mark.parametrize("decades", [0, 8, 100])
def test_products_enclose_rationals_when_terms_cancel(decades):
    rng = np.random.default_rng(decades)
    M, x = of_any_size(rng, 8, 30, decades=decades), of_any_size(rng, 30, 2, decades=decades)
    M[:, -1] = -(M[:, :-1] @ x[:-1, 0]) / x[-1, 0]
    product = rational(M) @ rational(x)
    assert holds(Interval.of(x.T).transformed(M), product.T)
    for ball in (Ball.of(M) @ x, M @ Ball.of(x), Ball.of(M) @ Ball.of(x)):
        assert (abs(product - rational(ball.middle)) <= ball.radius).all()


def test_unbounded_intervals_keep_their_finite_side():
    image = Interval(np.array([0.0, -1.0]), np.array([np.inf, 1.0])).transformed(
        np.array([[1.0, 1.0], [-1.0, 0.0], [0.0, 2.0]])
    )
    np.testing.assert_allclose(image.low, [-1, -np.inf, -2], atol=1e-12)
    np.testing.assert_allclose(image.high, [np.inf, 0, 2], atol=1e-12)


def test_singular_matrices_are_never_definite():
    rng, accepted_by_floats = np.random.default_rng(2), 0
    for _ in range(300):
        factor = np.ldexp(rng.integers(-99, 99, (6, 5)), rng.integers(-40, 40, (6, 1)))
        singular = factor @ factor.T  # exact, and of rank 5
        accepted_by_floats += np.linalg.eigvalsh(singular)[0] > 0
        assert not is_definite(singular)
        assert not dominates(singular, (Ball.of(np.zeros((1, 6))), np.ones(1)))
        assert is_definite(singular + 1e-12 * np.diag(np.diagonal(singular)))
    assert accepted_by_floats > 10


def test_dominance_counts_the_whole_ball():
    P, half = np.eye(2), np.full((2, 2), 0.25)
    assert dominates(P, (Ball(half, np.full((2, 2), 0.249)), P))
    assert not dominates(P, (Ball(half, half), P))
    assert not dominates(P, (Ball(half, half * np.nan), P))


@pytest.mark.parametrize("kind", zoo.KINDS)
@pytest.mark.parametrize("width", [0.0, 0.7])
def test_steps_and_jacobians_are_enclosed(kind, width):
    net, rng = zoo.network(kind, 3), np.random.default_rng(3)
    x, u = rng.uniform(-1, 1, net.state_size), rng.uniform(-1, 1, net.input_size)
    boxes = [
        Interval(v - width * rng.random(v.shape), v + width * rng.random(v.shape)) for v in (x, u)
    ]
    after, J = recheck.linearised(net.program, recheck.exact(x), [u])
    assert holds(enclose_step(net.program, *boxes), after)
    ball = enclose_jacobian(net.program, *boxes)
    assert holds(Interval.around(ball.middle, ball.radius), J)
    assert width or ball.radius.max() < 1e-12
