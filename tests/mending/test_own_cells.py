"""Cells that only write their equations are mended, and fitted, with no rule of their own."""

from dataclasses import dataclass

import numpy as np
import pytest

import rnnstab as rs
from rnnstab import arrays
from rnnstab.networks.traced import Traced


@dataclass(frozen=True, eq=False, repr=False)
class MGU(rs.Network):
    W: np.ndarray
    U: np.ndarray

    def _check_weights(self):
        arrays.settle(self, W=arrays.matrix(self.W, "W"), U=arrays.matrix(self.U, "U"))

    state_size = property(lambda self: self.W.shape[1])
    input_size = property(lambda self: self.U.shape[1])

    def equations(self, ops, h, u):
        (W_f, W_n), (U_f, U_n) = np.split(self.W, 2), np.split(self.U, 2)
        f = ops.activate(rs.Logistic(), ops.affine((W_f, h), (U_f, u)))
        n = ops.activate(rs.Tanh(), ops.affine((W_n, ops.product(f, h)), (U_n, u)))
        return [ops.blend(f, n, h)]


class Scaling(MGU):
    def equations(self, ops, h, u):
        return MGU(-0.9 * self.W, 0.1 + 2 * self.U).equations(ops, h, u)


class Squaring(MGU):
    def equations(self, ops, h, u):
        return MGU(self.W, self.U**2).equations(ops, h, u)


class Undeclared(MGU):
    feedback_weights = ()


def strong(kind=MGU):
    rng = np.random.default_rng(0)
    return kind(rng.standard_normal((24, 12)), 0.3 * rng.standard_normal((24, 1)))


NETWORKS = {
    "plain": strong,
    "scaling": lambda: strong(Scaling),
    "undeclared": lambda: strong(Undeclared),
    "program": lambda: Traced.of(strong()),
    "stacked": lambda: rs.Stack([strong(), rs.Elman([[2.0]], np.full((1, 12), 0.2))]),
}
DATA = np.random.default_rng(1).uniform(-1, 1, (300, 1))


@pytest.mark.parametrize("name", NETWORKS)
def test_is_proved_and_data_brings_it_nearer(name):
    net = NETWORKS[name]()
    plain, fitted = (
        rs.stabilize(net, rate=0.99, data=DATA, steps=n, time_limit=0.05) for n in (0, 40)
    )
    for mended in (plain, fitted):
        assert type(mended.network) is type(net)
        assert 0 < mended.relative_weight_change < 1
        assert rs.verify(mended.network, mended.verdict.proof).rate <= 0.99
    assert fitted.output_change < plain.output_change


def test_only_the_feedback_shrinks():
    net = MGU([[0.3], [3.0]], [[1.0], [1.0]])
    mended = rs.stabilize(net, time_limit=0.05).network
    np.testing.assert_array_equal(mended.U, net.U)
    assert 0.5 < mended.W[1, 0] < 3


def test_weights_that_are_combined_are_mended_but_not_fitted():
    mended = rs.stabilize(strong(Squaring), data=DATA, time_limit=0.05)
    assert mended.verdict.status == "stable"
    assert "Nothing was fitted" in str(mended)


def test_what_is_out_of_reach_is_read_off_the_equations():
    with pytest.raises(rs.InputError, match="finite input range"):
        rs.stabilize(strong(), input_range=(-np.inf, np.inf), time_limit=0.05)
    with pytest.raises(rs.InputError, match=r"leak of 0\.005"):
        rs.stabilize(Traced.of(rs.Elman([[2.0]], leak=0.005)), rate=0.99, time_limit=0.05)
