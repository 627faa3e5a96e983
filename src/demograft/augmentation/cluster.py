"""Shards on an existing Dask cluster. A shard carries its inputs and returns its bytes, so workers
need the library and no shared file system."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from functools import cache
from typing import Any

from demograft.augmentation.shards import SHARDS_PER_THREAD, Shard, run_in_worker, run_shard
from demograft.base.environment import differences, environment
from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.rollouts.loop import one_blas_thread
from demograft.simulation.factory import install
from demograft.simulation.processes import Worker

CONNECT_SECONDS, WORKER_SECONDS = 10, 60
IDLE_SECONDS = 5  # after which a Dask thread lets its environment's process go


@contextmanager
def open_cluster(
    address: str, packed: bytes | None = None
) -> Iterator[tuple[Callable[[Shard], Future[bytes]], int]]:
    """Yield a function that submits a shard, and how many shards to keep in flight.

    With the `packed` factory of a Gymnasium environment, each of Dask's threads steps it in a
    process of its own.
    """
    try:
        import distributed
    except ImportError:
        raise DemograftError("scheduler: needs Dask. Install demograft's `dask` extra.") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DemograftError(
            f"scheduler: no Dask scheduler answers at {address}. Start one, or check the address."
        ) from error
    with client:
        threads = _check_workers(client, address)
        executor = client.get_executor(pure=False)
        try:
            yield (
                lambda shard: executor.submit(_run_on_worker, shard, packed),
                SHARDS_PER_THREAD * threads,
            )
        except (
            CancelledError,
            distributed.KilledWorker,
            distributed.client.ClosedClientError,
        ) as error:
            raise DemograftError(
                f"scheduler: the cluster at {address} lost the job ({type(error).__name__}). "
                "Run again to continue from the finished shards."
            ) from error


def _check_workers(client: Any, address: str) -> int:
    if not client.nthreads():
        log.info("Waiting for a worker to join %s.", address)
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        raise DemograftError(f"scheduler: {address} has no workers. Start some.") from None
    for worker, theirs in client.run(environment, on_error="return").items():
        if isinstance(theirs, ImportError):
            raise DemograftError(
                f"scheduler: the worker {worker} lacks demograft ({theirs}). Install it there."
            )
        if isinstance(theirs, dict) and (found := differences(theirs, environment())):
            listed = "; ".join(
                f"{name} is {there}, here {here}" for name, (there, here) in found.items()
            )
            log.warning("The worker %s differs, so its shards' bytes may too: %s.", worker, listed)
    return max(1, sum(client.nthreads().values()))


@cache
def _limit_threads() -> object:
    """Once for a worker's life, since its shards overlap."""
    return one_blas_thread()


_of_thread = threading.local()  # its worker process, and the timer that ends it once it is idle


def _run_on_worker(shard: Shard, packed: bytes | None) -> bytes:
    if packed is None:
        _limit_threads()
        return run_shard(shard)
    worker, job = _take_process(), (shard.metadata, packed)
    if worker is None or _of_thread.job != job:
        worker = Worker(shard.metadata.task.env)
        worker.call(install, shard.metadata.task.env, packed)
    part = worker.call(run_in_worker, shard)
    _of_thread.idle, _of_thread.job = [worker], job
    _of_thread.timer = threading.Timer(IDLE_SECONDS, _of_thread.idle.clear)
    _of_thread.timer.daemon = True
    _of_thread.timer.start()
    return bytes(part)


def _take_process() -> Worker | None:
    """The process that ran this thread's last shard, unless it has been idle for too long."""
    try:
        _of_thread.timer.cancel()
        return _of_thread.idle.pop()
    except (AttributeError, IndexError):
        return None
