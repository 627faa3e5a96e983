"""Running shards on threads, in processes or on a Dask cluster, a bounded number at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import islice
from queue import SimpleQueue

from demograft.augmentation.cluster import shard_sender
from demograft.augmentation.shards import SHARDS_PER_THREAD, Shard, run_in_worker, run_shard
from demograft.base.cluster import Cluster, scheduler_address
from demograft.rollouts.loop import one_blas_thread
from demograft.simulation.gym.pool import Pool
from demograft.simulation.processes import Worker
from demograft.simulation.task import Task

FEWEST_SENT, MOST_SENT = 64, 4096  # An adaptive cluster grows only while shards wait for it.

Submit = Callable[[Shard], Future[bytes]]
Place = tuple[Submit, Callable[[], int]]  # which says how many shards to keep in flight for now
# Takes shards, and yields each one's index and bytes as it finishes.
Runner = Callable[[Iterator[Shard]], Iterator[tuple[int, bytes]]]


@contextmanager
def open_runner(
    task: Task, workers: int, scheduler: str | None, processes: int, functions: Sequence[str]
) -> Iterator[Runner]:
    """On the Gymnasium path, whole shards go to that many `processes`, if there are two or more.
    `functions` are those of the user's that the shards call, as module:function."""
    place: AbstractContextManager[Place]
    if address := scheduler_address(scheduler):
        place = _open_cluster(address, task, functions)
    elif task.pool is None:
        place = _open_threads(workers, run_shard)
    elif processes > 1 and (own := task.pool.workers(processes)):
        place = _open_processes(task.pool, own)
    else:
        place = _open_here(task, workers)
    with place as (submit, window):
        yield lambda shards: _run(submit, shards, window)


@contextmanager
def _open_threads(threads: int, run: Callable[[Shard], bytes]) -> Iterator[Place]:
    """Physics and Parquet release the GIL, so threads scale."""
    with one_blas_thread(), ThreadPoolExecutor(threads) as executor:
        try:
            yield lambda shard: executor.submit(run, shard), lambda: SHARDS_PER_THREAD * threads
        finally:
            executor.shutdown(cancel_futures=True)


@contextmanager
def _open_cluster(address: str, task: Task, functions: Sequence[str]) -> Iterator[Place]:
    """Each thread here waits for one shard. Workers may join and leave at any time."""
    cluster = Cluster(address)
    # The cluster is closed first, which releases the threads if the job was interrupted.
    with (
        _open_threads(MOST_SENT, shard_sender(cluster, task, functions)) as (submit, _),
        closing(cluster),
    ):
        cluster.connect()
        yield submit, lambda: max(FEWEST_SENT, SHARDS_PER_THREAD * cluster.threads())


@contextmanager
def _open_processes(pool: Pool, workers: list[Worker]) -> Iterator[Place]:
    """An environment's Python holds the GIL, so each thread here only waits for a process."""
    idle: SimpleQueue[Worker] = SimpleQueue()
    for each in workers:
        idle.put(each)

    def run(shard: Shard) -> bytes:
        worker = idle.get()
        try:
            return bytes(worker.call(run_in_worker, shard))
        finally:
            idle.put(worker)

    with _open_threads(len(workers), run) as place:
        try:
            yield place
        finally:
            pool.kill()  # which also releases the threads, if the job was interrupted


@contextmanager
def _open_here(task: Task, workers: int) -> Iterator[Place]:
    """One shard at a time in this thread, though workers may share each of its steps."""

    def submit(shard: Shard) -> Future[bytes]:
        done: Future[bytes] = Future()
        done.set_result(run_shard(shard, task, workers))
        return done

    with one_blas_thread():
        yield submit, lambda: 1


def _run(
    submit: Submit, shards: Iterator[Shard], window: Callable[[], int]
) -> Iterator[tuple[int, bytes]]:
    running: dict[Future[bytes], int] = {}
    while True:
        for shard in islice(shards, max(0, window() - len(running))):
            running[submit(shard)] = shard.index
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()
