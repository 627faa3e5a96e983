"""Sending a project's training and evaluation stages to a Dask cluster.

A stage goes there if dvc.yaml gives it `meta: {cluster: KEY}`. It is sent with its dependencies,
and with the paths that any plan among those lists under KEY.
"""

import json
import shutil
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from demograft.base.cluster import connect, losing
from demograft.base.errors import DemograftError
from demograft.base.hashing import LIBRARY, library_hash
from demograft.base.parcels import File, files_under, unpack
from demograft.project.jobs import Job, Result, run_job
from demograft.project.launcher import Echo

PLANS, SOURCE = Path("data/plans"), Path("src/demograft")
SMALL_BYTES = 2**16  # A larger file is sent once, and Dask then passes it between the workers.
ATTEMPTS = 3  # of a job whose inputs were lost with the one worker that held them


def is_job(stage: Any) -> bool:
    return isinstance(stage.meta, dict) and "cluster" in stage.meta


def commands_of(stage: Any) -> list[str]:
    return list(stage.cmd if isinstance(stage.cmd, list) else stage.cmd.splitlines())


class Cluster:
    """The cluster at `address`, for the project at `root`. `run` may be called from any thread."""

    def __init__(self, address: str, root: Path) -> None:
        self._address, self._root, self._lock = address, root, threading.Lock()
        self._client: Any = None
        self._failure: DemograftError | None = None
        self._topic = f"demograft-{uuid.uuid4().hex}"
        self._sent: dict[tuple[str, int, int], Any] = {}  # by a file's path, size and time
        self._inboxes: dict[str, SimpleQueue[Any]] = {}  # by a job's key

    def connect(self) -> None:
        """This is left until a job is due, so that a finished study needs no cluster."""
        with self._lock:
            if self._client is None and self._failure is None:
                own = self._root / SOURCE
                self._library = library_hash(own if own.is_dir() else LIBRARY)
                try:
                    self._client = connect(self._address, "torch")
                    self._client.subscribe_topic(self._topic, self._receive)
                except DemograftError as error:
                    self._failure = error
            if self._failure:
                raise self._failure

    def close(self) -> None:
        """Cancel the jobs that still run."""
        self._failure = self._failure or DemograftError("scheduler: the run was cancelled.")
        if self._client is not None:
            self._client.close()
        for inbox in list(self._inboxes.values()):
            inbox.put(None)

    def _receive(self, event: tuple[float, dict[str, Any]]) -> None:
        if inbox := self._inboxes.get(event[1]["job"]):
            inbox.put(event[1])

    def run(self, stage: Any, echo: Echo) -> bool:
        """Run a DVC stage, and write its outputs here. False if the worker could not take it."""
        with losing(self._address):
            result = self._attempts(stage, echo)
        if result is None:
            echo("The worker has another demograft than this project, so this stage runs here.")
            return False
        if result.error:
            raise result.error
        self._write(stage, result.outputs)
        return True

    def _attempts(self, stage: Any, echo: Echo) -> Result | None:
        for _ in range(ATTEMPTS - 1):
            try:
                return self._attempt(stage, echo)
            except CancelledError:
                if self._client.status != "running":
                    raise
                echo("A worker was lost with this job's inputs, so they are sent again.")
        return self._attempt(stage, echo)

    def _attempt(self, stage: Any, echo: Echo) -> Result | None:
        paths = files_under(self._root, self._inputs(stage))
        small = {n: File.read(p) for n, p in paths.items() if p.stat().st_size <= SMALL_BYTES}
        large = {name: self._send(path) for name, path in paths.items() if name not in small}
        outputs = [self._within(each.fs_path).as_posix() for each in stage.outs]
        job = Job(commands_of(stage), small, list(large), outputs, self._library, self._topic)
        # Dask groups tasks by the start of their keys, and learns how long each group's take.
        key = f"{stage.name.partition('@')[0]}-{uuid.uuid4().hex}"
        inbox = self._inboxes[key] = SimpleQueue()
        try:
            future = self._client.submit(run_job, job, *large.values(), key=key)
            future.add_done_callback(lambda _: inbox.put(None))
            shown = 0
            for event in iter(inbox.get, None):
                shown = event["first"] + len(event["lines"])
                for line in event["lines"]:
                    echo(line)
            if self._failure:
                raise self._failure
            result: Result | None = future.result()
        finally:
            del self._inboxes[key]
        for line in result.lines[shown:] if result else ():
            echo(line)
        return result

    def _inputs(self, stage: Any) -> Iterator[Path]:
        for path in (self._within(each.fs_path) for each in stage.deps):
            yield path
            if path.parent == PLANS and path.suffix == ".json":
                plan = json.loads((self._root / path).read_bytes())
                listed = plan.get(stage.meta["cluster"], ()) if isinstance(plan, dict) else ()
                yield from map(Path, listed)

    def _within(self, path: str) -> Path:
        if not Path(path).is_relative_to(self._root):
            raise DemograftError(
                f"{path}: is outside the project, so it cannot go to the cluster. Move it inside."
            )
        return Path(path).relative_to(self._root)

    def _send(self, path: Path) -> Any:
        key = str(path), path.stat().st_size, path.stat().st_mtime_ns
        with self._lock:
            if key not in self._sent or self._sent[key].status != "finished":
                (self._sent[key],) = self._client.scatter([File.read(path)], hash=False)
            return self._sent[key]

    def _write(self, stage: Any, files: dict[str, File]) -> None:
        """Each output appears whole, by a rename from a folder that DVC and git ignore."""
        draft = self._root / ".dvc/tmp/from-cluster" / uuid.uuid4().hex
        try:
            unpack(files, draft)
            for output in (self._within(each.fs_path) for each in stage.outs):
                if (draft / output).exists():  # DVC reports an output that is missing.
                    (self._root / output).parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(draft / output, self._root / output)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
