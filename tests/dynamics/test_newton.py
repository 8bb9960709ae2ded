import numpy as np

from rnnstab.budget import Budget
from rnnstab.solvers.newton import newton


def square_roots(of, starts, **options):
    of = np.array(of, dtype=float)[:, None]
    return newton(
        lambda x, rows: x * x - of[rows],
        lambda x, rows: 2 * x[:, :, None],
        np.array(starts, dtype=float)[:, None],
        **options,
    )


def test_singular_rootless_and_overflowing_starts_spoil_no_other():
    roots = square_roots([2, 2, -1, 2, 9, 2], [1, 0, 1, 1e200, -50, np.nan])
    assert roots.converged.tolist() == [True, False, False, False, True, False]
    np.testing.assert_allclose(roots.points[[0, 4], 0], [np.sqrt(2), -3], rtol=1e-12)
    assert np.isinf(roots.residuals[[3, 5]]).all()


def test_damping_saves_a_start_that_full_steps_lose():
    slope = lambda x, _: (1 / (1 + x * x))[:, :, None]  # noqa: E731
    assert newton(lambda x, _: np.arctan(x), slope, np.array([[10.0]])).converged.all()


def test_a_passed_deadline_returns_the_starts():
    roots = square_roots([2], [1], budget=Budget.lasting(-1))
    assert (roots.points[0, 0], roots.residuals[0], roots.converged[0]) == (1, 1, False)
