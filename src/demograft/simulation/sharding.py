"""Running a job's shards on threads or on a Dask cluster, a bounded number at a time."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from demograft.base.cluster import Cluster
from demograft.base.errors import DemograftError
from demograft.base.jobs import Job, files_under
from demograft.base.progress import log
from demograft.simulation.task import Task
from demograft.simulation.user_code import ENVS, own_files
from demograft.simulation.user_files import packages_of

SHARDS_PER_THREAD = 3  # in flight: enough that no thread waits for the next
FEWEST_SENT, MOST_SENT = 64, 4096  # An adaptive cluster grows only while shards wait for it.

Work = Callable[[Any], Any]  # from a shard to its result
# What starts a shard, and what says how many to keep in flight for now.
Place = tuple[Callable[[Any], Future], Callable[[], int]]


def run_shards(place: Place, shards: Iterator[Any]) -> Iterator[tuple[int, Any]]:
    """Yield each shard's `index` and result as it finishes."""
    submit, window = place
    running: dict[Future, int] = {}
    while True:
        for shard in islice(shards, max(0, window() - len(running))):
            running[submit(shard)] = shard.index
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()


@contextmanager
def open_threads(threads: int, work: Work) -> Iterator[Place]:
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as executor:
        try:
            yield lambda shard: executor.submit(work, shard), lambda: SHARDS_PER_THREAD * threads
        finally:
            executor.shutdown(cancel_futures=True)


@contextmanager
def open_cluster(
    address: str, task: Task, functions: Sequence[str], there: Work, here: Work
) -> Iterator[Place]:
    """Each thread here waits for one shard. Workers may join and leave at any time.

    `there` is sent along with the task's own modules, and with those of the user's `functions`.
    `here` stands in for a worker whose packages differ.
    """
    cluster, files = Cluster(address), _users_files(task, functions)
    packages, series = packages_of([*task.spec.modules, *functions], Path()), uuid.uuid4().hex
    one_at_a_time = threading.Lock()

    def send(shard: Any) -> Any:
        job = Job("shard", function=partial(there, shard), series=series)
        try:
            if result := cluster.run(job, files, packages, log.debug):
                return result.value
        except ChildProcessError as error:
            raise DemograftError(
                f"{task.spec.env}: on the cluster, a {error}. Run it here to see more."
            ) from error
        with one_at_a_time:
            return here(shard)

    # The cluster is closed first, which releases the threads if the job was interrupted.
    with open_threads(MOST_SENT, send) as (submit, _), closing(cluster):
        cluster.connect()
        yield submit, lambda: max(FEWEST_SENT, SHARDS_PER_THREAD * cluster.threads())


def _users_files(task: Task, functions: Sequence[str]) -> dict[str, Path]:
    """The modules that are not installed, and the files that the environment's arguments name."""
    here = Path()
    named = [Path(v) for v in task.spec.env_args.values() if isinstance(v, str) and len(v) < 256]
    named = [p for p in named if p.is_file() and not p.is_absolute() and ".." not in p.parts]
    modules = {
        f"{ENVS}/{inner}": path
        for name in (*task.spec.modules, *functions)
        for inner, path in own_files(name, here).items()
    }
    return files_under(here, [ENVS, *named]) | modules if modules or named else {}
