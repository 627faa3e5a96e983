"""The Gymnasium path: any environment, in one of Gymnasium's vector environments."""

import warnings
import weakref
from collections.abc import Sequence
from copy import copy as copied
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from demograft.base import spaces
from demograft.base.spec import TaskSpec
from demograft.simulation import env_state
from demograft.simulation.physics import DIVERGENCE
from demograft.simulation.simulator import Outcome, Seeds, Simulator
from demograft.simulation.user_code import blaming
from demograft.simulation.variants import EDITED
from demograft.trajectories.schema import Rows


def make_env(source: EnvSpec, arguments: dict[str, Any]) -> gymnasium.Env:
    """Without a time limit, which the simulator keeps."""
    with warnings.catch_warnings(action="ignore"):
        own: dict[str, Any] = {"max_episode_steps": -1, "disable_env_checker": True}
        return gymnasium.make(source, **arguments | own)


class Waiting(gymnasium.Wrapper):
    """A vector environment steps all of its copies, and resets a finished one in the place of its
    next step. Neither reaches a copy that is `waiting`, so no transition crosses an episode."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.waiting, self.success, self.diverged = True, np.nan, False
        self._data, self._seen = env_state.mujoco_data(env), env.observation_space.sample()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        if seed is not None:
            self._seen, _ = self.env.reset(seed=seed)
        return self._seen, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        if self.waiting:
            return self._seen, 0.0, False, False, {}
        if self._data is not None:
            self._data.warning.number[:] = 0
        self._seen, reward, terminated, truncated, info = self.env.step(action)
        self.success = info.get("is_success", info.get("success", np.nan))
        self.diverged = self._data is not None and self._data.warning.number[DIVERGENCE].any()
        return self._seen, _scalar(reward), _scalar(terminated), _scalar(truncated), {}


class GymnasiumSimulator(Simulator):
    def __init__(self, spec: TaskSpec, source: EnvSpec, size: int) -> None:
        super().__init__(spec, size)
        with blaming(spec.env):
            self.copies = [Waiting(make_env(source, spec.env_args)) for _ in range(size)]
            makers: list[Any] = [lambda copy=copy: copy for copy in self.copies]
            self.vector = SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode.NEXT_STEP)
            self.vector.reset()  # reaches no copy, but lets some be reset before the others
        self._actions = np.zeros((size, spec.action_size), np.float32)
        self.model = copied(env_state.mujoco_model(self.copies[0]))
        own = self.copies[0].unwrapped
        self.substeps = getattr(own, "frame_skip", getattr(own, "n_substeps", 1))
        weakref.finalize(self, self.vector.close)

    def _vary(self, models: Sequence[mujoco.MjModel]) -> None:
        for own, variant in zip(map(env_state.mujoco_model, self.copies), models):
            for name in EDITED:
                getattr(own, name)[:] = getattr(variant, name)
            mujoco.mj_setConst(own, mujoco.MjData(own))

    def _reset(self, ids: np.ndarray, seeds: Seeds) -> np.ndarray:
        # Many environments hand the seed to np.random.seed, which takes 32 bits.
        short = (seed if seed < 2**32 else 2**31 + seed % 2**31 for seed in map(int, seeds))
        each, mask = dict(zip(ids, short, strict=True)), np.zeros(self.size, bool)
        mask[ids] = True
        observation, _ = self.vector.reset(
            seed=[each.get(i) for i in range(self.size)], options={"reset_mask": mask}
        )
        return spaces.flatten(self.spec.observations, observation)[ids]

    def _restore(self, ids: np.ndarray, starts: Rows, rng: np.random.Generator) -> np.ndarray:
        self._reset(ids, rng.integers(2**32, size=len(ids)))
        for place, i in enumerate(ids):
            env_state.restore(self.copies[i], {k: values[place] for k, values in starts.items()})
        return starts["observation"]

    def _advance(self, ids: np.ndarray, action: np.ndarray) -> Outcome:
        stepped = [self.copies[i] for i in ids]
        self._actions[ids] = action
        for copy in stepped:
            copy.waiting = False
        observation, *results, _ = self.vector.step(
            spaces.to_action(self.spec.actions, self._actions)
        )
        for copy in stepped:
            copy.waiting = True
        reward, terminated, truncated = (each[ids] for each in results)
        return Outcome(
            spaces.flatten(self.spec.observations, observation)[ids],
            reward,
            terminated,
            truncated,
            np.array([copy.diverged for copy in stepped], bool),
            np.array([_scalar(copy.success) for copy in stepped], float),
        )

    def states(self, ids: np.ndarray) -> Rows:
        with blaming(self.spec.env):
            saved = [env_state.save(self.copies[i]) for i in ids]
            return {name: np.stack([each[name] for each in saved]) for name in saved[0]}

    def reseed(self, seed: int) -> None:
        for copy in self.copies:
            copy.unwrapped.np_random = np.random.default_rng(seed)


def _scalar(value: Any) -> Any:
    """An environment with one action often returns arrays of one value."""
    return value.item() if isinstance(value, np.ndarray) else value
