import math
import time

import numpy as np
import pytest

import rnnstab as rs
from rnnstab import arguments
from rnnstab.budget import UNLIMITED, Budget

NET = rs.Elman([[0.5]], [[1.0]])


@pytest.mark.parametrize("function", [rs.certify, rs.check, rs.fixed_points])
@pytest.mark.parametrize(
    ("name", "value"),
    [("seed", -1), ("seed", 1.5), ("seed", True), ("time_limit", 0), ("time_limit", math.nan)],
)
def test_every_function_refuses_the_same_arguments(function, name, value):
    with pytest.raises(rs.InputError, match=name):
        function(NET, **{name: value})


@pytest.mark.parametrize("value", [0.0, -1, math.nan, math.inf, "1", None, [1, 2]])
def test_what_is_not_one_positive_number(value):
    with pytest.raises(rs.InputError, match="tol"):
        arguments.positive(value, "tol")


def test_counts_keep_to_both_ends():
    assert [arguments.whole(value, "n", 0, 3) for value in (0, np.int8(3))] == [0, 3]
    with pytest.raises(rs.InputError, match="from 0 to 0"):
        arguments.whole(1, "n", 0, 0)


def test_parts_of_a_budget_share_its_time_but_plan_their_work_without_the_clock(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100.0)
    budget = Budget.lasting(10)
    monkeypatch.setattr(time, "monotonic", lambda: 106.0)
    assert budget.part(0.5, work=0.1) == Budget(1.0, 108.0, 10)
    assert (budget.at_most(1).remaining, budget.at_most(9).remaining) == (1, 4)
    monkeypatch.setattr(time, "monotonic", lambda: 111.0)
    assert budget.expired
    assert budget.part(0.5).expired
    assert not UNLIMITED.part(0.5).expired
