"""One training run: its inputs, its random stream, its learning curve and its checkpoints."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import safe_open

from demograft.base.outputs import Draft, write_bytes
from demograft.base.progress import log, progress
from demograft.evaluation.episodes import run_episodes
from demograft.evaluation.settings import EpisodeSettings
from demograft.learning.board import Board
from demograft.learning.settings import LearnerSettings
from demograft.learning.tensors import Actor
from demograft.policies.file import save_policy
from demograft.policies.policy import Policy
from demograft.rollouts.loop import episode_totals, success_rate
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import concatenate

SECONDS_BETWEEN_CHECKPOINTS = 2.0
STEPS_PER_ROUND = 100  # gradient steps
GIVEN = ("demonstrations", "labels", "task reward", "teacher", "starting policy")
BEST_FILE = "best.safetensors"
WORK_PER_CHECKPOINT = 50  # and at least this many times as long as the last one took to write
CURVE_SEED = 2**40  # far from the seeds that a final evaluation takes

Memory = Mapping[str, np.ndarray | torch.Tensor]


def is_curve_point(number: int, total: int, points: int) -> bool:
    """Whether round `number` of `total` ends one of `points` equal stretches."""
    return (number + 1) * points // total > number * points // total


@dataclass
class Run:
    task: Task
    settings: LearnerSettings
    rng: np.random.Generator
    threads: int
    draft: Draft
    demos: Table | None = None
    augmentations: Table | None = None
    confidence: np.ndarray | None = None  # for each row of `demos`
    start: Policy | None = None  # to continue from
    last_good: Policy | None = None  # the latest that got through a whole round with no NaN
    given: set[str] = field(default_factory=set)  # of GIVEN; a learner adds what it comes to read
    simulator_steps: int = 0
    curve: list[dict[str, float]] = field(default_factory=list)
    board: Board | None = None

    def simulator(self, size: int, threads: int | None = None) -> Simulator:
        """Whose simulations take the variants in turn."""
        simulator = self.task.simulator(size, threads or self.threads)
        simulator.vary(self.settings.dynamics)
        return simulator

    def rounds(self, phase: str, total: int, memory: Callable[[], Memory]) -> Iterator[int]:
        """The round numbers of a phase that are still to do, with checkpoints between them.

        `memory` gives the live arrays that, with this run's own fields, decide the later rounds.
        """
        path = self.draft.scratch / f"{phase}.safetensors"
        done = self._restore(path, memory()) if path.exists() else 0
        if 0 < done < total:
            log.info("Resuming: %d of %d rounds of %s are finished.", done, total, phase)
        saved, cost, points = time.monotonic(), 0.0, len(self.curve)
        with progress(f"Training, {phase} (rounds)", total, done) as advance:
            for number in range(done, total):
                yield number
                advance(1)
                now = time.monotonic()
                due = now - saved > max(SECONDS_BETWEEN_CHECKPOINTS, WORK_PER_CHECKPOINT * cost)
                if due or number + 1 == total or len(self.curve) > points:
                    self._save(path, number + 1, memory())
                    saved, cost, points = time.monotonic(), time.monotonic() - now, len(self.curve)

    def gradient_steps(
        self,
        phase: str,
        settings: LearnerSettings,
        actor: Actor,
        update: Callable[[int], torch.Tensor],
        memory: Callable[[], Memory],
    ) -> None:
        """The loop of a learner that does not simulate. `update` takes a step and gives a loss."""
        total = math.ceil(settings.steps / STEPS_PER_ROUND)
        for number in self.rounds(phase, total, memory):
            steps = range(settings.steps)[number * STEPS_PER_ROUND :][:STEPS_PER_ROUND]
            actor.sync()
            for step in steps:
                loss = update(step)
            self.last_good = actor.policy.copy()
            self.note(steps.stop, {f"{phase}/loss": loss.item()})
            if is_curve_point(number, total, settings.curve_points):
                actor.sync()
                self.measure(actor.policy, steps.stop, loss=loss.item())
        actor.sync()

    def note(self, steps: int, values: Mapping[str, float], group: str = "train") -> None:
        """Show these in TensorBoard, if that was asked for."""
        if self.board:
            self.board.add(group, steps, values)

    def measure(self, policy: Policy, steps: int, **values: float) -> None:
        """Add a point to the learning curve. Its episodes never reach the learner."""
        point = {"steps": steps, "simulator_steps": self.simulator_steps}
        if self.task.installed:
            options = EpisodeSettings(episodes=self.settings.curve_episodes, seed=CURVE_SEED)
            variants = self.settings.dynamics
            episodes = run_episodes(self.task, policy, options, self.threads, variants=variants)
            totals = concatenate([episode_totals(rows) for rows in episodes])
            values = {"return": float(totals["return"].mean()), **success_rate(totals), **values}
            if all(values["return"] >= each["return"] for each in self.curve):
                save_policy(policy, self.draft.folder / BEST_FILE)
        self.curve.append({**point, **values})
        self.note(steps, values, "curve")
        if self.settings.checkpoints:
            save_policy(policy, self.draft.folder / "checkpoints" / f"step-{steps}.safetensors")

    def _save(self, path: Path, done: int, memory: Memory) -> None:
        tensors = {
            name: torch.as_tensor(each).cpu().contiguous().clone() for name, each in memory.items()
        }
        own = json.dumps([done, self.simulator_steps, self.curve, self.rng.bit_generator.state])
        write_bytes(path, safetensors.torch.save(tensors, {"run": own}))

    def _restore(self, path: Path, memory: Memory) -> int:
        with safe_open(path, "pt") as file:
            for name, live in memory.items():
                torch.as_tensor(live).copy_(file.get_tensor(name))
            own = json.loads(file.metadata()["run"])
        done, self.simulator_steps, self.curve, self.rng.bit_generator.state = own
        return int(done)
