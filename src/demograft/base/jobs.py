"""A job that carries its files, and how one of Dask's workers runs it.

Stages and shards are both such jobs. Each runs in a folder and a process of its own, so that the
machines share no file system, and one user's code never meets another's.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from demograft.base.environment import environment
from demograft.base.errors import DemograftError
from demograft.base.hashing import library_hash, releases
from demograft.base.launcher import Launcher
from demograft.base.temporary import temporary_folder

SECONDS_BETWEEN_REPORTS = 0.5
IDLE_SECONDS = 5  # after which a series' folder and process are given up


class File(NamedTuple):
    content: bytes | None  # None for an empty folder
    mode: int

    @classmethod
    def read(cls, path: Path) -> "File":
        return cls(path.read_bytes() if path.is_file() else None, path.stat().st_mode & 0o777)


@dataclass(frozen=True)
class Job:
    kind: str  # Dask learns how long the jobs of each kind take.
    commands: Sequence[str] = ()
    function: Callable[[], Any] | None = None  # which is called after the commands
    wdir: str = "."  # This and the outputs are paths within the job's folder.
    outputs: Sequence[str] = ()
    variables: tuple[tuple[str, str], ...] = ()
    series: str = (
        ""  # Jobs of one series have the same files, and may share a folder and a process.
    )


class Result(NamedTuple):
    value: Any  # of the job's function, or the error with which the job ended
    outputs: dict[str, File]
    lines: list[str]
    worker: str
    environment: dict[str, Any]


def files_under(root: Path, paths: Iterable[Path | str]) -> dict[str, Path]:
    """Return these files, and the files and empty folders in these folders, by their paths from
    `root`. Python's caches and unfinished outputs are left out, as in `.dvcignore`."""
    found = {}
    for top in (root / each for each in paths):
        for path in (top, *sorted(top.rglob("*"))):
            inner = map(Path, path.relative_to(top).parts)
            if any(part.match("__pycache__") or part.match(".*.partial") for part in inner):
                continue
            if path.is_file() or (path.is_dir() and not any(path.iterdir())):
                found[path.relative_to(root).as_posix()] = path
    return found


def unpack(files: Mapping[str, File], root: Path) -> None:
    for name, file in files.items():
        (root / name if file.content is None else (root / name).parent).mkdir(0o777, True, True)
        if file.content is not None:
            (root / name).write_bytes(file.content)
            (root / name).chmod(file.mode | 0o200)


class _Workplace:
    """A folder with a job's files, and a launcher there."""

    def __init__(self, job: Job, files: Mapping[str, File]) -> None:
        with ExitStack() as ending:
            self.folder = ending.enter_context(temporary_folder())
            unpack(files, self.folder)
            (self.folder / job.wdir).mkdir(parents=True, exist_ok=True)
            ours = {
                "DEMOGRAFT_WORKERS": "1",
                "DEMOGRAFT_SCHEDULER": "",
                "DVC_ROOT": str(self.folder),
            }
            launcher = Launcher(self.folder / job.wdir, ours | dict(job.variables))
            self.launcher = ending.enter_context(launcher)
            self.close = ending.pop_all().close

    def run(self, job: Job, lines: list[str]) -> Any:
        try:
            for command in job.commands:
                lines.append(f"> {command}")
                self.launcher.run_line(command, lines.append)
            return job.function and self.launcher.call(job.kind, job.function, lines.append)
        except (DemograftError, ChildProcessError) as error:
            return error


# By the series and by Dask's thread, each with the timer that closes it.
_idle: dict[tuple[str, int], tuple[_Workplace, threading.Timer]] = {}


def _close_idle(key: tuple[str, int]) -> None:
    if kept := _idle.pop(key, None):
        kept[0].close()


@cache
def _installed(packages: tuple[str, ...]) -> tuple[dict[str, str | None], dict[str, Any]]:
    return releases(packages) | {"demograft": library_hash()}, environment("torch")


def run_job(
    job: Job, versions: Mapping[str, str | None], topic: str, names: list[str], *files: Any
) -> Result | str:
    """Run `job` with these files, and publish its lines under Dask's `topic` as they come. If this
    worker does not have these `versions`, return the name of a package that differs."""
    from distributed import get_worker

    installed, machine = _installed(tuple(versions))
    if other := [name for name in versions if versions[name] != installed[name]]:
        return other[0]
    worker, slot = get_worker(), (job.series, threading.get_ident())
    key, lines = worker.get_current_task(), [f"Running on the worker {worker.name}."]
    place, timer = _idle.pop(slot, None) or (_Workplace(job, dict(zip(names, files))), None)
    if timer:
        timer.cancel()
    with ExitStack() as ending, ThreadPoolExecutor(1) as thread:
        ending.callback(place.close)
        running, sent = thread.submit(place.run, job, lines), 0
        while not wait([running], SECONDS_BETWEEN_REPORTS).done:
            if not _is_wanted(worker, key):
                place.launcher.stop()
            elif fresh := lines[sent:]:
                worker.log_event(topic, {"job": key, "first": sent, "lines": fresh})
                sent += len(fresh)
        failed = isinstance(running.result(), Exception)
        made = {} if failed else files_under(place.folder, job.outputs)
        outputs = {name: File.read(path) for name, path in made.items()}
        if job.series and not failed:
            ending.pop_all()
            _idle[slot] = place, (timer := threading.Timer(IDLE_SECONDS, _close_idle, [slot]))
            timer.start()
    return Result(running.result(), outputs, lines, str(worker.name), machine)


def _is_wanted(worker: Any, key: object) -> bool:
    """Dask cannot interrupt a task that was cancelled, so the task has to ask."""
    task = worker.state.tasks.get(key)
    return task is not None and task.state != "cancelled" and worker.status.name != "closing"
