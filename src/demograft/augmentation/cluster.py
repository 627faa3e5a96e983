"""Shards on an existing Dask cluster. A shard carries its inputs and returns its bytes, so workers
need the library and no shared file system."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from functools import cache
from typing import Any

from demograft.augmentation.shards import Shard, run_shard
from demograft.base.environment import differences, environment
from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.rollouts.loop import one_blas_thread

CONNECT_SECONDS, WORKER_SECONDS = 10, 60


@contextmanager
def open_cluster(address: str) -> Iterator[tuple[Callable[[Shard], Future[bytes]], int]]:
    """Yield a function that submits a shard, and the number of threads that will run them."""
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
            yield lambda shard: executor.submit(_run_on_worker, shard), threads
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


def _run_on_worker(shard: Shard) -> bytes:
    _limit_threads()
    return run_shard(shard)
