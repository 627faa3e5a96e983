"""`import-policy`: choosing the importer from the file itself."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from demograft.base.errors import DemograftError, reading
from demograft.base.limits import MAX_IN_MEMORY, require_within
from demograft.base.outputs import check_file
from demograft.base.spec import TaskSpec
from demograft.policies.file import POLICY_FILE, load_policy, load_policy_for, save_policy
from demograft.policies.importers import sb3, spinup
from demograft.policies.policy import Policy
from demograft.simulation.tasks import make_task

# Where the policy is in a run's folder, in order of preference.
IN_FOLDER = (POLICY_FILE, "pyt_save/model.pt", "model.pt", "model.zip", "*-v[0-9].zip", "*.zip")


def import_policy(
    path: Path | str, *, env: str, out: Path | str, env_args: Mapping[str, Any] | None = None
) -> None:
    """Convert a Stable-Baselines3 or Spinning Up policy, or its run's folder, to the file `out`."""
    if Path(out).is_dir():
        raise DemograftError(f"{out}: is a folder, and the output is a file. Choose another --out.")
    check_file(Path(out), load_policy)
    save_policy(read_any_policy(Path(path), make_task(env, env_args).spec), Path(out))


def read_any_policy(path: Path, task: TaskSpec) -> Policy:
    path = policy_in(path)
    with reading(path, "a Stable-Baselines3, Spinning Up or demograft policy"):
        require_within(path, path.stat().st_size, MAX_IN_MEMORY, "bytes")
        with path.open("rb") as file:
            start = file.read(9)
        if start[8:] == b"{":
            return load_policy_for(path, task)
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                if "policy.pth" in archive.namelist():
                    return sb3.read(path, task)
        return spinup.read(path, task)


def policy_in(path: Path) -> Path:
    if not path.is_dir():
        return path
    for pattern in IN_FOLDER:
        found = sorted(path.glob(pattern))
        if len(found) > 1:
            raise DemograftError(f"{path}: holds {found[0].name} and {found[1].name}. Name one.")
        if found:
            return found[0]
    raise DemograftError(f"{path}: holds none of {', '.join(IN_FOLDER)}. Name the policy's file.")
