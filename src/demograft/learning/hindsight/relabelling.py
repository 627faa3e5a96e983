"""Giving stored steps, as their goal, what another step of their episode achieved."""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from demograft.base.goals import goal_columns
from demograft.base.spec import TaskSpec
from demograft.learning.buffers.replay import ReplayBuffer, Transitions
from demograft.learning.settings import Part, Requirements

INPUT_CLIP = 5.0  # in standard deviations
# The least standard deviation of an input. An object's height hardly varies before it is lifted.
LEAST_STD = 0.01
Strategy = Literal["future", "final", "episode", "none"]


class RelabelSettings(Part):
    strategy: Strategy = "future"  # which steps of the episode can give the new goal
    replay_k: Annotated[float, Field(gt=0, le=1e6)] = 4  # relabelled rows for each other row
    goal_first: bool = False  # draw the goal's step first, and then a step before it
    relative_goals: bool = False  # the policy sees the goal minus what is achieved

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield "replay_k", self.strategy != "none", "a strategy other than none"
        yield "goal_first", self.strategy == "future", "strategy: future"

    def goal_inputs(self, clipped: bool = True) -> dict[str, Any]:
        """Return the arguments of `Policy.new` that say how goals enter the network."""
        clip = {"observation_clip": INPUT_CLIP} if clipped else {}
        return {"relative_goal": self.relative_goals, **clip}


class RelabelledSteps(NamedTuple):
    slots: np.ndarray
    relabelled: np.ndarray  # which of the steps have a new goal
    goals: np.ndarray  # the new goals, which mean nothing in the other rows


class Relabeller:
    def __init__(self, buffer: ReplayBuffer, task: TaskSpec, settings: RelabelSettings) -> None:
        self._buffer, self._settings = buffer, settings
        self.columns, self._width = goal_columns(task), task.observation_size

    def newest(self, window: np.ndarray) -> np.ndarray:
        return window[..., -self._width :]

    def choose(self, slots: np.ndarray, rng: np.random.Generator) -> RelabelledSteps:
        """Choose new goals for a share k / (k + 1) of these steps."""
        buffer, settings = self._buffer, self._settings
        numbers, k = buffer.numbers(slots), settings.replay_k * (settings.strategy != "none")
        relabelled = rng.random(len(slots)) < k / (k + 1)
        first, reached = buffer.bounds(slots)
        if settings.goal_first:
            earlier = rng.integers(first, numbers, endpoint=True)
            slots, reached = np.where(relabelled, earlier % buffer.capacity, slots), numbers
        elif settings.strategy != "final":
            earliest = numbers if settings.strategy == "future" else first
            reached = rng.integers(earliest, reached, endpoint=True)
        achieved = self.newest(buffer.arrays.next_observation)[:, self.columns.achieved]
        return RelabelledSteps(slots, relabelled, achieved[reached % buffer.capacity])

    def transitions(self, steps: RelabelledSteps) -> Transitions:
        """Return the steps' transitions, with the new goals in every observation."""
        rows = self._buffer[steps.slots]
        for window in (rows.observation, rows.next_observation):
            self.set_goals(window, steps.relabelled, steps.goals[steps.relabelled])
        return rows

    def set_goals(self, window: np.ndarray, rows: np.ndarray, goals: np.ndarray) -> None:
        steps = window.reshape(len(window), window.shape[1] // self._width, self._width)
        steps[rows, :, self.columns.desired] = goals[:, None]
