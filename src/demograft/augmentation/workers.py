"""Where the shards of `augment` run: on threads, in processes or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from queue import SimpleQueue

from demograft.augmentation.shards import Shard, run_in_worker, run_shard
from demograft.base.cluster import scheduler_address
from demograft.base.rounding import one_blas_thread
from demograft.simulation.gym.factory import install
from demograft.simulation.gym.pool import Pool
from demograft.simulation.processes import Worker
from demograft.simulation.sharding import Place, open_cluster, open_threads, run_shards
from demograft.simulation.task import Task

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
        there = partial(_run_sent, task.pool.factory.packed if task.pool else None)
        place = open_cluster(address, task, functions, there, partial(run_shard, task=task))
    elif task.pool is None:  # Physics and Parquet release the GIL, so threads scale.
        place = open_threads(workers, run_shard)
    elif processes > 1 and (own := task.pool.workers(processes)):
        place = _open_processes(task.pool, own)
    else:
        place = _open_here(task, workers)
    with place as opened:
        yield partial(run_shards, opened)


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

    with open_threads(len(workers), run) as place:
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


def _run_sent(factory: bytes | None, shard: Shard) -> bytes:
    _set_up(shard.metadata.task.env, factory)
    with one_blas_thread():
        return run_in_worker(shard) if factory else run_shard(shard)


@cache
def _set_up(env: str, factory: bytes | None) -> None:
    if factory:
        install(env, factory)
