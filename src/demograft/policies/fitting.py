"""Running a policy in an environment when it was cloned from files that named none."""

import numpy as np
from gymnasium.spaces import Box

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.spec import TaskSpec
from demograft.policies.heads import GaussianHead
from demograft.policies.policy import Policy


def fit_unnamed(policy: Policy, task: TaskSpec, name: object) -> Policy:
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
    fitted = Policy(spec, policy.architecture, policy.copy().weights)
    fitted.demonstrated_starts = policy.demonstrated_starts
    # The network's outputs are in units where the bounds are ±1, and those have changed.
    centre, half = GaussianHead(low, high, "clip").scale
    new_centre, new_half = GaussianHead(shared.low, shared.high, "clip").scale
    weight, bias = (fitted.weights[fitted.last(kind)] for kind in ("weight", "bias"))
    means = ~fitted.log_std_outputs()
    weight[:, means] *= half / new_half
    bias[means] = (half * bias[means] + centre - new_centre) / new_half
    bias[~means] += np.log(half / new_half)
    return fitted
