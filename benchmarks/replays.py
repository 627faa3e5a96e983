"""A control for the augmentations: the demonstration's own actions, played again with noise."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from demograft.augmentation.branches import SUMMARISED
from demograft.augmentation.scenes import judged, until_last_success
from demograft.base import spaces
from demograft.base.outputs import output_folder
from demograft.policies.controller import Choice
from demograft.rollouts.loop import roll_out, to_rows
from demograft.rollouts.signal import find_signal
from demograft.simulation.restoring.starts import stored_starts
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Metadata, Rows, take
from demograft.trajectories.sidecars import STARTS, write_sidecar
from demograft.trajectories.writer import write_table

AT_ONCE, FEWEST_SUCCESSES = 16, 8


class Replay:
    """A controller whose state is the step that it has reached."""

    always_samples = True

    def __init__(self, actions: np.ndarray, bounds: tuple, noise: float) -> None:
        self.actions, self.bounds, self.noise = actions, bounds, noise
        self.output_size = actions.shape[1]

    def new_state(self, size: int) -> np.ndarray:
        return np.zeros(size, int)

    def remember(self, step: np.ndarray, _action: Any, _seen: Any, first: np.ndarray) -> np.ndarray:
        return np.where(first, 0, step + 1)

    def act(self, step: np.ndarray, rng: np.random.Generator) -> Choice:
        (low, high), meant = self.bounds, self.actions[step]
        action = np.float32(rng.normal(meant, self.noise * (high - low) / 2).clip(low, high))
        return Choice(meant, action, action)


def write_replays(demos: Path, out: Path, rows: int, noise: float, **task_keys: Any) -> None:
    """Write at least so many `rows` of successful replays, as if they were scenes.

    Nothing corrects a replay, so the noise is halved until half of them succeed.
    """
    table, task = Table(demos), make_task(**task_keys)
    demo, signal = next(stored_starts(task, table, ["action"])), find_signal(task, table)
    replay = Replay(demo["action"], spaces.bounds(task.spec.actions), noise)
    simulator, rng = task.simulator(AT_ONCE), np.random.default_rng(0)

    def play() -> Rows:
        simulator.restore(np.arange(AT_ONCE), take(demo, np.zeros(AT_ONCE, int)), table.rows, rng)
        steps = judged(roll_out(simulator, replay, rng, every_state=True), signal)
        played = to_rows(steps, lambda step: {"teacher_action": step.choice.sample})
        played = until_last_success(played)
        return take(played, np.isin(played["episode_id"], played["episode_id"][played["success"]]))

    while (play()["step"] == 0).sum() < FEWEST_SUCCESSES:
        replay.noise /= 2

    def batches() -> Iterator[Rows]:
        written = episodes = 0
        while written < rows:
            if size := len((played := play())["step"]):
                ids = episodes + np.cumsum(played["step"] == 0) - 1
                nowhere = dict.fromkeys(("source_episode_id", "source_step"), np.full(size, None))
                yield played | nowhere | {"episode_id": ids}
                written, episodes = written + size, ids[-1] + 1

    made = list(batches())
    settings = {"rollouts": 0, "scenes": int(made[-1]["episode_id"][-1]) + 1, "noise": replay.noise}
    about = Metadata(
        kind="rollouts", task=task.spec, settings=settings, state_layout=task.state_layout
    )
    with output_folder(out, "rollouts") as draft:
        write_table(draft.folder, made, about)
        no_branches = {name: np.zeros(0, kind) for name, kind in SUMMARISED.items()}
        write_sidecar(draft.folder / STARTS, "starts", no_branches)
