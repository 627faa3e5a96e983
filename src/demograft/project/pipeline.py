"""A project's DVC graph, run a stage at a time by whoever schedules it."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, Self

from dvc.exceptions import DvcException
from dvc.repo import Repo
from filelock import FileLock, Timeout

from demograft.base.errors import DemograftError
from demograft.base.machine import worker_count
from demograft.base.progress import log
from demograft.project.processes import Processes

Echo = Callable[[str], None]
# DVC's advice after every stage, which is for a person at a terminal.
HINTS = ("To track the", "git add ", "To enable auto", "dvc config core.auto", "Use `dvc push`")


@contextmanager
def open_repo(root: Path) -> Iterator[Any]:
    try:
        with Repo(str(root), _wait_for_lock=True) as repo:
            yield repo
    except DvcException as error:
        raise DemograftError(f"{root}: DVC cannot use this project: {error}") from error


def stage_graph(repo: Any) -> dict[str, list[str]]:
    """Each stage of dvc.yaml with those that it needs, in an order that can be run."""
    graph = repo.index.graph  # its edges point upstream; data kept by `dvc add` has no name
    named = {
        s.name: sorted(u.name for u in graph[s] if _is_named(u)) for s in graph if _is_named(s)
    }
    return {name: named[name] for name in TopologicalSorter(named).static_order()}


def _is_named(stage: Any) -> bool:
    return bool(getattr(stage, "name", None))


class Pipeline:
    """The stages of the project at `root`. Use it in a `with` block, whose end ends them.

    `stages` maps each stage to those that it needs, upstream first. `run` may be called from
    several threads; no more stages run at once than there are cores.
    """

    def __init__(self, root: Path | str = ".") -> None:
        self.root = Path(root).resolve()
        with open_repo(self.root) as repo:
            self.stages = stage_graph(repo)
        self._cores = worker_count()
        self._slots, self._lock = threading.Semaphore(self._cores), threading.Lock()
        self._stale: set[str] = set()  # stages that DVC found out of date at the start
        self._wanting: set[str] = set()  # stages that run or wait for a core
        self._touched: set[str] = set()  # stages whose outputs may have changed since the start
        self._processes = Processes()
        self._tree_lock = FileLock(self.root / ".dvc/tmp/pipeline.lock", thread_local=False)

    def __enter__(self) -> Self:
        try:
            self._tree_lock.acquire(blocking=False)
        except Timeout:
            raise DemograftError(
                f"{self.root}: another flow is running here. Wait for it."
            ) from None
        try:
            with open_repo(self.root) as repo:
                self._stale = {name.rsplit(":", 1)[-1] for name in repo.status()}
        except BaseException:
            self._tree_lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.stop()
        self._tree_lock.release()

    def run(self, stage: str, echo: Echo = log.info) -> bool:
        """Bring `stage` up to date, after its upstream stages. False if DVC had it cached."""
        if not self._needs_run(stage):
            return False
        self._touched.add(stage)
        self._wanting.add(stage)
        try:
            with self._slots:
                workers = max(1, self._cores // len(self._wanting))
                lines = self.dvc("repro", "--single-item", stage, echo=echo, workers=workers)
        finally:
            self._wanting.discard(stage)
        return any(line.startswith("Running stage") for line in lines)

    def _needs_run(self, stage: str) -> bool:
        if stage in self._stale or not self._touched.intersection(self.stages[stage]):
            return stage in self._stale
        with self._lock, open_repo(self.root) as repo:
            return bool(repo.status(targets=[f"{self.root / 'dvc.yaml'}:{stage}"]))

    def dvc(self, *arguments: str, echo: Echo = log.info, workers: int | None = None) -> list[str]:
        """Run a DVC command on this project's own code, and return the lines that it printed."""
        lines: list[str] = []

        def keep(line: str) -> None:
            lines.append(line)
            if not line.lstrip().startswith(HINTS):
                echo(line)

        # Without the flag a finished stage fails when another holds the lock for 3 s.
        command = [sys.executable, "-m", "dvc", "--wait-for-lock", *arguments]
        status = self._processes.run(command, self.root, self._environment(workers), keep)
        if self._processes.stopped:
            raise DemograftError(f"dvc {' '.join(arguments)}: was cancelled.")
        mistakes = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        if status and mistakes:
            raise DemograftError(mistakes[-1])
        if status:
            raise ChildProcessError(
                f"dvc {' '.join(arguments)} failed: {lines[-1] if lines else status}"
            )
        return lines

    def _environment(self, workers: int | None) -> dict[str, str]:
        def first(variable: str, folder: Path) -> str:
            return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))

        # dvc.yaml calls `python`, which has to be this one.
        env = {
            **os.environ,
            "PATH": first("PATH", Path(sys.executable).parent),
            "PYTHONUNBUFFERED": "1",
        }
        if (self.root / "src/demograft").is_dir():  # or an editable install's would be imported
            env["PYTHONPATH"] = first("PYTHONPATH", self.root / "src")
        return env | ({"DEMOGRAFT_WORKERS": str(workers)} if workers else {})
