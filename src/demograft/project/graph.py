"""A project's DVC repository and its graph of stages, used from this process.

DVC's Python objects are no stable API, so its version is pinned.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.repo.reproduce import get_active_graph
from dvc.stage import PipelineStage, create_stage
from dvc.stage.cache import RunCacheNotFoundError, StageCache
from dvc.stage.decorators import rwlocked
from dvc.stage.loader import StageLoader
from dvc.stage.serialize import to_lockfile
from dvc.utils.serialize import dumps_yaml, load_yaml

from demograft.base.errors import DemograftError
from demograft.base.outputs import write_bytes

_ONE_AT_A_TIME = threading.RLock()  # DVC is not written for threads.
# Writing dvc.lock takes as long as the study is large, so it is not done after every stage. A stage
# that a killed run had finished is found again in DVC's run cache.
SECONDS_BETWEEN_LOCK_FILES, WORK_PER_LOCK_FILE = 60.0, 50


@contextmanager
def _using_dvc(root: Path) -> Iterator[None]:
    logger = logging.getLogger("dvc")
    with _ONE_AT_A_TIME:
        logger.setLevel(logging.WARNING)  # It would print its notes among our results.
        try:
            yield
        except DvcException as error:
            cause = f" ({error.__cause__})" if error.__cause__ else ""
            raise DemograftError(f"{root}: DVC cannot use this project: {error}{cause}") from error


@contextmanager
def open_repo(root: Path) -> Iterator[Any]:
    with _using_dvc(root), Repo(str(root), _wait_for_lock=True) as repo:
        yield repo


def read_graph(repo: Any) -> Any:
    """Return DVC's graph, whose edges point upstream."""
    try:
        return get_active_graph(repo.index.graph)
    except Exception:
        # DVC expands dvc.yaml by params.yaml, and seldom says which key stood in its way.
        from demograft.project.check import check  # This is slow to import.

        check(repo.root_dir)
        raise


def stage_graph(graph: Any) -> dict[str, list[str]]:
    """Each stage of dvc.yaml with those that it needs, in an order that can be run."""
    named = {
        s.name: sorted(u.name for u in graph[s] if _is_named(u)) for s in graph if _is_named(s)
    }
    return {name: named[name] for name in TopologicalSorter(named).static_order()}


def _is_named(stage: Any) -> bool:
    """Data that is kept by `dvc add` is a stage too, but one with no name."""
    return bool(getattr(stage, "name", None))


class _RunCache(StageCache):
    """DVC's own looks for dvc.yaml in the current folder, which need not be the project."""

    def _create_stage(self, cache: dict[str, Any], wdir: str | None = None) -> Any:
        path, outs = f"{self.repo.root_dir}/dvc.yaml", [each["path"] for each in cache["outs"]]
        stage = create_stage(PipelineStage, self.repo, path, cmd=cache["cmd"], wdir=wdir, outs=outs)
        StageLoader.fill_from_lock(stage, cache)
        return stage


def _parse_once(params: Any) -> None:
    """DVC parses params.yaml several times for each stage. This keeps it to once for each edit."""
    read, path = params.read_params, Path(params.fs_path)
    cached = lru_cache(2)(lambda _content, **options: read(**options))
    params.read_params = lambda **options: cached(path.exists() and path.read_bytes(), **options)


class Graph:
    """Does what `dvc repro` does around each command, and reads dvc.yaml and dvc.lock only once.

    Its methods may be called from several threads.
    """

    def __init__(self, root: Path) -> None:
        with open_repo(root) as repo:
            graph = read_graph(repo)
        repo.stage_cache = _RunCache(repo)
        self._root, self._repo, self.upstream = root, repo, stage_graph(graph)
        self.stages = {each.name: each for each in graph if _is_named(each)}
        self._data = [each for each in graph if not _is_named(each) and graph.in_degree(each)]
        for params in (each for stage in self.stages.values() for each in stage.params):
            _parse_once(params)
        self._unfinished: set[str] = set()  # Their hashes in memory are of a run that failed.
        self._unwritten: set[str] = set()  # These are finished, and not yet in dvc.lock.
        self._next_write = time.monotonic() + SECONDS_BETWEEN_LOCK_FILES

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with _using_dvc(self._root), self._repo.lock, self._repo.scm_context(quiet=True):
            try:
                yield
            finally:
                self._repo.state.close()  # Each thread has its own connection to that database.

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        self._repo.state.close()
        self._repo.lock.unlock()
        _ONE_AT_A_TIME.release()
        try:
            yield
        finally:
            _ONE_AT_A_TIME.acquire()
            self._repo.lock.lock()

    def update_data(self) -> None:
        """Bring each `.dvc` file that a stage depends on up to date with its data."""
        with self._locked():
            for stage in self._data:
                if stage.reproduce():
                    stage.dump(update_pipeline=False)

    def is_stale(self, name: str) -> bool:
        with self._locked():
            return name in self._unfinished or bool(self.stages[name].changed())

    def reproduce(self, name: str, command: Callable[[], None], force: bool) -> bool:
        """Remake a stage's outputs with `command`, and say whether that was needed. Unless this is
        forced, DVC's run cache is asked first."""
        stage, ran = self.stages[name], False

        @rwlocked(read=["deps"], write=["outs"])
        def run_stage(stage: Any) -> None:
            nonlocal ran
            if not force:
                with suppress(RunCacheNotFoundError):
                    self._repo.stage_cache.restore(stage)
                    return
            stage.save_deps()  # which refuses one that is missing
            with self._unlocked():
                command()
            ran = True

        with self._locked():
            force |= name in self._unfinished
            self._unfinished.add(name)
            self._unwritten.discard(name)
            # DVC removes the old outputs before it calls this, and stores the new ones after it.
            stage._run_stage = lambda *_, **__: run_stage(stage)
            stage.run()
            stage.cmd_changed = False
            self._unfinished.discard(name)
            self._unwritten.add(name)
        if time.monotonic() > self._next_write:
            self.write_lock_file()
        return ran

    def write_lock_file(self) -> None:
        with self._locked():
            start, names = time.monotonic(), [n for n in self.upstream if n in self._unwritten]
            files: dict[Path, dict[str, Any]] = defaultdict(dict)
            for stage in (self.stages[name] for name in names):
                files[Path(stage.path).with_suffix(".lock")] |= to_lockfile(stage)
            for path, entries in files.items():
                # DVC's own writer parses the file far more slowly, and is not atomic.
                lock: dict[str, Any] = load_yaml(path) if path.exists() else {"schema": "2.0"}
                lock["stages"] = lock.get("stages", {}) | entries
                write_bytes(path, dumps_yaml(lock).encode())
                self._repo.scm_context.track_file(str(path))
            self._unwritten.clear()
            cost = time.monotonic() - start
            self._next_write = start + max(SECONDS_BETWEEN_LOCK_FILES, WORK_PER_LOCK_FILE * cost)

    def close(self) -> None:
        self.write_lock_file()
        with _using_dvc(self._root):
            self._repo.close()
