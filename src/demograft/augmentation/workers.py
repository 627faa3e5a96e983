"""Running shards on local threads or on a Dask cluster, a bounded number at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice

from demograft.augmentation.shards import Shard, run_shard
from demograft.base.machine import worker_count
from demograft.rollouts.loop import one_blas_thread

# Takes shards, and yields each one's index and bytes as it finishes.
Runner = Callable[[Iterable[Shard]], Iterator[tuple[int, bytes]]]


@contextmanager
def open_runner(workers: int | None, scheduler: str | None) -> Iterator[Runner]:
    threads = worker_count(workers)
    if scheduler := scheduler or os.environ.get("DEMOGRAFT_SCHEDULER"):
        from demograft.augmentation.cluster import cluster_runner

        with cluster_runner(scheduler) as runner:
            yield runner
        return
    # Physics and Parquet release the GIL, so threads scale.
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        try:
            yield lambda shards: _run(pool, iter(shards), 2 * threads)
        finally:
            pool.shutdown(cancel_futures=True)


def _run(pool: Executor, shards: Iterator[Shard], window: int) -> Iterator[tuple[int, bytes]]:
    running: dict[Future[bytes], int] = {}
    while True:
        for shard in islice(shards, window - len(running)):
            running[pool.submit(run_shard, shard)] = shard.index
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()
