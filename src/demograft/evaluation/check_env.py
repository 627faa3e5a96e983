"""`check_env`: what demograft can do with an environment, tried before any long job."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.settings import Count, Settings
from demograft.policies.file import load_policy_for
from demograft.policies.policy import Policy
from demograft.simulation.restoring.verification import in_random_play, restore_fault
from demograft.simulation.simulator import random_actions
from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task
from demograft.simulation.twin import compare_with_twin

STEPS = 2000


class _Options(Settings):
    steps: Count


def check_env(
    env: str,
    *,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    policy: Path | str | None = None,
    steps: int = STEPS,
) -> dict[str, Any]:
    """Step `env`, verify that it restores, and compare a batched task with its twin.

    The comparison takes `steps` steps, with the sampled actions of `policy` or else random ones.
    Returns the `path`, the spaces, the `state_columns`, the size of each of their `state_parts`,
    what it is `restored_by` in random play, any `replay_reason`, and what was compared with the
    `twin`.
    """
    steps = _Options.parse({"steps": steps}).steps
    task = make_task(env, env_args, success=success)
    actor, rng = policy and load_policy_for(policy, task.spec), np.random.default_rng(0)
    if actor and actor.architecture.student:
        raise DemograftError(f"{policy}: is a student. Give its teacher, or leave --policy out.")
    require_steps(task)
    if fault := restore_fault(task):
        raise DemograftError(fault)
    twin = None
    if task.has_twin:
        twin = compare_with_twin(task, steps, partial(_act, actor, rng) if actor else None)
    return {
        "path": task.path,
        "stepped_by": task.stepped_by,
        "observation_space": str(task.spec.observations),
        "action_space": str(task.spec.actions),
        "max_episode_steps": task.spec.max_episode_steps,
        "state_columns": list(task.state_widths),
        "state_parts": {part.name: len(part.moved) for part in task.state_parts},
        "restored_by": "replay" if in_random_play(task).miss else "snapshot",
        "replay_reason": in_random_play(task).miss,
        "twin": twin,
    }


def require_steps(task: Task) -> None:
    """Take one step, so that a broken environment is refused before any work."""
    simulator, ids, drawn = task.simulator(2), np.arange(2), random_actions(task.spec)
    simulator.reset(ids, [0, 0])
    if not np.array_equal(*simulator.observation):
        log.warning(
            "%s: two resets with one seed differ, so no result can be reproduced. Call "
            "super().reset(seed=seed), and draw from self.np_random.", task.spec.env,
        )  # fmt: skip
    simulator.step(ids, np.vstack([next(drawn) for _ in ids]))


def _act(policy: Policy, rng: np.random.Generator, observation: np.ndarray) -> np.ndarray:
    """Any plausible actions will do, so each observation fills the whole of a window."""
    return policy.act(np.tile(observation, policy.architecture.encoder.seq_len), rng).action
