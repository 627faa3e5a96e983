"""Shards on an existing Dask cluster. A shard carries its inputs and returns its bytes, and the
user's own modules are sent along, so workers need the library and no shared file system."""

import atexit
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from demograft.augmentation.shards import SHARDS_PER_THREAD, Shard, run_in_worker, run_shard
from demograft.base.cluster import connect, losing
from demograft.base.parcels import File, files_under, unpack
from demograft.base.temporary import temporary_folder
from demograft.rollouts.loop import one_blas_thread
from demograft.simulation.gym.factory import install
from demograft.simulation.processes import Worker
from demograft.simulation.task import Task
from demograft.simulation.user_code import ENVS, own_files

IDLE_SECONDS = 5  # after which a Dask thread lets its environment's process go


@dataclass(frozen=True)
class Setup:
    """What a process needs before it can run a job's shards."""

    env: str
    factory: bytes | None  # a packed one, if the task is on the Gymnasium path
    files: dict[str, File]  # the user's code, by its path from the folder that the process is in


@contextmanager
def open_cluster(
    address: str, task: Task, functions: Sequence[str]
) -> Iterator[tuple[Callable[[Shard], Future[bytes]], int]]:
    """Yield a function that submits a shard, and how many shards to keep in flight. `functions`
    are those of the user's that the shards call, as module:function."""
    files = {name: File.read(path) for name, path in _users_files(task, functions).items()}
    setup = Setup(task.spec.env, None if task.batched else task.factory.packed, files)
    with connect(address) as client, losing(address):
        # As the result of a task it is sent once, and Dask can make it again if a worker is lost.
        shared = client.submit(pickle.loads, pickle.dumps(setup), pure=False)
        executor = client.get_executor(pure=False)
        yield (
            lambda shard: executor.submit(_run_on_worker, shard, shared),
            SHARDS_PER_THREAD * max(1, sum(client.nthreads().values())),
        )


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


@cache
def _limit_threads() -> object:
    """Once for a worker's life, since its shards overlap."""
    return one_blas_thread()


_of_thread = threading.local()  # its worker process, and the timer that ends it once it is idle


def _run_on_worker(shard: Shard, setup: Setup) -> bytes:
    """The user's code runs in a process for each of Dask's threads, which keeps jobs apart."""
    if not (setup.factory or setup.files):
        _limit_threads()
        return run_shard(shard)
    worker, job = _take_process(), (shard.metadata, setup)
    if worker is None or _of_thread.job != job:
        worker = Worker(setup.env)
        worker.call(_set_up, setup)
    part = worker.call(run_in_worker if setup.factory else run_shard, shard)
    _of_thread.idle, _of_thread.job = [worker], job
    _of_thread.timer = threading.Timer(IDLE_SECONDS, _of_thread.idle.clear)
    _of_thread.timer.daemon = True
    _of_thread.timer.start()
    return bytes(part)


def _set_up(setup: Setup) -> None:
    if setup.files:
        lasting = ExitStack()
        atexit.register(lasting.close)
        os.chdir(lasting.enter_context(temporary_folder()))
        unpack(setup.files, Path())
    if setup.factory:
        install(setup.env, setup.factory)


def _take_process() -> Worker | None:
    """The process that ran this thread's last shard, unless it has been idle for too long."""
    try:
        _of_thread.timer.cancel()
        return _of_thread.idle.pop()
    except (AttributeError, IndexError):
        return None
