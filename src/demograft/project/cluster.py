"""A project's stage as a job for a Dask cluster.

A stage goes there if dvc.yaml gives it `meta: {cluster: KEY}`. It is sent with its dependencies,
and with the paths that any plan among those lists under KEY.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from demograft.base.cluster import Cluster
from demograft.base.errors import DemograftError
from demograft.base.jobs import Job, files_under, unpack
from demograft.base.launcher import Echo
from demograft.project.versions import recorded_packages

PLANS = Path("data/plans")


def is_job(stage: Any) -> bool:
    return isinstance(stage.meta, dict) and "cluster" in stage.meta


def commands_of(stage: Any) -> list[str]:
    return list(stage.cmd if isinstance(stage.cmd, list) else stage.cmd.splitlines())


def run_on(cluster: Cluster, root: Path, stage: Any, echo: Echo) -> bool:
    """Run a DVC stage, and write its outputs here. False if the worker could not take it."""
    outputs = [_within(root, each.fs_path) for each in stage.outs]
    job = Job(
        kind=stage.name.partition("@")[0],
        commands=commands_of(stage),
        wdir=_within(root, stage.wdir),
        outputs=outputs,
        variables=(("DVC_STAGE", stage.name),),
    )
    # DVC has removed the outputs, except those that `persist`, which the command may build on.
    files = files_under(root, [*_inputs(root, stage), *outputs])
    if not (result := cluster.run(job, files, recorded_packages(root), echo)):
        return False
    # Each output appears whole, by a rename from a folder that DVC and git ignore.
    with tempfile.TemporaryDirectory(dir=root / ".dvc/tmp") as scratch:
        unpack(result.outputs, new := Path(scratch, "new"))
        for number, name in enumerate(outputs):
            if (root / name).exists():
                shutil.move(root / name, Path(scratch, f"old-{number}"))
            if (new / name).exists():  # DVC reports an output that is missing.
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(new / name, root / name)
    return True


def _inputs(root: Path, stage: Any) -> Iterator[str]:
    for name in (_within(root, each.fs_path) for each in stage.deps):
        yield name
        if Path(name).parent == PLANS and name.endswith(".json"):
            plan = json.loads((root / name).read_bytes())
            yield from plan.get(stage.meta["cluster"], ()) if isinstance(plan, dict) else ()


def _within(root: Path, path: str) -> str:
    if not Path(path).is_relative_to(root):
        raise DemograftError(
            f"{path}: is outside the project, so it cannot go to the cluster. Move it inside."
        )
    return Path(path).relative_to(root).as_posix()
