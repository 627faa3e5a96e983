"""One training run, as a sequence of rounds that an interrupted run continues exactly."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.outputs import Draft
from demograft.base.progress import log, progress
from demograft.base.wording import return_text
from demograft.learning.board import Board
from demograft.learning.checkpoints import load_checkpoint, save_checkpoint
from demograft.learning.continuing import Continuation
from demograft.learning.curve import LearningCurve
from demograft.learning.inputs import Inputs
from demograft.policies.policy import Policy
from demograft.simulation.task import Task

SECONDS_BETWEEN_CHECKPOINTS = 10.0
WORK_PER_CHECKPOINT = 50  # the gap is also at least this many times as long as writing one takes


@dataclass
class Run:
    """What every learner is handed. All of its random numbers have to come from `rng`."""

    task: Task
    inputs: Inputs
    seed: int
    rng: np.random.Generator
    workers: int  # threads or processes, among which the simulations are shared
    draft: Draft
    curve: LearningCurve
    board: Board
    continuation: Continuation
    simulator_steps: int = 0
    last_good: Policy | None = None  # the latest policy that got through a round with no NaN
    metrics: dict[str, float] = field(default_factory=dict)  # the latest value of each loss
    status: str = ""  # how it is going, where a learner has words for that
    summary: dict[str, Any] = field(default_factory=dict)  # further entries of training.json
    _save: Callable[[Path], None] | None = None  # writes a checkpoint of the present round

    def rounds(
        self, phase: str, total: int, state: Any, gradient_steps: int = 0, budget: int = 0
    ) -> Iterator[int]:
        """Yield the numbers of the rounds that are still to do, with checkpoints between them.

        `state` holds every `Stateful` part and every array that the rounds change. A phase that
        does not simulate gives its `gradient_steps`, in which its progress is then shown. One that
        a run with more steps may continue gives its `budget`, and calls `keep_for_more_steps`.
        """
        path, curve = self.draft.scratch / f"{phase}.safetensors", self.curve
        done, stream, self.metrics = 0, self.rng.bit_generator, {}
        beginning = self.simulator_steps, stream.state
        continues = budget and self.continuation.restore(path, beginning, budget)
        if path.exists():
            own = load_checkpoint(path, state)
            done, self.simulator_steps, self.metrics, curve.points, stream.state = own
        if continues:
            log.info("Continuing the shorter run, from step %s.", f"{self.simulator_steps:,}")
        elif 0 < done < total:
            log.info("Resuming: %d of %d rounds of %s are finished.", done, total, phase)

        def save(folder: Path, rounds: int) -> None:
            own = rounds, self.simulator_steps, self.metrics, curve.points, stream.state
            save_checkpoint(folder / path.name, state, own)

        saved, cost, points = time.monotonic(), 0.0, len(curve.points)

        def taken(rounds: int) -> int:
            return gradient_steps * rounds // total if gradient_steps else self.simulator_steps

        steps, shown = gradient_steps or curve.settings.steps, taken(done)
        with progress(f"Training ({phase})", steps, shown, "steps") as advance:
            for number in range(done, total):
                self._save = partial(save, rounds=number)
                yield number
                left = advance(taken(number + 1) - shown, self._how_it_goes())
                shown = taken(number + 1)
                self.board.add("progress", shown, {"minutes_left": left / 60})
                now = time.monotonic()
                due = now - saved > max(SECONDS_BETWEEN_CHECKPOINTS, WORK_PER_CHECKPOINT * cost)
                if due or number + 1 == total or len(curve.points) > points:
                    save(self.draft.scratch, number + 1)
                    saved, points = time.monotonic(), len(curve.points)
                    cost = saved - now

    def keep_for_more_steps(self) -> None:
        """Call this at the beginning of a round that would go otherwise with more steps."""
        if self._save and (folder := self.continuation.stage()):
            self._save(folder)

    def _how_it_goes(self) -> str:
        if self.status:
            return self.status
        returns = [point["return"] for point in self.curve.points if "return" in point]
        return f"the latest return is {return_text(returns[-1])}" if returns else ""

    def measure(self, policy: Policy, steps: int | None = None, **more: float) -> None:
        """Add a point to the learning curve, at these `steps` or else at the simulator's."""
        steps = self.simulator_steps if steps is None else steps
        self.curve.measure(policy, steps, self.simulator_steps, **self.metrics, **more)
