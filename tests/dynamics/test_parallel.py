import os
import threading

import pytest

import rnnstab as rs
from rnnstab.solvers import parallel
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


@pytest.fixture
def cluster():
    from distributed import LocalCluster

    settings = {"processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=1, threads_per_worker=1, protocol="tcp", **settings) as cluster:
        yield cluster


def test_a_cluster_of_one_thread_does_the_work(cluster):
    def thread(task):
        return threading.current_thread().name

    names = list(parallel_map(thread, [(abs, 1), 2], scheduler=cluster.scheduler_address))
    assert ["Dask" in name for name in names] == [True, True]


def test_a_cluster_that_loses_its_workers_is_given_up(cluster, monkeypatch):
    import time

    monkeypatch.setattr(parallel, "_WORKERLESS_SECONDS", 0.1)
    monkeypatch.setattr(parallel, "_POLLING_SECONDS", 0.05)
    results = parallel_map(time.sleep, [0, 0.5, 0.5, 0.5], scheduler=cluster.scheduler_address)
    assert next(results) is None
    cluster.scale(0)
    *_, last = results
    assert isinstance(last, rs.InputError)
    assert "no workers" in str(last)
