"""Sending jobs to a Dask cluster that the user has started."""

import os
import threading
import uuid
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any
from weakref import WeakValueDictionary

from demograft.base.environment import differences, environment
from demograft.base.errors import DemograftError
from demograft.base.hashing import LIBRARY, NUMERIC_PACKAGES, library_hash, releases
from demograft.base.jobs import File, Job, Result, run_job
from demograft.base.launcher import Echo
from demograft.base.progress import log

CONNECT_SECONDS = 10
WORKER_SECONDS = 3600  # The first worker of an adaptive cluster may wait in a batch system's queue.
SMALL_BYTES = 2**16  # A larger file is sent once for all the jobs that wait for it.


def scheduler_address(scheduler: str | None) -> str | None:
    return scheduler or os.environ.get("DEMOGRAFT_SCHEDULER")


class Cluster:
    """The cluster at `address`. Its methods may be called from any thread."""

    def __init__(self, address: str, library: Path = LIBRARY) -> None:
        self._address, self._library, self._lock = address, library_hash(library), threading.Lock()
        self._client: Any = None
        self._failure: DemograftError | None = None
        self._topic = f"demograft-{uuid.uuid4().hex}"
        self._sent: WeakValueDictionary[object, Any] = WeakValueDictionary()
        self._inboxes: dict[str, SimpleQueue[Any]] = {}  # by a job's key
        self._environment, self._said = environment("torch"), set[str]()

    def connect(self) -> None:
        """Wait until the cluster has a worker. Later calls do nothing, or repeat the error."""
        with self._lock:
            if self._client is None and self._failure is None:
                try:
                    self._connect()
                except DemograftError as error:
                    self._failure = self._failure or error
            if self._failure:
                raise self._failure

    def _connect(self) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise DemograftError("scheduler: needs Dask. Run `pip install distributed`.") from None
        try:
            self._client = Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise DemograftError(
                f"scheduler: no Dask scheduler answers at {self._address}. Start one, or check the "
                "address."
            ) from error
        self._client.subscribe_topic(self._topic, self._receive)
        if not self.threads():
            log.info("Waiting for a worker to join %s.", self._address)
        try:  # An adaptive cluster starts its first worker only once a task waits.
            self._client.submit(exec, "import demograft", {}, pure=False).result(WORKER_SECONDS)
        except ImportError as error:
            raise DemograftError(
                f"scheduler: a worker lacks demograft ({error}). Install it there."
            ) from None
        except (TimeoutError, CancelledError):
            raise DemograftError(
                f"scheduler: {self._address} has no workers. Start some."
            ) from None

    def close(self) -> None:
        """Cancel the jobs that still run."""
        self._failure = self._failure or DemograftError("scheduler: the run was cancelled.")
        if self._client is not None:
            self._client.close()
        for inbox in list(self._inboxes.values()):
            inbox.put(None)

    def threads(self) -> int:
        """Return how many jobs the cluster can run at present."""
        try:
            return sum(self._client.nthreads().values())
        except OSError:  # A job then reports that the scheduler is lost.
            return 0

    def run(
        self, job: Job, files: Mapping[str, Path], packages: Sequence[str], echo: Echo
    ) -> Result | None:
        """Run `job` in a folder that has these `files`, and raise the error with which it ends.

        Returns None, so that the caller does the work, if the worker has other versions of
        demograft, of the packages that simulate or of these further `packages`.
        """
        import distributed

        self.connect()
        versions = releases([*NUMERIC_PACKAGES, *packages]) | {"demograft": self._library}
        try:
            result = self._submit(job, files, versions, echo)
        except (
            CancelledError,
            distributed.KilledWorker,
            distributed.comm.CommClosedError,
            distributed.client.ClosedClientError,
        ) as error:
            raise self._failure or DemograftError(
                f"scheduler: the cluster at {self._address} lost the job ({type(error).__name__}). "
                "Run again to continue from the work that is finished."
            ) from error
        if isinstance(result, str):
            self._warn(f"A worker has another {result} than this project, so its jobs run here.")
            return None
        if found := differences(result.environment, self._environment):
            listed = "; ".join(f"{name} is {a}, here {b}" for name, (a, b) in found.items())
            self._warn(
                f"The worker {result.worker} differs, so its results' bytes may too: {listed}."
            )
        if isinstance(result.value, Exception):
            raise result.value
        return result

    def _submit(
        self, job: Job, files: Mapping[str, Path], versions: Mapping[str, str | None], echo: Echo
    ) -> Result | str:
        key, shown = f"{job.kind}-{uuid.uuid4().hex}", 0
        inbox = self._inboxes[key] = SimpleQueue()
        try:
            # Dask looks into a job's fields for its own objects, but not into a function.
            work = partial(run_job, job, versions, self._topic, list(files))
            sent = [self._send(path) for path in files.values()]
            future = self._client.submit(work, *sent, key=key)
            future.add_done_callback(lambda _: inbox.put(None))
            for event in iter(inbox.get, None):
                shown = event["first"] + len(event["lines"])
                for line in event["lines"]:
                    echo(line)
            if self._failure:
                raise self._failure
            result: Result | str = future.result()
        finally:
            del self._inboxes[key]
        for line in () if isinstance(result, str) else result.lines[shown:]:
            echo(line)
        return result

    def _send(self, path: Path) -> Any:
        """A large file is a task's result, which Dask can make again if a worker is lost."""
        if (about := path.stat()).st_size <= SMALL_BYTES:
            return File.read(path)
        with self._lock, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            if (future := self._sent.get(key := (path, about.st_size, about.st_mtime_ns))) is None:
                future = self._sent[key] = self._client.submit(File, *File.read(path), pure=False)
            return future

    def _receive(self, event: tuple[float, dict[str, Any]]) -> None:
        if inbox := self._inboxes.get(event[1]["job"]):
            inbox.put(event[1])

    def _warn(self, message: str) -> None:
        with self._lock:
            if message not in self._said:
                self._said.add(message)
                log.warning("%s", message)
