"""Rollouts as two `.npz` files for each start state, padded with ones."""

from pathlib import Path

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.outputs import output_folder
from demograft.base.progress import log
from demograft.base.wording import counted
from demograft.formats.writers.rows import TEACHER, VARIANT, Exported, by_episode
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import STARTS, read_sidecar

FILES = {"observation": "states", "action": "actions", TEACHER: "teacher_actions"}


def write(rows: Exported, out: Path) -> None:
    table = Table(rows.table.path, "rollouts")
    starts, settings = read_sidecar(table.path / STARTS, "starts"), table.metadata.settings
    if not len(numbers := starts["source_row"]):
        raise DemograftError(
            f"{table.path}: has only scenes, and npz-per-state holds the branches from "
            "demonstration states. Choose another --format."
        )
    if scenes := settings.get("scenes"):
        log.warning(
            "Left out: %s, since only branches have a start state.", counted(scenes, "scene")
        )
    if len(np.unique(numbers)) < len(numbers):
        log.warning("Source rows repeat across files, so files are numbered by demonstration row.")
        numbers = starts["row"]
    horizon = settings["horizon"]
    if horizon == "episode":
        horizon = table.task.max_episode_steps or 1 + int(table.read(["step"])["step"].max())
    episodes = by_episode(rows.batches(["step", "observation", "action", TEACHER, *VARIANT]))
    row_bytes = 4 * (table.task.observation_size + table.task.action_size)
    size = len(numbers) * settings["rollouts"] * horizon * row_bytes
    with output_folder(out, "npz-per-state", size=size) as draft:
        for number in numbers:
            rollouts = [next(episodes) for _ in range(settings["rollouts"])]
            for column, name in ((k, v) for k, v in FILES.items() if k in rollouts[0]):
                padded = np.ones((len(rollouts), horizon, rollouts[0][column].shape[1]), np.float32)
                for place, rollout in enumerate(rollouts):
                    padded[place, : len(rollout[column])] = rollout[column]
                np.savez(draft.folder / f"all_{name}_{number}.npz", padded)
            if "variant" in table.columns:
                names = [[rollout[name][0] for name in VARIANT] for rollout in rollouts]
                np.savez(draft.folder / f"all_variants_{number}.npz", np.array(names, str))
        episodes.close()
