"""Where the shards of `render` are drawn."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.rendering.shards import Painter, Shard, paint_sent, sample_of
from demograft.simulation.opengl import variables
from demograft.simulation.processes import Worker
from demograft.simulation.sharding import Place, Work, open_threads


@contextmanager
def open_processes(painter: Painter, env: str, count: int, first: Shard) -> Iterator[Place]:
    """This process draws from the start. Each of `count` - 1 others joins in once it has shown,
    on the `first` shard's first row, that it draws the same."""
    idle, sample = SimpleQueue[Work](), sample_of(first)
    due = painter.paint(sample)
    idle.put(painter.paint)
    with variables(LP_NUM_THREADS="0"):  # Each has a core, and no more.
        workers = [Worker(env) for _ in range(count - 1)]

    def enlist(worker: Worker) -> None:
        try:
            paint = partial(worker.call, paint_sent, painter.order())
            if paint(sample) != due:
                raise DemograftError(f"{env} looks different there.")
            idle.put(paint)
        except (DemograftError, RuntimeError) as error:
            if not painter.is_stopped:
                log.warning("A worker process is left out: %s", error)

    def work(shard: Shard) -> list[bytes]:
        paint = idle.get()
        try:
            return list(paint(shard))
        finally:
            idle.put(paint)

    for each in workers:
        threading.Thread(target=enlist, args=(each,), daemon=True).start()
    with open_threads(count, work) as place:
        try:
            yield place
        finally:  # which also releases the threads, if the job was interrupted
            painter.is_stopped = True
            for each in workers:
                each.kill()
