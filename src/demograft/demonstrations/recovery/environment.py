"""An environment whose state is one vector, and what random play shows about it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demograft.simulation.steps import Route, Transition
from demograft.simulation.task import Task
from demograft.simulation.user_code import blaming
from demograft.trajectories.schema import Rows

RESETS = 64  # whose states are the first guesses of a fit
SEARCHED_SEEDS = 256
CLEAN_EPISODES, CLEAN_STEPS = 4, 24


@contextmanager
def running(task: Task) -> Iterator[None]:
    """Blame the task for its errors. Its warnings are of the made-up states that a fit tries."""
    with blaming(task.spec.env), warnings.catch_warnings(action="ignore"):
        yield


class Episode(NamedTuple):
    """`states` and `observations` have one more row than `actions`."""

    states: np.ndarray
    observations: np.ndarray
    actions: np.ndarray


class Environment:
    """The vector is the task's state columns, one after the other."""

    def __init__(self, task: Task, actions: np.ndarray) -> None:
        """Episodes of its own are played with these `actions`, so that they are like the file's."""
        self.task, self._actions = task, actions
        self._instance = task.instance()
        ends = np.cumsum(list(task.state_widths.values())).tolist()
        self.columns = {
            k: slice(end - n, end) for (k, n), end in zip(task.state_widths.items(), ends)
        }
        self.size = ends[-1]
        # The entries of each named part, and which entries differ from one reset to another.
        self.parts, self.moved = dict[str, np.ndarray](), np.zeros(self.size, bool)
        for part in task.state_parts:
            self.parts[part.name] = np.arange(self.size)[self.columns[part.column]][part.place]
            self.moved[self.parts[part.name]] = part.moved
        # Whether a state in mid-episode can only be reached by the actions that led to it.
        self.only_replays = bool(task.layout.engine)
        self._observer = task.observer(self._instance)
        self.observes = self._observer is not None
        self.reset(0)
        if not task.takes_snapshots:  # its parts do not say, so resets have to show it
            self.moved = np.ptp(self.resets[0], axis=0) > 0

    def reset(self, seed: int) -> np.ndarray:
        self._ended = False
        return self._instance.reset(seed)

    def begin(self, state: np.ndarray | None, seed: int = 0, quickly: bool = False) -> None:
        """Start an episode with a reset, which clears all that the last one left, and then go to
        any `state`. To begin `quickly` is to skip a slow reset."""
        self._ended, columns = False, {} if state is None else self.split(state)
        if quickly:
            self._instance.branch(columns, seed)
        else:
            self._instance.follow(Route(seed, columns))

    def reseed(self, seed: int) -> None:
        self._instance.reseed(seed)

    @cached_property
    def unseeded(self) -> np.ndarray:
        """The entries that a reset draws, and that its seed does not decide."""
        states = []
        for other in range(RESETS // 8):
            self.reset(other)
            self._instance.reset_plainly(0)
            states.append(self.save())
        return np.asarray(np.ptp(states, axis=0) > 1e-6)

    def save(self) -> np.ndarray:
        saved = self._instance.save()
        return np.concatenate([saved[name] for name in self.columns])

    def restore(self, state: np.ndarray) -> None:
        if self._ended:  # an environment may refuse to go on after it has terminated
            self.reset(0)
        self._instance.restore(self.split(state))

    def observe(self, state: np.ndarray) -> np.ndarray:
        """Restore `state` and observe it. Only for an environment that `observes`."""
        self.restore(state)
        assert self._observer is not None
        return self._observer()

    def step(self, action: np.ndarray) -> Transition:
        if self._ended:
            self.restore(self.save())
        transition = self._instance.step(action)
        self._ended = transition.terminated
        return transition

    def split(self, states: np.ndarray) -> Rows:
        return {name: states[..., place] for name, place in self.columns.items()}

    @cached_property
    def resets(self) -> tuple[np.ndarray, np.ndarray]:
        """The states after some resets, and their observations."""
        count = RESETS // 4 if self.task.resets_slowly else RESETS
        pairs = [(self.reset(seed), self.save()) for seed in range(count)]
        return np.array([state for _, state in pairs]), np.array([seen for seen, _ in pairs])

    @cached_property
    def first_observations(self) -> np.ndarray:
        """Those of the low seeds that loggers like."""
        return np.array([self.reset(seed) for seed in range(SEARCHED_SEEDS)])

    @cached_property
    def clean_episodes(self) -> list[Episode]:
        """What this very simulator gives, from which a fit learns its guesses."""
        return self._play(range(CLEAN_EPISODES))

    @cached_property
    def control_episodes(self) -> list[Episode]:
        """More of the same, which a fit has not seen. They show how well it does on clean data."""
        return self._play(range(CLEAN_EPISODES, 2 * CLEAN_EPISODES))

    def _play(self, numbers: range) -> list[Episode]:
        episodes = []
        for number in numbers:
            seen, states = [self.reset(RESETS + number)], [self.save()]
            steps = np.arange(number * CLEAN_STEPS, (number + 1) * CLEAN_STEPS)
            actions = self._actions[steps % len(self._actions)]
            for action in actions:
                transition = self.step(action)
                seen.append(transition.observation)
                states.append(self.save())
                if transition.terminated or transition.diverged:
                    break
            episodes.append(Episode(np.array(states), np.array(seen), actions[: len(seen) - 1]))
        return episodes

    @cached_property
    def is_random(self) -> bool:
        """Whether the same state and action can lead to different observations."""
        episode, outcomes = self.clean_episodes[0], []
        for seed in (0, 1):
            self.begin(episode.states[0], seed)
            self.reseed(seed)
            outcomes.append([self.step(action).observation for action in episode.actions])
        return not np.allclose(outcomes[0], outcomes[1], rtol=1e-5, atol=1e-6)
