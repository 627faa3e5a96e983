"""The learning curve: evaluations during training, whose episodes never reach the learner."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from demograft.learning.board import Board
from demograft.learning.settings import LearnerSettings
from demograft.policies.file import save_policy
from demograft.policies.policy import Policy
from demograft.rendering.sight import sensor_for
from demograft.rollouts.episodes import run_episodes
from demograft.rollouts.settings import EpisodeSettings
from demograft.rollouts.success import AT_ANY_STEP, AT_THE_END, episode_results, success_rates
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows, concatenate

BEST_FILE = "best.safetensors"
CURVE_SEED = 2**40  # far from the seeds that a final evaluation takes


def is_curve_point(number: int, total: int, points: int, early: bool = False) -> bool:
    """Say whether round `number` of `total` ends one of `points` stretches. They are equal, or
    shortest at the beginning for a run that may well end `early`."""

    def passed(rounds: int) -> int:
        return math.isqrt(rounds * points**2 // total) if early else rounds * points // total

    return passed(number + 1) > passed(number)


@dataclass
class LearningCurve:
    task: Task
    settings: LearnerSettings
    workers: int
    folder: Path  # where the best policy and any others are kept
    board: Board
    starts: list[Rows]  # those of the demonstrations, which each saved policy remembers
    has_success: bool  # whether the task is known to report success, which it may do only when true
    points: list[dict[str, float]] = field(default_factory=list)

    def save(self, policy: Policy, name: str) -> None:
        save_policy(policy, self.folder / name, self.starts, self._knows_success())

    def _knows_success(self) -> bool:
        return self.has_success or any(AT_ANY_STEP in point for point in self.points)

    def simulates(self, policy: Policy) -> bool:
        """Without the environment, or on frames that a file brought, a point has only the loss."""
        senses = policy.architecture.student
        return self.task.installed and (senses is None or senses.can_be_drawn)

    def measure(self, policy: Policy, steps: int, simulator_steps: int, **metrics: float) -> None:
        """Add a point with the deterministic policy's results and the learner's own `metrics`."""
        if simulates := self.simulates(policy):
            options = EpisodeSettings(episodes=self.settings.curve_episodes, seed=CURVE_SEED)
            variants = self.settings.dynamics
            with sensor_for(self.task, policy) as sensor:
                episodes = run_episodes(
                    self.task, policy, options, self.workers, variants=variants, sensor=sensor
                )
                totals = concatenate([episode_results(rows) for rows in episodes])
            rates = success_rates(totals, self._knows_success())
            metrics = {"return": float(totals["return"].mean()), **rates, **metrics}
        self.points.append({"steps": steps, "simulator_steps": simulator_steps, **metrics})
        self.board.add("curve", steps, metrics)
        if simulates and all(_rank(metrics) >= _rank(each) for each in self.points):
            self.save(policy, BEST_FILE)
        if self.settings.checkpoints:
            self.save(policy, f"checkpoints/step-{steps}.safetensors")


def _rank(point: Mapping[str, float]) -> tuple[float, ...]:
    """Success counts before the return, on a task that defines it."""
    return point.get(AT_THE_END, 0), point.get(AT_ANY_STEP, 0), point["return"]
