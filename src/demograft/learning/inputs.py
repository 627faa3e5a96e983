"""What a run is given to learn from, and how much each of its rows counts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.settings import Share
from demograft.base.spec import STAGES, TaskSpec
from demograft.learning.settings import Part
from demograft.policies.file import require_policy_fit
from demograft.policies.policy import Policy
from demograft.rollouts.judging import not_judged, with_stages
from demograft.simulation.restoring.agreement import changed_arguments
from demograft.simulation.success import remembered_success
from demograft.simulation.task import Task
from demograft.simulation.tasks import define_success, make_task, require_same_rewards, task_for
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import read_scores, read_starts

INPUTS = ("demos", "augmentations", "scores")
READ_BY = {
    "demos": "a clone_weight, a reset_share below 1, the gail reward, or fill_steps",
    "augmentations": "scenes or a student in bc, an augmentation_share, or fill_steps off-policy",
    "scores": "cloning, branching or fill_steps, in any algorithm but gail",
}
GIVEN = ("demonstrations", "labels", "task reward", "own reward", "teacher", "starting policy")


class WeightSettings(Part):
    """A demonstration row's weight is its count × (its confidence + `weight_floor`)."""

    weight_floor: Share = 0.002  # added to each confidence, so that every row is drawn at times
    filtered: bool = False  # a confidence counts as 1 above 0.5 and as 0 otherwise
    distinct: bool = False  # a repeated row counts once


@dataclass
class Inputs:
    demos: Table | None = None
    augmentations: Table | None = None
    confidence: np.ndarray | None = None  # the score of each demonstration row
    policy: Policy | None = None  # the policy to continue from
    paths: dict[str, Path] = field(default_factory=dict)  # of the tables and the scores
    given: set[str] = field(default_factory=set)  # each part adds the names in GIVEN that it uses

    @property
    def required_demos(self) -> Table:
        """The demonstrations of a run that `train` would have refused without them."""
        assert self.demos is not None
        return self.demos

    def continue_from(self, policy: Policy, task: Task, path: Path | str) -> None:
        if policy.architecture.student:
            raise DemograftError(f"{path}: is a student, which no run continues. Give its teacher.")
        require_policy_fit(policy, task.spec, path)
        self.policy = Policy(task.spec, policy.architecture, policy.weights)
        self.given.add("starting policy")

    def row_counts(self, settings: WeightSettings) -> np.ndarray:
        """Return how many times each demonstration row counts."""
        count = self.required_demos.read(["count"])["count"]
        return np.ones(len(count)) if settings.distinct else count.astype(np.float64)

    def row_weights(self, settings: WeightSettings) -> np.ndarray:
        """Return count × (confidence + floor) for each demonstration row."""
        return self.weigh(settings, self.row_counts(settings), slice(None))

    def weigh(
        self, settings: WeightSettings, count: np.ndarray, rows: np.ndarray | slice
    ) -> np.ndarray:
        """Return the weights of these demonstration `rows`, which have this `count`."""
        count = np.ones(len(count)) if settings.distinct else count.astype(np.float64)
        if self.confidence is None:
            return count
        confidence = self.confidence[rows]
        if settings.filtered:
            confidence = (confidence > 0.5) | (confidence == self.confidence.max())
        return count * (confidence + settings.weight_floor)

    def episode_weights(self, settings: WeightSettings) -> np.ndarray:
        """Return a weight for each episode of the augmentations. A branch has that of the row it
        branches from, and a scene that of an average step of the demonstrations."""
        table, average = self.augmentations, 1.0
        assert table is not None
        self.given.add("teacher")
        if self.confidence is not None:
            average = self.row_weights(settings).sum() / self.row_counts(settings).sum()
        branches = np.ones(branch_count(table))
        if self.demos and len(branches):
            starts = self.row_weights(settings)[read_starts(table, self.demos)["row"]]
            branches = starts.repeat(table.metadata.settings["rollouts"])
        return np.append(branches, np.full(table.metadata.settings.get("scenes", 0), average))

    def rollout_weights(self, settings: WeightSettings) -> np.ndarray:
        """Return, for each row of the augmentations, the weight of its episode."""
        assert self.augmentations is not None
        return self.episode_weights(settings)[self.augmentations.read(["episode_id"])["episode_id"]]


def has_scenes(rollouts: Table) -> bool:
    return bool(rollouts.metadata.settings.get("scenes"))


def branch_count(rollouts: Table) -> int:
    """Return how many episodes branch from the demonstrations. They come before any scenes."""
    last = max(each["episode_id"].max(initial=-1) for each in rollouts.batches(["episode_id"]))
    return int(last) + 1 - rollouts.metadata.settings.get("scenes", 0)


def unread_input(name: str, algorithm: str) -> DemograftError:
    return DemograftError(
        f"--{name}: {algorithm} does not read them with these settings, so they would have no "
        f"effect. Leave them out, or choose settings that use them: {READ_BY[name]}."
    )


def open_inputs(
    env: str | None,
    env_args: Mapping[str, Any] | None,
    success: str | None,
    paths: dict[str, Path],
    settings: Part,
    policies: Mapping[Path, TaskSpec],
) -> tuple[Task, Inputs]:
    """Open the tables and the scores in `paths`, and make the task, which they have to fit."""
    demos = Table(paths["demos"], "demonstrations") if "demos" in paths else None
    rollouts = Table(paths["augmentations"], "rollouts") if "augmentations" in paths else None
    made_for = {each.path: each.task for each in (demos, rollouts) if each} | dict(policies)
    success = success or remembered_success(env or (demos.task.env if demos else ""), made_for)
    if env is not None:
        task = make_task(env, env_args, demos.task if demos else None)
    elif demos:
        task = task_for(demos, None, env_args or None, success)
    else:
        raise DemograftError("env: without demonstrations, the task has to be named. Give --env.")
    task = define_success(task, success)
    if demos:
        task = with_stages(task.with_state_layout(demos.metadata.state_layout), demos)
    if (
        rollouts
        and has_scenes(rollouts)
        and task.spec.success not in (rollouts.task.success, STAGES)
    ):
        raise not_judged(task, rollouts, "augment ...")
    for table in filter(None, (demos, rollouts)):
        table.task.require_fit(task.spec, table.path)
        if not settings.reads_stored_rewards():
            if changed := ", ".join(changed_arguments(table.task, task.spec)):
                log.warning("%s: was made with other values of %s.", table.path, changed)
        elif own := table.metadata.settings.get("reward"):
            raise DemograftError(
                f"{table.path}: holds the rewards of {own}, which would be mixed with the task's. "
                f"Set reward={own}, or augment without --reward."
            )
        else:
            require_same_rewards(table, task)
    confidence = read_scores(paths["scores"], demos) if demos and "scores" in paths else None
    given = {"demonstrations"} if demos else set()
    return task, Inputs(demos, rollouts, confidence, paths=paths, given=given)


def mix(demos: np.ndarray, rollouts: np.ndarray, share: float) -> np.ndarray:
    """Join the weights of both kinds of rows, so that the rollouts hold `share` of the total."""
    total = rollouts.sum() or 1.0  # with no floor, every start state may weigh nothing
    return np.concatenate([(1 - share) * demos / demos.sum(), share * rollouts / total])


class WeightedRows:
    """Draws row numbers by their weights. Unlike `rng.choice`, it adds them up only once."""

    def __init__(self, weights: np.ndarray) -> None:
        self._cumulative = np.cumsum(weights, dtype=np.float64)

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return np.searchsorted(self._cumulative, rng.random(size) * self._cumulative[-1], "right")
