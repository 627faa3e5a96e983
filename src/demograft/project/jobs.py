"""A stage as a job that carries its inputs, and how one of Dask's workers runs it."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from demograft.base.errors import DemograftError
from demograft.base.hashing import library_hash
from demograft.base.parcels import File, files_under, unpack
from demograft.base.temporary import temporary_folder
from demograft.project.launcher import Launcher, server_for, stage_environment

SECONDS_BETWEEN_REPORTS = 0.5


@dataclass(frozen=True)
class Job:
    commands: list[str]
    files: dict[str, File]  # the small inputs, by their paths in the project
    large: list[str]  # the paths of the others, which Dask holds and passes beside the job
    outputs: list[str]
    library: str  # the hash of the project's demograft
    topic: str  # of the Dask events that carry its output


class Result(NamedTuple):
    lines: list[str]
    outputs: dict[str, File]
    error: Exception | None


@cache
def _installed() -> tuple[str, dict[str, str], object]:
    """The library's hashes, the variables for a job, and the fork server, which is kept for the
    worker's life so that only its first job waits for the imports."""
    env = stage_environment(None) | {"DEMOGRAFT_WORKERS": "1"}
    return library_hash(), env, server_for(env)


def run_job(job: Job, *large: File) -> Result | None:
    """Run `job` in a folder of its own. Returns None if this worker has another demograft."""
    from distributed import get_worker

    library, env, _ = _installed()
    if job.library != library:
        return None
    worker, launcher = get_worker(), Launcher(env)
    key, lines = worker.get_current_task(), [f"Running on the worker {worker.name}."]

    def run_commands(folder: Path) -> None:
        for command in job.commands:
            lines.append(f"> {command}")
            launcher.run_line(command, folder, lines.append, {})

    with temporary_folder() as folder, ThreadPoolExecutor(1) as thread:
        unpack(job.files | dict(zip(job.large, large)), folder)
        running, sent = thread.submit(run_commands, folder), 0
        try:
            while not wait([running], SECONDS_BETWEEN_REPORTS).done and _is_wanted(worker, key):
                if fresh := lines[sent:]:
                    worker.log_event(job.topic, {"job": key, "first": sent, "lines": fresh})
                    sent += len(fresh)
        finally:
            launcher.stop()
        try:
            running.result()
        except (DemograftError, ChildProcessError) as error:
            return Result(lines, {}, error)
        made = files_under(folder, job.outputs)
        return Result(lines, {name: File.read(path) for name, path in made.items()}, None)


def _is_wanted(worker: Any, key: object) -> bool:
    """Dask cannot interrupt a task that was cancelled, so the task has to ask."""
    task = worker.state.tasks.get(key)
    return task is not None and task.state != "cancelled" and worker.status.name != "closing"
