"""The policy file: safetensors, with the task and architecture as JSON in its metadata."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import safe_open

from demograft.base.errors import DemograftError, reading
from demograft.base.goals import goal_columns
from demograft.base.outputs import write_bytes
from demograft.base.spec import TaskSpec, require_version
from demograft.policies.policy import Architecture, Policy

FORMAT_VERSION = 1
POLICY_FILE = "policy.safetensors"


def save_policy(policy: Policy, path: Path) -> None:
    about = {
        "format_version": FORMAT_VERSION,
        "task": policy.task.model_dump(),
        "architecture": policy.architecture.model_dump(),
    }
    weights = {name: np.ascontiguousarray(array) for name, array in policy.weights.items()}
    # One metadata key, since safetensors writes several in a random order.
    write_bytes(path, safetensors.numpy.save(weights, {"demograft": json.dumps(about)}))


def policy_path(path: Path | str) -> Path:
    return Path(path) / POLICY_FILE if Path(path).is_dir() else Path(path)


def load_policy(path: Path | str) -> Policy:
    """Open a policy file, or the folder that `train` wrote it to."""
    path = policy_path(path)
    if path.suffix in (".zip", ".pt") and path.exists():
        raise DemograftError(f"{path}: is another tool's policy. Use `demograft import-policy`.")
    with reading(path, "a demograft policy"), safe_open(path, "np") as file:
        if "demograft" not in (file.metadata() or {}):
            raise DemograftError(f"{path}: holds tensors, but is not a demograft policy.")
        about = json.loads(file.metadata()["demograft"])
        require_version(about["format_version"], FORMAT_VERSION, path)
        weights = {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118
        policy = Policy(TaskSpec(**about["task"]), Architecture(**about["architecture"]), weights)
        check_weights(policy)
    return policy


def load_policy_for(path: Path | str, task: TaskSpec) -> Policy:
    policy = load_policy(path)
    policy.task.require_fit(task, path)
    return policy


def check_weights(policy: Policy) -> None:
    if {name: array.shape for name, array in policy.weights.items()} != policy.shapes():
        raise ValueError("its tensors do not fit its architecture")
    if not all(np.isfinite(array).all() for array in policy.weights.values()):
        raise ValueError("its weights hold NaN or infinity")
    own = policy.architecture
    if own.context and (own.impedance or own.encoder.seq_len > 1):
        raise ValueError("a context goes with neither a window nor impedance")
    if policy.architecture.relative_goal:
        goal_columns(policy.task)
    if policy.architecture.impedance:
        policy.architecture.impedance.require_fit(policy.task)
