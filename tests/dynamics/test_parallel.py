import os

import pytest

import rnnstab as rs
from rnnstab.solvers.parallel import WorkerDied, parallel_map


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_failing_task_loses_no_other(jobs):
    first, failed, last = parallel_map(lambda x: 1 / x, [1, 0, 4], jobs=jobs)
    assert (first, type(failed), last) == (1, ZeroDivisionError, 0.25)


def test_a_dying_worker_loses_no_other_task():
    results = list(parallel_map(lambda x: x or os._exit(1), [1, 2, 0, 3, 4], jobs=2))
    assert isinstance(results.pop(2), WorkerDied)
    assert results == [1, 2, 3, 4]


def test_no_jobs_is_refused():
    with pytest.raises(rs.InputError, match="jobs must"):
        parallel_map(abs, [1, 2], jobs=0)
