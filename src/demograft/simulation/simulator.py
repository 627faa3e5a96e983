"""A batch of simulations of one task, each somewhere in its own episode."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from demograft.base import spaces
from demograft.base.errors import NotFinite
from demograft.base.spec import TaskSpec
from demograft.simulation.user_code import blaming
from demograft.simulation.variants import Variant
from demograft.trajectories.schema import Rows

Seeds = Sequence[int] | np.ndarray


class Outcome(NamedTuple):
    observation: np.ndarray  # (n, observation size), after the step
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    diverged: np.ndarray
    success: np.ndarray | None  # 1, 0, or NaN where the task does not say


class Simulator:
    """Steps several simulations together. None of them resets by itself: one whose episode has
    ended waits until it is reset or restored.

    Every `ids` argument holds indices of simulations, in ascending order.
    """

    model: mujoco.MjModel  # the model before any variant, if the task uses MuJoCo
    substeps: int  # how many of MuJoCo's steps make one step of the task

    def __init__(self, spec: TaskSpec, size: int) -> None:
        self.spec, self.size = spec, size
        self.limit = spec.step_limit
        self.observation = np.zeros((size, spec.observation_size))
        self.steps_left = np.zeros(size, np.int64)
        self.age = np.zeros(size, np.int64)  # the steps that each episode has had
        self.action = np.zeros((size, spec.action_size), np.float32)  # the latest actions
        self.variant = np.zeros(size, np.int64)  # the index of each one's dynamics variant

    def vary(self, variants: Sequence[Variant], numbers: np.ndarray | None = None) -> None:
        """Give simulation i the variant `numbers[i]`. By default the variants are dealt out in
        turn. Episodes that are under way have to be started again."""
        if variants:
            numbers = np.arange(len(variants)) if numbers is None else numbers
            self.variant[:] = np.resize(numbers, self.size)
            models = {
                each: variants[each].applied_to(self.model) for each in set(self.variant.tolist())
            }
            self._vary([models[each] for each in self.variant.tolist()])

    def running(self) -> np.ndarray:
        return np.flatnonzero(self.steps_left)

    def turns(self, episodes: int) -> Iterator[tuple[int, np.ndarray]]:
        """Split `episodes` into batches that fit. Yields each one's first episode and `ids`."""
        for first in range(0, episodes, self.size):
            yield first, np.arange(min(self.size, episodes - first))

    def reset(self, ids: np.ndarray, seeds: Seeds) -> None:
        """Start the episodes that Gymnasium's `reset(seed=...)` would."""
        if len(ids):
            with blaming(self.spec.env):
                self.observation[ids] = self._reset(ids, seeds)
            self._require_finite(self.observation[ids], "first observation")
        self.steps_left[ids], self.age[ids] = self.limit, 0

    def restore(self, ids: np.ndarray, starts: Rows, steps: int, rng: np.random.Generator) -> None:
        """Start episodes of at most `steps` steps from rows with the task's `start_columns`."""
        if len(ids):
            with blaming(self.spec.env):
                self.observation[ids] = self._restore(ids, starts, rng)
        self.steps_left[ids], self.age[ids] = steps, 0

    def step(self, ids: np.ndarray, action: np.ndarray) -> Outcome:
        """Step the simulations `ids` with actions (n, action size) that are in bounds."""
        if not np.isfinite(action).all():
            raise NotFinite("The policy's action is NaN or infinite. Lower learning_rate.")
        with blaming(self.spec.env):
            outcome = self._advance(ids, action)
        # What follows a divergence is MuJoCo's silent reset, which is no part of the episode.
        diverged = outcome.diverged
        outcome.observation[diverged], outcome.reward[diverged] = self.observation[ids[diverged]], 0
        self._require_finite(outcome.observation, "observation")
        self._require_finite(outcome.reward, "reward")
        terminated = outcome.terminated & ~diverged
        truncated = outcome.truncated | diverged | ((self.steps_left[ids] == 1) & ~terminated)
        self.steps_left[ids] = np.where(terminated | truncated, 0, self.steps_left[ids] - 1)
        self.observation[ids], self.action[ids] = outcome.observation, action
        self.age[ids] += 1
        return outcome._replace(terminated=terminated, truncated=truncated)

    def states(self, ids: np.ndarray) -> Rows:
        """The state columns of these simulations; none if the task cannot be restored."""
        raise NotImplementedError

    def routes(self, ids: np.ndarray) -> np.ndarray:
        """The `Route` by which each has come to its state, where `states` may not say it all."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, np.ndarray]:
        """Arrays from which `load_state_dict` continues every episode exactly.

        Save the arrays before the next step, since some may be the simulator's own.
        """
        raise NotImplementedError

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        """Continue from the `state_dict` of a simulator of the same task, size and variants."""
        for name, own in self.state_dict().items():
            own[...] = state[name]

    def _episodes(self) -> dict[str, np.ndarray]:
        names = ("observation", "steps_left", "age", "action")
        return {name: getattr(self, name) for name in names}

    def _vary(self, models: Sequence[mujoco.MjModel]) -> None:
        raise NotImplementedError

    def _reset(self, ids: np.ndarray, seeds: Seeds) -> np.ndarray:
        raise NotImplementedError

    def _restore(self, ids: np.ndarray, starts: Rows, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def _advance(self, ids: np.ndarray, action: np.ndarray) -> Outcome:
        raise NotImplementedError

    def _require_finite(self, values: np.ndarray, what: str) -> None:
        if not np.isfinite(values).all():
            raise NotFinite(
                f"{self.spec.env}: its {what} is NaN or infinite. Mend the environment."
            )


def random_actions(spec: TaskSpec) -> Iterator[np.ndarray]:
    """An endless, seeded stream of random actions, each with shape (1, action size)."""
    space = spaces.from_json(spec.action_space)
    space.seed(0)
    while True:
        yield spaces.flatten(space, space.sample())[None].astype(np.float32)
