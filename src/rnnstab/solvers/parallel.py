"""Map a function over independent tasks, on local cores or on a Dask cluster."""

import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from rnnstab.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

_PATIENCE_SECONDS = 10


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
    if jobs is not None and not (isinstance(jobs, int) and jobs >= 1):
        raise InputError(f"jobs must be a whole number from 1, not {jobs!r:.40}.")
    if len(tasks) <= 1 and scheduler is None:
        return (_outcome(function, task) for task in tasks)
    if jobs == 1 and scheduler is None:
        return (_on_one_thread(function, task) for task in tasks)
    return _on_workers(function, tasks, jobs, scheduler)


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


def _on_workers(
    function: Callable[[T], R], tasks: Sequence[T], jobs: int | None, scheduler: str | None
) -> Iterator[R | Exception]:
    from joblib import Parallel, cpu_count, delayed

    # Local workers are limited from their start; a cluster's are not ours to configure.
    call = delayed(_outcome if scheduler is None else _on_one_thread)
    count = -1 if scheduler else min(jobs or cpu_count(), len(tasks))
    if count == 1:
        yield from parallel_map(function, tasks, jobs=1)
        return
    with _backend(scheduler) as (config, death), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*tasks.* (cancelled|not used)")  # on Ctrl-C
        done, alone = 0, False
        while done < len(tasks):
            batch = tasks[done : done + 1] if alone else tasks[done:]
            try:
                with config(), _interrupts_held():
                    pool = Parallel(count, return_as="generator", batch_size=1)
                    results = pool(call(function, task) for task in batch)
                for result in results:
                    done += 1
                    yield result
                alone = False
            except death:
                # Any task in flight may be to blame, so the next one runs by itself.
                if alone:
                    done += 1
                    yield WorkerDied("The worker process died; it may have run out of memory.")
                alone = not alone


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Workers that start now never see Ctrl-C. This process takes it, and stops them."""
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


@contextmanager
def _backend(scheduler: str | None) -> Iterator[tuple[Callable[[], Any], type[Exception]]]:
    """How to select joblib's backend, and what that backend raises when a worker dies."""
    from joblib import parallel_config

    if scheduler is None:
        yield lambda: parallel_config("loky", inner_max_num_threads=1), BrokenExecutor
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("A scheduler needs Dask: pip install 'rnnstab[dask]'.") from None
    try:
        client = Client(scheduler, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler!r:.100}. Give an address such as "
            "tcp://host:8786."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _PATIENCE_SECONDS)
        except TimeoutError:
            raise InputError(f"The Dask scheduler at {scheduler} has no workers.") from None
        yield lambda: parallel_config("dask", client=client), KilledWorker
