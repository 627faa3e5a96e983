"""The worker processes of one task, and deciding whether they are worth starting."""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.simulation.gym import factory as factories
from demograft.simulation.gym.copies import Copies
from demograft.simulation.gym.factory import Factory
from demograft.simulation.processes import Worker, WorkerDied
from demograft.simulation.user_code import blaming
from demograft.trajectories.schema import Rows

# Timings choose where an environment is stepped, which never changes what it gives.
# A worker takes about a second to start. The steps that are timed follow a reset, and those of a
# real job take about twice as long.
SHORTEST_JOB_SECONDS = 1.5
CHEAPEST_STEP_SECONDS = 1e-4  # Below this, the policy and the pipes take as long as the steps do.
CHEAPEST_BATCH_SECONDS = 1e-3  # of one step of all copies, which costs a message to each worker

Call = tuple[Callable[..., Any], tuple[Any, ...]]


class Pool:
    """Its workers start when they are first needed, and end with the task and its simulators."""

    def __init__(self, factory: Factory, step_seconds: float) -> None:
        self.factory, self._step_seconds = factory, step_seconds
        self._workers: list[Worker] = []
        self._ready = 0  # how many of them were found to simulate what this process does
        self._refused = False
        self._lock, self._keys = threading.RLock(), itertools.count()
        self.closed_keys: list[int] = []  # of copies that the workers can let go

    def is_worth_a_job(self, steps: float) -> bool:
        """Whether this many steps take long enough to repay starting the workers."""
        return bool(self._ready) or steps * self._step_seconds >= SHORTEST_JOB_SECONDS

    def is_worth_each_step(self, copies: int) -> bool:
        """Whether a step of this many copies takes long enough to be shared out."""
        # Copies that draw from one generator give other results if they are kept apart.
        slow = self._step_seconds >= max(CHEAPEST_STEP_SECONDS, CHEAPEST_BATCH_SECONDS / copies)
        return slow and not self.factory.layout.steps_share_random

    def start(self, count: int) -> None:
        """Start workers, up to `count` in all, without waiting for them."""
        with self._lock:
            if self._ready and not all(each.alive for each in self._workers):
                self.kill()
            while len(self._workers) < count and self.factory.packed and not self._refused:
                self._workers.append(worker := Worker(self.factory.spec.env))
                worker.send(_sample, self.factory.spec.env, self.factory.packed)

    def workers(self, count: int) -> list[Worker]:
        """`count` workers, or none if the environment is only sound in this process."""
        with self._lock:
            self.start(count)
            if not self._refused and self._ready < count:
                try:
                    fault = self._check_new_workers()
                except BaseException:
                    self.kill()
                    raise
                if fault:
                    self.kill()
                    self._refused = True
                    log.warning(
                        "%s is stepped on one core, since %s.", self.factory.spec.env, fault
                    )
            return self._workers[:count]

    def _check_new_workers(self) -> str | None:
        if self.factory.packed is None:
            return "its registration holds something that cannot be sent to another process"
        due = self.factory.sample()
        for worker in self._workers[self._ready :]:
            try:
                found = worker.receive()
            except WorkerDied:
                raise
            except DemograftError as error:
                return f"a new process cannot make it ({error})"
            if due is not None and (found is None or not np.array_equal(found, due)):
                return "it behaves differently in a new process, as if this one had edited it"
        self._ready = len(self._workers)
        return None

    def call(self, workers: Sequence[Worker], calls: Sequence[Call]) -> list[Any]:
        """Make each worker's call, all at the same time."""
        with self._lock:
            try:
                for worker, (function, arguments) in zip(workers, calls, strict=True):
                    worker.send(function, *arguments)
                return [worker.receive() for worker in workers]
            except BaseException:  # The replies that are still to come would answer later calls.
                self.kill()
                raise

    def open_copies(self, workers: Sequence[Worker], sizes: Sequence[int]) -> int:
        """Have each worker make some copies. Returns the key by which `call_copies` finds them."""
        with self._lock:
            closed = [self.closed_keys.pop() for _ in range(len(self.closed_keys))]
            ready, key = self._workers[: self._ready], next(self._keys)
            self.call(ready, [(_close_copies, (closed,))] * len(ready))
            self.call(workers, [(_open_copies, (key, size)) for size in sizes])
            return key

    def kill(self) -> None:
        for worker in self._workers:
            worker.kill()
        self._workers, self._ready = [], 0


# What follows runs in the workers.
_copies: dict[int, Copies] = {}


def _sample(env: str, packed: bytes) -> np.ndarray | None:
    factories.install(env, packed)
    return factories.installed().sample()


def _open_copies(key: int, size: int) -> None:
    _copies[key] = Copies(factories.installed(), size)


def _close_copies(keys: list[int]) -> None:
    for key in _copies.keys() & keys:
        _copies.pop(key).close()


def call_copies(key: int, method: str, ids: np.ndarray, given: Rows) -> Rows:
    with blaming(factories.installed().spec.env):
        return dict(getattr(_copies[key], method)(ids, given))
