"""What became of each episode of a table, for the report's maps, animations and counts."""

from functools import cached_property
from pathlib import Path

import numpy as np

from demograft.base.scene_maps import Scenes
from demograft.rollouts.success import row_success, stored_success, succeeded
from demograft.trajectories.naming import first_rows
from demograft.trajectories.reader import Table

MOST_SCENES = 2000  # on a map


class Episodes:
    """Each array has an entry for each episode."""

    def __init__(self, folder: Path) -> None:
        self.table = Table(folder)
        rows = self.table.read(["episode_id", "step", "reward"])
        self._succeeds = row_success(self.table) > 0
        self.first = np.flatnonzero(rows["step"] == 0)
        self.ids = rows["episode_id"][self.first]
        self.lengths = np.diff(self.first, append=self.table.rows)
        self.ends_in_success = self._succeeds[self.first + self.lengths - 1]
        self.returns = np.add.reduceat(rows["reward"], self.first, dtype=np.float64)

    @cached_property
    def observations(self) -> np.ndarray:
        return first_rows(self.table, ["observation"])["observation"]

    @cached_property
    def success(self) -> np.ndarray:
        """At any step, or for augmentations, whether they may serve as demonstrations."""
        if self.table.metadata.kind == "rollouts":
            return succeeded(self.table)
        return stored_success(self.table)["success_any_step"] > 0

    def settled(self, place: int) -> int:
        """How many of an episode's steps show all that happens: any success that lasts to its end
        is followed for only a quarter of the time that it took."""
        length = int(self.lengths[place])
        unsolved = np.flatnonzero(~self._succeeds[self.first[place] :][:length])
        return min(length, int(1.25 * unsolved[-1]) + 3) if len(unsolved) else length

    @property
    def is_scene(self) -> np.ndarray:
        """Of augmentations: the new scenes, which follow the branches."""
        return np.arange(len(self.ids))[::-1] < self.table.metadata.settings.get("scenes", 0)


def scenes_of(seeds: list[Episodes], by_success: bool, among: np.ndarray | None = None) -> Scenes:
    """Every seed is evaluated in the same scenes."""
    outcomes = [each.success if by_success else each.returns for each in seeds]
    chosen = slice(MOST_SCENES) if among is None else np.flatnonzero(among)[:MOST_SCENES]
    return Scenes(seeds[0].observations[chosen], np.mean(outcomes, axis=0)[chosen])
