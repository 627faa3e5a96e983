"""The Gymnasium path: copies of any environment, stepped one after another."""

import weakref
from collections.abc import Sequence
from copy import copy as copied

import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec

from demograft.base.spec import TaskSpec
from demograft.simulation.instance import Instance, make_env
from demograft.simulation.simulator import Outcome, Seeds, Simulator
from demograft.simulation.snapshots.layout import Layout
from demograft.simulation.user_code import blaming
from demograft.simulation.variants import EDITED
from demograft.trajectories.schema import Rows


class GymnasiumSimulator(Simulator):
    def __init__(self, spec: TaskSpec, source: EnvSpec, layout: Layout, size: int) -> None:
        super().__init__(spec, size)
        with blaming(spec.env):
            self.copies = [Instance(make_env(source, spec.env_args), layout) for _ in range(size)]
        data = self.copies[0].data
        self.model = None if data is None else copied(data.model)
        self.substeps = self.copies[0].substeps
        for each in self.copies:
            weakref.finalize(self, each.close)

    def _vary(self, models: Sequence[mujoco.MjModel]) -> None:
        for each, variant in zip(self.copies, models):
            assert each.data is not None
            own = each.data.model
            for name in EDITED:
                getattr(own, name)[:] = getattr(variant, name)
            mujoco.mj_setConst(own, mujoco.MjData(own))

    def _reset(self, ids: np.ndarray, seeds: Seeds) -> np.ndarray:
        return np.array([self.copies[i].reset(seed) for i, seed in zip(ids, seeds, strict=True)])

    def _restore(self, ids: np.ndarray, starts: Rows, rng: np.random.Generator) -> np.ndarray:
        for place, (i, seed) in enumerate(zip(ids, rng.integers(2**32, size=len(ids)).tolist())):
            self.copies[i].branch({k: values[place] for k, values in starts.items()}, seed)
        return starts["observation"]

    def _advance(self, ids: np.ndarray, action: np.ndarray) -> Outcome:
        action = action.astype(np.float32, copy=False)
        steps = [self.copies[i].step(each) for i, each in zip(ids, action)]
        return Outcome._make(map(np.array, zip(*steps)))

    def states(self, ids: np.ndarray) -> Rows:
        with blaming(self.spec.env):
            saved = [self.copies[i].save() for i in ids]
            return {name: np.stack([each[name] for each in saved]) for name in saved[0]}

    def reseed(self, seed: int) -> None:
        for each in self.copies:
            each.reseed(seed)
