"""The policy file, which is safetensors with JSON in its metadata, and fitting one to a task."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from gymnasium import Space
from gymnasium.spaces import Box
from safetensors import safe_open

from demograft.base import spaces
from demograft.base.errors import DemograftError, reading
from demograft.base.goals import goal_columns
from demograft.base.outputs import write_bytes
from demograft.base.progress import log
from demograft.base.spec import TaskSpec, require_version
from demograft.policies.file_kinds import SAFETENSORS, policy_kind
from demograft.policies.heads import GaussianHead
from demograft.policies.policy import Architecture, Policy
from demograft.policies.start_fingerprints import from_json, to_json
from demograft.trajectories.schema import Rows

# A perceptron keeps the first version, so that every release opens it.
FORMAT_VERSION, STUDENT_VERSION = 1, 2
POLICY_FILE = "policy.safetensors"


def save_policy(
    policy: Policy, path: Path, starts: Sequence[Rows] = (), task_has_success: bool = False
) -> None:
    """`starts` are from `starts_learned_from`, and take the place of any that the policy has."""
    is_student = policy.architecture.student is not None
    about: dict[str, object] = {
        "format_version": STUDENT_VERSION if is_student else FORMAT_VERSION,
        "task": policy.task.model_dump(),
        "architecture": policy.architecture.model_dump(exclude=None if is_student else {"student"}),
    }
    if starts := starts or policy.demonstrated_starts:
        about["demonstrated_starts"] = [to_json(each) for each in starts]
    if task_has_success or policy.task_has_success:
        about["task_has_success"] = True
    weights = {name: np.ascontiguousarray(array) for name, array in policy.weights.items()}
    # One metadata key, since safetensors writes several in a random order.
    write_bytes(path, safetensors.numpy.save(weights, {"demograft": json.dumps(about)}))


def policy_path(path: Path | str) -> Path:
    return Path(path) / POLICY_FILE if Path(path).is_dir() else Path(path)


def load_policy(path: Path | str) -> Policy:
    """Open a policy file, or the folder that `train` wrote it to."""
    folder, path = Path(path), policy_path(path)
    if folder != path and not path.exists():
        raise DemograftError(
            f"{folder}: holds no {POLICY_FILE}. Give a policy file, or a folder that `demograft "
            "train` wrote. Another tool's run needs `demograft import-policy` first."
        )
    with reading(path, "a demograft policy"):
        kind = policy_kind(path)
    if kind != SAFETENSORS:
        raise DemograftError(f"{path}: is another tool's policy. Use `demograft import-policy`.")
    with reading(path, "a demograft policy"), safe_open(path, "np") as file:
        if "demograft" not in (file.metadata() or {}):
            raise DemograftError(f"{path}: holds tensors, but is not a demograft policy.")
        about = json.loads(file.metadata()["demograft"])
        if about["format_version"] != FORMAT_VERSION:
            require_version(about["format_version"], STUDENT_VERSION, path)
        weights = {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118
        architecture = Architecture(**about["architecture"])
        policy = _class_for(architecture)(TaskSpec(**about["task"]), architecture, weights)
        policy.demonstrated_starts = [*map(from_json, about.get("demonstrated_starts", ()))]
        policy.task_has_success = about.get("task_has_success") is True
        check_weights(policy)
    return policy


def _class_for(architecture: Architecture) -> type[Policy]:
    if architecture.student is None:
        return Policy
    from demograft.policies.student import Student  # only a student needs torch

    return Student


def load_policy_for(path: Path | str, task: TaskSpec) -> Policy:
    policy = load_policy(path)
    if task.is_named and not policy.task.is_named:
        return _fit_unnamed(policy, task, path)
    require_policy_fit(policy, task, path)
    return policy


def require_policy_fit(policy: Policy, task: TaskSpec, name: object) -> None:
    """A policy runs on any environment with its spaces. Another id earns only a warning, since a
    policy trained on a dense or subclassed task is often meant for the true one."""
    own = policy.task
    if own.observation_size != task.observation_size or own.actions != task.actions:
        made_for = f"{own.name} with arguments {own.env_args}"
        if own.family != task.family:
            made_for = f"{own.name}, not {task.name}"
        raise DemograftError(
            f"{name}: was made for {made_for}. It has {own.observation_size} observations and "
            f"actions {own.actions}, where this task has {task.observation_size} and "
            f"{task.actions}. Check --env and --env-arg."
        )
    own.require_order(task, name)
    if _layout(own.observations) != _layout(task.observations):
        raise DemograftError(
            f"{name}: was made for {own.name}, whose observations are {own.observations}, and "
            f"{task.env} has {task.observations}. Use a policy made for {task.env}."
        )
    if own.env.rpartition(":")[2] != task.env.rpartition(":")[2]:
        log.warning("%s: was made for %s, and now runs on %s.", name, own.name, task.name)


def _layout(space: Space) -> list[tuple[str, int, list[float]]]:
    """What each column of a flat observation means: the parts' names and widths, and the number
    of choices of discrete columns. Bounds and number types do not matter to a policy."""
    layout = []
    for name, leaf in zip(spaces.leaf_names(space), spaces.leaves(space)):
        highest = spaces.bounds(leaf)[1][spaces.discrete_columns(leaf)]
        layout.append((name, spaces.width(leaf), highest.tolist()))
    return layout


def check_weights(policy: Policy) -> None:
    if {name: array.shape for name, array in policy.weights.items()} != policy.shapes():
        raise ValueError("its tensors do not fit its architecture")
    if not all(np.isfinite(array).all() for array in policy.weights.values()):
        raise ValueError("its weights hold NaN or infinity")
    own = policy.architecture
    if own.context and (own.impedance or own.encoder.seq_len > 1):
        raise ValueError("a context goes with neither a window nor impedance")
    if own.student and (own.context or own.impedance or own.relative_goal):
        raise ValueError("a student has no context, impedance or relative goal")
    if policy.architecture.relative_goal:
        goal_columns(policy.task)
    if policy.architecture.impedance:
        policy.architecture.impedance.require_fit(policy.task)


def _fit_unnamed(policy: Policy, task: TaskSpec, name: object) -> Policy:
    """The policy whose actions are those of `policy`, clipped to the bounds of `task`.

    A policy without an environment knows only the range of actions that its files held.
    """
    own = policy.task
    low, high = spaces.bounds(own.actions)
    task_low, task_high = spaces.bounds(task.actions)
    choices = [spaces.discrete_columns(each.actions) for each in (own, task)]
    fits = own.observation_size == task.observation_size and np.array_equal(choices[0], choices[1])
    fits = fits and all(
        np.array_equal(spaces.first_choices(mine), spaces.first_choices(theirs))
        for mine, theirs in ((own.observations, task.observations), (own.actions, task.actions))
    )
    if fits and (task_low <= low).all() and (high <= task_high).all():
        own.require_order(task, name)
        return policy
    rescales = isinstance(own.actions, Box) and policy.architecture.bounding == "clip"
    if not (fits and rescales and (np.maximum(low, task_low) < np.minimum(high, task_high)).all()):
        raise DemograftError(
            f"{name}: has {own.observation_size} observations and actions {own.actions}, where "
            f"{task.env} has {task.observation_size} and {task.actions}. Check --env, or load the "
            "demonstrations with it and train again."
        )
    own.require_order(task, name)
    shared = Box(np.maximum(low, task_low), np.minimum(high, task_high))
    spec = TaskSpec.model_validate(own.model_dump() | {"action_space": spaces.to_json(shared)})
    fitted = type(policy)(spec, policy.architecture, policy.weights)
    fitted.demonstrated_starts = policy.demonstrated_starts
    # The network's outputs are in units where the bounds are ±1, and those have changed.
    centre, half = GaussianHead(low, high, "clip").scale
    new_centre, new_half = GaussianHead(shared.low, shared.high, "clip").scale
    (weight, bias), means = fitted.output_layer(), ~fitted.log_std_outputs()
    weight[..., means] *= half / new_half
    bias[..., means] = (half * bias[..., means] + centre - new_centre) / new_half
    bias[..., ~means] += np.log(half / new_half)
    return fitted
