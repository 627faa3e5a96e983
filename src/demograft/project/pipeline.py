"""A project's stages, run side by side on this machine's cores and on a cluster."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, nullcontext
from contextvars import copy_context
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from demograft.base.cluster import Cluster, scheduler_address
from demograft.base.errors import DemograftError
from demograft.base.launcher import Echo, Launcher
from demograft.base.machine import worker_count
from demograft.base.progress import log
from demograft.project.cluster import commands_of, is_job, run_on
from demograft.project.graph import Graph
from demograft.project.template import require_upgraded
from demograft.project.versions import library_of, packages_changed

CHECK = "check"  # the stage that records the packages' versions, on which the others depend
MOST_AT_ONCE = 256  # stages that run or wait, each in a thread


@cache
def _slots(cores: int) -> threading.Semaphore:
    """The pipelines of one process, such as those of a sweep, share its cores."""
    return threading.Semaphore(cores)


class Pipeline:
    """The stages of the project at `root`. Use it in a `with` block, whose end ends them.

    `stages` maps each stage to those that it needs, upstream first. `run` may be called from
    several threads. No more stages run here at once than there are `workers`. The teacher, training
    and evaluation go to the Dask cluster at `scheduler`, which is `DEMOGRAFT_SCHEDULER` by default;
    an empty text keeps every stage here. With `force`, a stage runs even if DVC has it cached.
    """

    def __init__(
        self,
        root: Path | str = ".",
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        force: bool = False,
    ) -> None:
        self.root = Path(root).resolve()
        self._cores, self._force = worker_count(workers), force
        self._scheduler = "" if scheduler == "" else scheduler_address(scheduler) or ""
        require_upgraded(self.root)
        self._graph = Graph(self.root)
        self.stages = self._graph.upstream
        self._wanting: set[str] = set()  # stages that run here, or wait to
        self._launchers: set[Launcher] = set()
        self._stopped, self._library = False, library_of(self.root)
        self._cluster = Cluster(self._scheduler, self._library) if self._scheduler else None

    @property
    def stopped(self) -> bool:
        """Whether the pipeline has been stopped, which cancels the stages that still run."""
        return self._stopped

    def __enter__(self) -> Self:
        with ExitStack() as ending:
            lock = FileLock(self.root / ".dvc/tmp/pipeline.lock", thread_local=False)
            try:
                ending.enter_context(lock.acquire(blocking=False))
            except Timeout:
                raise DemograftError(
                    f"{self.root}: another flow or run is working here. Wait for it."
                ) from None
            ending.callback(self._graph.close)
            ending.callback(self._stop)
            self._graph.update_data()
            self._ending = ending.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.close()

    def _stop(self) -> None:
        self._stopped = True
        for launcher in self._launchers.copy():
            launcher.stop()
        if self._cluster:
            self._cluster.close()

    def run(self, stage: str, echo: Echo = log.info) -> bool:
        """Bring `stage` up to date, after its upstream stages. False if DVC had it cached."""
        force = self._force or (stage == CHECK and packages_changed(self.root))
        if not (force or self._graph.is_stale(stage)):
            return False
        definition = self._graph.stages[stage]
        cluster = self._cluster if is_job(definition) else None
        if cluster:
            cluster.connect()  # If none answers, the stage's old outputs stay.

        def command() -> None:
            if not cluster:
                self._run_here(stage, echo)
            elif not run_on(cluster, self.root, definition, echo):
                with _slots(self._cores):
                    self._run_here(stage, echo)

        self._wanting.add(stage)
        try:
            with nullcontext() if cluster else _slots(self._cores):
                if self.stopped:
                    raise DemograftError(f"{stage}: was cancelled.")
                return self._graph.reproduce(stage, command, force)
        finally:
            self._wanting.discard(stage)

    def _run_here(self, stage: str, echo: Echo) -> None:
        """Stages of one kind share the cores. One that is alone of its kind may use them all."""
        kind, definition = stage.partition("@")[0], self._graph.stages[stage]
        alike = sum(each.partition("@")[0] == kind for each in self._wanting.copy())
        env = {
            "DEMOGRAFT_WORKERS": str(max(1, self._cores // alike)),
            "DEMOGRAFT_SCHEDULER": self._scheduler,
            "DVC_ROOT": str(self.root),
            "DVC_STAGE": stage,
        }
        with Launcher(Path(definition.wdir), env, self._library) as launcher:
            self._launchers.add(launcher)
            try:
                for line in commands_of(definition):
                    if self.stopped:
                        raise DemograftError(f"{stage}: was cancelled.")
                    echo(f"> {line}")
                    launcher.run_line(line, echo)
            finally:
                self._launchers.discard(launcher)

    def run_all(self, work: Callable[[str], bool], targets: Sequence[str] = ()) -> None:
        """Call `work` with each stage's name, in a thread, once it has returned True for all the
        stages that this one needs. An exception stops the pipeline, and is raised here.

        With `targets`, such as `train` or `train@bc-0`, only those and what they need are taken.
        """
        order = TopologicalSorter(self._needed(targets))
        order.prepare()
        running: dict[Future[bool], str] = {}
        with ThreadPoolExecutor(MOST_AT_ONCE) as threads:
            try:
                while True:
                    for name in order.get_ready():
                        running[threads.submit(copy_context().run, work, name)] = name
                    if not running:
                        return
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        name = running.pop(future)
                        if future.result():
                            order.done(name)
            except BaseException:
                self._stop()
                threads.shutdown(cancel_futures=True)
                raise

    def _needed(self, targets: Sequence[str]) -> dict[str, list[str]]:
        needed = set() if targets else set(self.stages)
        for target in targets:
            if not (named := {n for n in self.stages if target in (n, n.partition("@")[0])}):
                kinds = dict.fromkeys(name.partition("@")[0] for name in self.stages)
                raise DemograftError(f"{target}: is no stage here. Choose from {', '.join(kinds)}.")
            needed |= named
        for name in reversed(self.stages):
            needed.update(self.stages[name] if name in needed else ())
        return {name: upstream for name, upstream in self.stages.items() if name in needed}
