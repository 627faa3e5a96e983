"""Running shards on local threads or on a Dask cluster, a bounded number at a time."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice

from demograft.augmentation.cluster import open_cluster
from demograft.augmentation.shards import Shard, run_shard
from demograft.rollouts.loop import one_blas_thread

Submit = Callable[[Shard], Future[bytes]]
# Takes shards, and yields each one's index and bytes as it finishes.
Runner = Callable[[Iterator[Shard]], Iterator[tuple[int, bytes]]]
SHARDS_PER_THREAD = 3  # in flight: enough that no thread waits for the next


@contextmanager
def open_runner(workers: int, scheduler: str | None) -> Iterator[Runner]:
    address = scheduler or os.environ.get("DEMOGRAFT_SCHEDULER")
    place = open_cluster(address) if address else _open_threads(workers)
    with place as (submit, threads):
        yield lambda shards: _run(submit, shards, SHARDS_PER_THREAD * threads)


@contextmanager
def _open_threads(threads: int) -> Iterator[tuple[Submit, int]]:
    """Physics and Parquet release the GIL, so threads scale."""
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        try:
            yield lambda shard: pool.submit(run_shard, shard), threads
        finally:
            pool.shutdown(cancel_futures=True)


def _run(submit: Submit, shards: Iterator[Shard], window: int) -> Iterator[tuple[int, bytes]]:
    running: dict[Future[bytes], int] = {}
    while True:
        for shard in islice(shards, window - len(running)):
            running[submit(shard)] = shard.index
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()
