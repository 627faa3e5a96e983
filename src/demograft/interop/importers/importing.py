"""`import-policy`: finding the policy in a run's folder, and choosing the importer for it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from demograft.base.errors import DemograftError, reading
from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.base.outputs import output_file
from demograft.base.progress import log
from demograft.base.spec import TaskSpec
from demograft.interop.importers import sb3, spinup
from demograft.interop.importers.statistics import CHECKPOINT, means_none
from demograft.policies import file_kinds
from demograft.policies.file import POLICY_FILE, load_policy, load_policy_for, save_policy
from demograft.policies.policy import Policy
from demograft.simulation.tasks import make_task

# Where the final policy is in a run's folder, in order of preference. The RL Zoo names it by its
# environment.
IN_FOLDER = (POLICY_FILE, "pyt_save/model.pt", "model.pt", "model.zip", "*-v[0-9].zip", "*.zip")


def import_policy(
    path: Path | str,
    *,
    env: str,
    out: Path | str,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    statistics: Path | str | None = None,
) -> None:
    """Convert a Stable-Baselines3 or Spinning Up policy, or its run's folder, to the file `out`.

    `statistics` is a Stable-Baselines3 model's `VecNormalize` file, or "none" if it takes raw
    observations. Without it, the file is looked for under the names that the usual tools give it.
    """
    if Path(out).is_dir():
        raise DemograftError(f"{out}: is a folder, and the output is a file. Choose another --out.")
    task = make_task(env, env_args, success=success).spec
    given = None if statistics is None else Path(statistics)
    with output_file(Path(out), load_policy) as temporary:
        save_policy(read_any_policy(Path(path), task, given), temporary)


def read_any_policy(path: Path, task: TaskSpec, statistics: Path | None = None) -> Policy:
    path = policy_in(path)
    with reading(path, "a Stable-Baselines3, Spinning Up or demograft policy"):
        kind = file_kinds.policy_kind(path)
        require_within(path, path.stat().st_size, MAX_IN_MEMORY, "bytes")
        if kind == file_kinds.SB3_ZIP:
            return sb3.read(path, task, statistics)
        if statistics is not None and not means_none(statistics):
            raise DemograftError(
                f"statistics: these go with a Stable-Baselines3 zip, and {path} is {kind}. Leave "
                "them out."
            )
        if kind == file_kinds.SAFETENSORS:
            return load_policy_for(path, task)
        return spinup.read(path, task)


def policy_in(path: Path) -> Path:
    """A file itself. Of a run's folder, its final policy, or else its latest checkpoint."""
    if not path.is_dir():
        return path
    for pattern in IN_FOLDER:
        found = [each for each in sorted(path.glob(pattern)) if not CHECKPOINT.fullmatch(each.stem)]
        if len(found) > 1:
            raise DemograftError(f"{path}: holds {found[0].name} and {found[1].name}. Name one.")
        if found:
            if len(list(path.glob("*.zip"))) > 1:
                log.info("%s: taking %s, of its several models.", path, found[0].name)
            return found[0]
    return _latest_checkpoint(path)


def _latest_checkpoint(folder: Path) -> Path:
    matches = {each: m for each in folder.glob("*.zip") if (m := CHECKPOINT.fullmatch(each.stem))}
    if not matches:
        raise DemograftError(
            f"{folder}: holds none of {', '.join(IN_FOLDER)}. Name the policy's file."
        )
    if len(runs := sorted({match["prefix"] for match in matches.values()})) > 1:
        raise DemograftError(f"{folder}: holds checkpoints of {runs[0]} and {runs[1]}. Name one.")
    latest = max(matches, key=lambda each: int(matches[each]["steps"]))
    log.info("%s: taking its latest checkpoint, %s.", folder, latest.name)
    return latest
