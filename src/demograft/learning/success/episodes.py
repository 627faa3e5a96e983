"""Whole episodes, from which alone it can be told which steps led to a lasting success."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from demograft.learning.checkpoints import Stateful
from demograft.rollouts.loop import Step
from demograft.rollouts.signal import SuccessSignal
from demograft.simulation.simulator import Simulator


class Episode(NamedTuple):
    """Each array has a row for each step. `observation` is as it was sensed."""

    observation: np.ndarray
    action: np.ndarray
    meant: np.ndarray  # the action without its noise
    reward: np.ndarray
    next_observation: np.ndarray
    succeeds: np.ndarray
    terminated: np.ndarray

    def take(self, index: np.ndarray | slice | tuple[int, slice]) -> "Episode":
        return Episode(*(each[index].copy() for each in self))

    @property
    def is_finished(self) -> bool:
        return bool(self.succeeds[-1])


class Recorder(Stateful):
    """Holds the steps of a `simulator`'s episodes, of the `longest` length, until each ends."""

    checkpointed = ("_steps",)

    def __init__(self, simulator: Simulator, signal: SuccessSignal, longest: int) -> None:
        seen, action = (simulator.spec.observation_size,), (simulator.spec.action_size,)
        shape, self._signal = (simulator.size, longest), signal
        widths = seen, action, action, (), seen, (), ()
        kinds = (np.float32,) * 5 + (np.bool_,) * 2
        self._steps = Episode._make(np.zeros((*shape, *w), k) for w, k in zip(widths, kinds))

    def add(self, step: Step, meant: np.ndarray) -> dict[int, Episode]:
        """Take a step, and return the episodes that it ended, by their simulations."""
        outcome, action = step.outcome, step.choice.output
        succeeds = self._signal.of_outcome(outcome)
        rest = outcome.reward, outcome.observation, succeeds, outcome.terminated
        for kept, values in zip(self._steps, (step.window, action, meant, *rest)):
            kept[step.ids, step.age] = values
        later = step.age > 0
        self._steps.next_observation[step.ids[later], step.age[later] - 1] = step.window[later]
        ended = outcome.terminated | outcome.truncated
        places = zip(step.ids[ended].tolist(), step.age[ended].tolist())
        return {each: self._steps.take((each, slice(age + 1))) for each, age in places}

    def in_order(self, steps: Iterable[tuple[Step, np.ndarray]]) -> Iterator[Episode]:
        """Take all steps of one episode in each simulation, with the actions that were meant."""
        ended: dict[int, Episode] = {}
        for each in steps:
            ended |= self.add(*each)
        return (ended[each] for each in sorted(ended))
