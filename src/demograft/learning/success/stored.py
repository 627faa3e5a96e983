"""Filling the replay from the demonstrations and from stored augmentations."""

import math
from collections.abc import Collection

import numpy as np

from demograft.learning.run import Run
from demograft.learning.success.curriculum import Curriculum
from demograft.learning.success.features import ActionFeatures
from demograft.learning.success.paths import Paths
from demograft.learning.success.replay import Episodes, SuccessReplay, last_rows
from demograft.learning.success.signal import SuccessSignal, successes_so_far
from demograft.policies.policy import Policy
from demograft.trajectories.schema import concatenate, take

MOST_ROWS = 100_000  # from a larger table, every nth rollout is read
COLUMNS = (
    "episode_id", "step", "observation", "action", "reward", "success", "terminated",
    "final_observation", "source_episode_id", "source_step",
)  # fmt: skip


def demonstrated_episodes(
    paths: Paths, policy: Policy, features: ActionFeatures, look_ahead: int
) -> Episodes:
    """Return every demonstration, of which each path ends in a success."""
    rows = paths.rows
    seen, index = policy.normalise(rows["observation"]), np.arange(len(paths.last_row))
    # A failed episode's last observation stands in for the one after it, which may be unknown.
    following = seen[np.minimum(index + 1, paths.last_row)]
    ends = paths.on_path & (index == paths.last_row)
    actions = features.encode(rows["action"]), features.encode(paths.actions_ahead(look_ahead))
    return Episodes(rows["step"], seen, *actions, following, ends, ends)


def add_augmentations(
    run: Run,
    uses: Collection[str],
    signal: SuccessSignal,
    replay: SuccessReplay,
    curriculum: Curriculum,
    policy: Policy,
    features: ActionFeatures,
) -> None:
    """Let any stored rollouts set the first frontier, warm the critic, and join the cloned data."""
    table = run.inputs.augmentations
    if table is None or (signal.column == "reward" and table.metadata.settings.get("reward")):
        return
    every, names = math.ceil(table.rows / MOST_ROWS), [k for k in COLUMNS if k in table.columns]
    rows = concatenate(
        [take(each, each["episode_id"] % every == 0) for each in table.batches(names)]
    )
    run.inputs.given.add("teacher")
    step, succeeds = rows["step"], signal.of_rows(rows)
    last, firsts = last_rows(step), np.flatnonzero(step == 0)
    succeeded = successes_so_far(succeeds, step)[last] > 0
    run.summary["stored_rollouts"] = {"read": len(firsts), "succeed": int(succeeded[firsts].sum())}
    if "frontier" in uses:
        sources = rows["source_episode_id"][firsts], rows["source_step"][firsts]
        curriculum.start_from(*sources, succeeded[firsts])
    is_last = (np.arange(len(step)) == last)[:, None]
    following = np.where(is_last, rows["final_observation"], np.roll(rows["observation"], -1, 0))
    seen, action = policy.normalise(rows["observation"]), features.encode(rows["action"])
    ending = policy.normalise(following), succeeds, rows["terminated"]
    episodes = Episodes(step, seen, action, action, *ending)
    replay.add(episodes, cloned="cloning" in uses, valued="critic" in uses)
