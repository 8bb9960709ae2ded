"""Map a function over independent tasks, on local cores or on a Dask cluster."""

import signal
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from rnnstab import arguments
from rnnstab.budget import Budget
from rnnstab.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

_CONNECTING_SECONDS = 10
_WORKERLESS_SECONDS = 30  # time enough for a cluster to start a worker, or restart one
_POLLING_SECONDS = 1
_DIED = "The worker process died; it may have run out of memory."


class WorkerDied(RuntimeError):
    """A task took its worker process down with it."""


def parallel_map(
    function: Callable[[T], R],
    tasks: Sequence[T],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Iterator[R | Exception]:
    """Yield `function(task)` for each task in order, or the exception that it raised.

    Tasks run in `jobs` local processes (by default one for each core), or on the Dask cluster at
    the address `scheduler`. A lone local task runs here, as a plain call. Otherwise each task has
    one BLAS thread wherever it runs, so its rounding does not depend on the number of workers.
    """
    jobs = None if jobs is None else arguments.whole(jobs, "jobs", 1)
    if scheduler is not None:
        return _on_cluster(function, tasks, scheduler)
    if len(tasks) <= 1:
        return (_outcome(function, task) for task in tasks)
    if jobs is None:
        from joblib import cpu_count

        jobs = cpu_count()
    if jobs == 1:
        return (_on_one_thread(function, task) for task in tasks)
    return _on_cores(function, tasks, min(jobs, len(tasks)))


def _outcome(function: Callable[[T], R], task: T) -> R | Exception:
    try:
        return function(task)
    except Exception as error:
        return error


def _on_one_thread(function: Callable[[T], R], task: T) -> R | Exception:
    import scipy.linalg  # noqa: F401  (it brings its own BLAS, which must be loaded to be limited)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return _outcome(function, task)


def _on_cores(function: Callable[[T], R], tasks: Sequence[T], jobs: int) -> Iterator[R | Exception]:
    """Joblib stops its workers on an interrupt, but gives up every task when one of them dies."""
    from joblib import Parallel, delayed, parallel_config

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*tasks.* (cancelled|not used)")  # on Ctrl-C
        done, alone = 0, False
        while done < len(tasks):
            batch = tasks[done : done + 1] if alone else tasks[done:]
            try:
                with parallel_config("loky", inner_max_num_threads=1), _interrupts_held():
                    pool = Parallel(jobs, return_as="generator", batch_size=1)
                    results = pool(delayed(_outcome)(function, task) for task in batch)
                for result in results:
                    done += 1
                    yield result
                alone = False
            except BrokenExecutor:
                # Any task in flight may be to blame, so the next one runs by itself.
                if alone:
                    done += 1
                    yield WorkerDied(_DIED)
                alone = not alone


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Keep Ctrl-C from workers that start now: joblib lets them print tracebacks as they load."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it later would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _on_cluster(
    function: Callable[[T], R], tasks: Sequence[T], scheduler: str
) -> Iterator[R | Exception]:
    """Dask retries tasks itself. Joblib would run them here if the cluster has but one thread."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("A scheduler needs Dask: pip install 'rnnstab[dask]'.") from None
    try:
        client = Client(scheduler, timeout=_CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler!r:.100}. Give an address such as "
            "tcp://host:8786."
        ) from error
    with client:
        # As a partial, a task is opaque: Dask would take tuples among arguments for its own.
        calls = (partial(_on_one_thread, function, task) for task in tasks)
        futures = [client.submit(call, key=f"rnnstab-{uuid.uuid4().hex}") for call in calls]
        lost: InputError | None = None
        for future in futures:
            try:
                outcome = lost if lost and not future.done() else _awaited(client, future)
            except KilledWorker:
                outcome = WorkerDied(_DIED)
            except (CancelledError, OSError) as error:  # a task's own errors come as results
                what = "has no workers" if isinstance(error, TimeoutError) else "stopped answering"
                outcome = lost = InputError(
                    f"The Dask scheduler at {scheduler} {what}. Restart the cluster, or leave "
                    "out --scheduler."
                )
            yield outcome


def _awaited(client: Any, future: Any) -> Any:
    """A future's result, however long it takes, so long as there are workers to compute it."""
    patience = Budget.lasting(_WORKERLESS_SECONDS)
    while True:
        try:
            return future.result(timeout=_POLLING_SECONDS)
        except TimeoutError:
            if client.nthreads():
                patience = Budget.lasting(_WORKERLESS_SECONDS)
            elif patience.expired:
                raise
