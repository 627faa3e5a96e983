"""The rows that are cloned, in batches, each row with its label as `action` and with a `weight`."""

import math
from collections.abc import Iterator

import numpy as np

from demograft.base.errors import DemograftError
from demograft.learning.inputs import Inputs, WeightSettings, branch_count, has_scenes
from demograft.rollouts.success import succeeded
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows


def demonstration_rows(inputs: Inputs, settings: WeightSettings) -> Iterator[Rows]:
    columns = ["step", "observation", "action", "count"]
    for batch in inputs.required_demos.batches(columns, numbered=True):
        yield batch | {"weight": inputs.weigh(settings, batch.pop("count"), batch["row"])}


def augmentation_rows(
    inputs: Inputs, settings: WeightSettings, keep_failed: bool = False
) -> Iterator[Rows]:
    """The label is what the teacher meant. An episode that failed weighs nothing, unless it is one
    of a table of branches alone and those are to be kept."""
    table = inputs.augmentations
    assert table is not None
    weights = inputs.episode_weights(settings)
    if branches := branch_count(table):
        made_with = table.metadata.settings
        inputs.given.add("own reward" if made_with.get("reward") else "task reward")
        returns = _returns(table, branches).reshape(-1, made_with["rollouts"])
        weights[:branches] *= rollout_shares(returns, settings.filtered).ravel() * returns.shape[1]
    if has_scenes(table) or not keep_failed:
        weights *= succeeded(table)
        if not weights.any():
            raise DemograftError(
                f"{table.path}: none of its episodes succeeded, so there is nothing to clone. "
                "Augment with --scenes and a better teacher, or leave --augmentations out."
            )
    label = "teacher_action" if "teacher_action" in table.columns else "action"
    for batch in table.batches(["episode_id", "step", "observation", label], numbered=True):
        action, weight = batch.pop(label), weights[batch.pop("episode_id")]
        yield batch | {"action": action, "weight": weight}


def rollout_shares(returns: np.ndarray, filtered: bool) -> np.ndarray:
    """Return each rollout's share among those from its state (axis 1), which are its baseline.

    The shares are a softmax of the standardised returns or, if `filtered`, all go to the best.
    """
    behind = returns - returns.max(axis=1, keepdims=True)
    spread = returns.std(axis=1, keepdims=True) + 1e-8
    merit = behind == 0 if filtered else np.float_power(math.e, behind / spread)
    return merit / merit.sum(axis=1, keepdims=True)


def _returns(table: Table, episodes: int) -> np.ndarray:
    """Those of the first so many episodes."""
    returns = np.zeros(episodes)
    for batch in table.batches(["episode_id", "reward"]):
        returns += np.bincount(batch["episode_id"], batch["reward"], episodes)[:episodes]
    return returns
