"""A shard as a job for a Dask cluster. It takes the user's own modules along."""

import threading
import uuid
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from demograft.augmentation.shards import Shard, run_in_worker, run_shard
from demograft.base.cluster import Cluster
from demograft.base.errors import DemograftError
from demograft.base.jobs import Job, files_under
from demograft.base.progress import log
from demograft.rollouts.loop import one_blas_thread
from demograft.simulation.gym.factory import install
from demograft.simulation.task import Task
from demograft.simulation.user_code import ENVS, own_files
from demograft.simulation.user_files import packages_of


def shard_sender(
    cluster: Cluster, task: Task, functions: Sequence[str]
) -> Callable[[Shard], bytes]:
    """Return a function that has the cluster run a shard, and that several threads may call.
    `functions` are those of the user's that the shards call, as module:function."""
    files, packages = (
        _users_files(task, functions),
        packages_of([task.spec.env, *functions], Path()),
    )
    factory, series = task.pool.factory.packed if task.pool else None, uuid.uuid4().hex
    one_at_a_time = threading.Lock()

    def send(shard: Shard) -> bytes:
        job = Job("shard", function=partial(_run_sent, shard, factory), series=series)
        try:
            if result := cluster.run(job, files, packages, log.debug):
                return bytes(result.value)
        except ChildProcessError as error:
            raise DemograftError(
                f"{task.spec.env}: on the cluster, a {error}. Run it here to see more."
            ) from error
        with one_at_a_time:
            return run_shard(shard, task)

    return send


def _users_files(task: Task, functions: Sequence[str]) -> dict[str, Path]:
    """The modules that are not installed, and the files that the environment's arguments name."""
    here = Path()
    named = [Path(v) for v in task.spec.env_args.values() if isinstance(v, str) and len(v) < 256]
    named = [p for p in named if p.is_file() and not p.is_absolute() and ".." not in p.parts]
    modules = {
        f"{ENVS}/{inner}": path
        for name in (task.spec.env, *functions)
        for inner, path in own_files(name, here).items()
    }
    return files_under(here, [ENVS, *named]) | modules if modules or named else {}


def _run_sent(shard: Shard, factory: bytes | None) -> bytes:
    _set_up(shard.metadata.task.env, factory)
    return run_in_worker(shard) if factory else run_shard(shard)


@cache
def _set_up(env: str, factory: bytes | None) -> None:
    one_blas_thread()  # for the rest of this process, which runs only this job's shards
    if factory:
        install(env, factory)
