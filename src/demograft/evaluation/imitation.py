"""The imitation error: how far a policy's actions are from those of held-out demonstrations."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.spec import TaskSpec
from demograft.policies.file import load_policy, load_policy_for
from demograft.policies.heads import GaussianHead
from demograft.policies.policy import Policy
from demograft.policies.senses import Senses, Sight, frames_with
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, take

COLUMNS = ("step", "observation", "action")
ROWS_AT_ONCE = 32  # of a student, whose frames may be large


def imitation_error(file: Path | str, held_out: Path) -> dict[str, Any]:
    """The root mean square error of the most likely actions, in units where the bounds are ±1.

    A wrong discrete choice counts as 1, and an unbounded action keeps its own unit.
    """
    demos = Table(held_out, "demonstrations")
    task = _with_bounds_of(load_policy(file).task, demos.task)
    policy = load_policy_for(file, task)
    _, half = GaussianHead(*spaces.bounds(task.actions, np.float64), "clip").scale
    discrete, total, episodes = spaces.discrete_columns(task.actions), 0.0, 0
    senses = policy.architecture.student
    for batch, windows in _plans(policy, senses, demos) if senses else _windows(policy, demos):
        error = policy.act(windows, None).action - batch["action"]
        total += float((np.where(discrete, error != 0, error / half) ** 2).mean(axis=1).sum())
        episodes += int((batch["step"] == 0).sum())
    return {"imitation_error": (total / demos.rows) ** 0.5, "held_out_episodes": episodes}


def _with_bounds_of(trained: TaskSpec, task: TaskSpec) -> TaskSpec:
    """Without an environment, bounds are only the range of each file's own actions, so those of the
    training files stand for both."""
    both = trained.actions, task.actions
    are_boxes = all(isinstance(each, Box) for each in both) and both[0].shape == both[1].shape
    if trained.is_named or task.is_named or not are_boxes:
        return task
    return TaskSpec.model_validate(task.model_dump() | {"action_space": trained.action_space})


def _windows(policy: Policy, demos: Table) -> Iterator[tuple[Rows, np.ndarray]]:
    """Each batch with what the policy knows at its rows, had it acted as the demonstrator did."""
    window, action = policy.new_state(1), np.zeros((1, demos.task.action_size))
    for batch in demos.batches(COLUMNS):
        if policy.window_size == demos.task.observation_size:
            yield batch, batch["observation"]
            continue
        windows = []
        for step, seen, acted in zip(batch["step"], batch["observation"], batch["action"]):
            window = policy.remember(window, action, seen[None], np.array([step == 0]))
            windows.append(window)
            action = acted[None]
        yield batch, np.vstack(windows)


def _plans(student: Policy, senses: Senses, demos: Table) -> Iterator[tuple[Rows, np.ndarray]]:
    """A few rows at a time, with the chunk that the student would begin at each."""
    streams = {}
    for camera, size in senses.cameras.items():
        frames = frames_with(demos, [camera])
        if (found := frames.cameras[frames.find(camera)]) != size:
            raise DemograftError(
                f"{demos.path}: the frames of {camera!r} have the size {found}, "
                f"and the policy learned from {size}. Give a table with frames of that size."
            )
        streams[camera] = frames.stream(camera, 0, demos.rows)
    for batch in demos.batches(COLUMNS):
        for start in range(0, len(batch["step"]), ROWS_AT_ONCE):
            rows = take(batch, slice(start, start + ROWS_AT_ONCE))
            count = len(rows["step"])
            pixels = {name: np.stack([*islice(each, count)]) for name, each in streams.items()}
            sight, first = Sight.of(rows["observation"], pixels), np.ones(count, bool)
            yield rows, student.remember(student.new_state(count), rows["action"], sight, first)
