"""The table that kept episodes are added to, and the scenes that it still lacks."""

from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log, progress
from demograft.demonstrations.growing import GrowingTable, as_demonstrations
from demograft.policies.controller import Controller
from demograft.rollouts.episodes import run_episodes
from demograft.rollouts.settings import EpisodeSettings
from demograft.rollouts.success import episode_results
from demograft.rollouts.windows import Sensor
from demograft.simulation.success import code_origin
from demograft.simulation.task import Task
from demograft.teleoperation.take import Take
from demograft.trajectories.reader import Table, list_parts
from demograft.trajectories.schema import Metadata

# Its kind is not that of other demonstrations, so that `load` and `record` do not replace it.
KIND, SOURCE = "recording", "teleop"
SCENES_AT_ONCE, MOST_SCENES, ENOUGH_FAILURES = 16, 96, 8  # of the search for a policy's failures


class Recording:
    """The caller holds the lock of `out`. Episodes have to be played in its `task`."""

    def __init__(self, task: Task, out: Path) -> None:
        about = Metadata(kind="demonstrations", task=task.spec, origin=code_origin(task.spec))
        self.task, self.episodes, self._rows, self._number = task, 0, 0, 0
        self._seeds: set[str] = set()
        if parts := list_parts(out):
            _require_same(out, latest := Table(parts[-1]).metadata, about)
            self.task = task.with_state_layout(latest.state_layout)
        about.state_layout = self.task.state_layout
        self._table = GrowingTable(self.task, about, out, KIND)
        self._table.align()
        for rows in (
            Table(out).batches(["episode_id", "step", "seed", "source_row"]) if parts else ()
        ):
            self._count(rows)

    def keep(self, take: Take) -> None:
        seeds = np.full(len(take), take.seed)
        rows = as_demonstrations(take.rows(), self.task, seeds, SOURCE, self._rows)
        self._table.add(rows := rows | {"episode_id": np.full(len(take), self._number)})
        self._count(rows)

    def _count(self, rows: Mapping[str, Any]) -> None:
        self.episodes += int((rows["step"] == 0).sum())
        self._number, self._rows = int(rows["episode_id"][-1]) + 1, int(rows["source_row"][-1]) + 1
        self._seeds.update(rows["seed"])

    def lacks(self, seed: int) -> bool:
        return str(self.task.gymnasium_seed(seed)) not in self._seeds

    def scenes(self, first: int, failed: list[int]) -> Iterator[int]:
        """The seeds of the `failed` scenes, and then the others that it lacks."""
        yield from failed
        yield from (each for each in count(first) if self.lacks(each) and each not in failed)

    def failures(self, policy: Controller, sensor: Sensor, first: int) -> list[int]:
        """Scenes that it lacks, and in which the policy does not end in success. Where the task
        has no success, they are those with the lowest returns."""
        failed: list[int] = []
        tried, seed = 0, first
        with progress("Looking for the policy's failures (scenes)", MOST_SCENES) as advance:
            while tried < MOST_SCENES and len(failed) < ENOUGH_FAILURES:
                seed = next(self.scenes(seed, []))
                options = EpisodeSettings(episodes=SCENES_AT_ONCE, seed=seed)
                played = run_episodes(self.task, policy, options, 1, sensor=sensor)
                found = np.hstack(
                    [[r["success"], r["return"]] for r in map(episode_results, played)]
                )
                worst = np.argsort(found[1], kind="stable")[:ENOUGH_FAILURES]
                places = np.flatnonzero(found[0] != 1) if self.task.reports_success else worst
                failed += filter(self.lacks, (seed + places).tolist())
                tried, seed = tried + SCENES_AT_ONCE, seed + SCENES_AT_ONCE
                advance(SCENES_AT_ONCE)
        how = "fails" if self.task.reports_success else "does worst"
        log.info("The policy %s in %d of %d scenes, which come first.", how, len(failed), tried)
        return failed


def _require_same(out: Path, stored: Metadata, about: Metadata) -> None:
    if stored.task != about.task or stored.origin != about.origin:
        said = stored.task.model_dump(include={"env", "env_args", "success"})
        edited = (
            ", whose code has changed since"
            * (stored.task.modules == about.task.modules)
            * (stored.origin != about.origin)
        )
        raise DemograftError(
            f"{out}: was recorded with {said}{edited}. Give the same task to add to it, or choose "
            "another --out."
        )
