"""Stepping many copies of one MuJoCo model. This is the only module that knows mjbatch.

A simulation is one row of `state`, in MuJoCo's mjSTATE_INTEGRATION order. That includes the
solver's warm start, so a row decides its future to the last bit.
"""

from concurrent.futures import ThreadPoolExecutor

import mjbatch
import mujoco
import numpy as np

STATE = mujoco.mjtState.mjSTATE_INTEGRATION
# On these warnings MuJoCo resets the simulation and carries on.
DIVERGENCE = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]

# Divergence is counted by the caller; MuJoCo's own handler would also write MUJOCO_LOG.TXT.
if mujoco.get_mju_user_warning() is None:
    mujoco.set_mju_user_warning(lambda message: None)


class Physics:
    """What both back ends share: views of the state rows, and restoring them."""

    def __init__(self, model: mujoco.MjModel, state: np.ndarray) -> None:
        self.model, self.state = model, state
        self.fields = {name: self._view(name) for name in ("qpos", "qvel")}
        self._ctrl = self._view("ctrl")
        self._blank = np.empty(state.shape[1])
        mujoco.mj_getState(model, mujoco.MjData(model), self._blank, STATE)
        state[:] = self._blank

    def _view(self, name: str) -> np.ndarray:
        part = int(getattr(mujoco.mjtState, f"mjSTATE_{name.upper()}"))
        start = mujoco.mj_stateSize(self.model, part - 1)
        return self.state[:, start : start + mujoco.mj_stateSize(self.model, part)]

    def restore(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """Equal to `mj_resetData` and then Gymnasium's `set_state`."""
        self.state[ids] = self._blank
        self.fields["qpos"][ids], self.fields["qvel"][ids] = qpos, qvel

    def step(self, ids: np.ndarray, ctrl: np.ndarray, substeps: int) -> np.ndarray:
        """Step the simulations `ids` (sorted), and say which of them diverged."""
        raise NotImplementedError


class BatchedPhysics(Physics):
    """The fast path, for tasks that need only `qpos` and `qvel`."""

    def __init__(self, model: mujoco.MjModel, size: int, threads: int) -> None:
        self._batch = mjbatch.Batch(model, size, threads)
        self._warning_counts = self._batch.bind("warning")[:, :, 1]
        super().__init__(model, self._batch.bind("state"))

    def step(self, ids: np.ndarray, ctrl: np.ndarray, substeps: int) -> np.ndarray:
        self._ctrl[ids] = ctrl
        self._batch.step(ids, substeps)
        diverged = self._warning_counts[ids][:, DIVERGENCE].any(axis=1)
        self._warning_counts[ids[diverged]] = 0
        return diverged


class DerivedPhysics(Physics):
    """For tasks that read derived fields. Gymnasium fills `cfrc_ext` by calling
    `mj_rnePostConstraint` after the step, which mjbatch cannot do, so this loops in Python."""

    def __init__(
        self, model: mujoco.MjModel, size: int, threads: int, derived: tuple[str, ...]
    ) -> None:
        super().__init__(model, np.empty((size, mujoco.mj_stateSize(model, STATE))))
        self._derived = derived
        self._data = [mujoco.MjData(model) for _ in range(min(threads, size))]
        self._pool = ThreadPoolExecutor(len(self._data))
        for name in derived:
            self.fields[name] = np.zeros((size, *getattr(self._data[0], name).shape))

    def restore(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray) -> None:
        super().restore(ids, qpos, qvel)
        data = self._data[0]
        mujoco.mj_resetData(self.model, data)
        for i in ids:
            mujoco.mj_setState(self.model, data, self.state[i], STATE)
            mujoco.mj_forward(self.model, data)
            self._keep_derived(data, i)

    def step(self, ids: np.ndarray, ctrl: np.ndarray, substeps: int) -> np.ndarray:
        self._ctrl[ids] = ctrl

        def step_share(data: mujoco.MjData, share: np.ndarray) -> np.ndarray:
            counts = data.warning.number
            diverged = np.zeros(len(share), bool)
            for place, i in enumerate(share):
                counts[:] = 0
                mujoco.mj_setState(self.model, data, self.state[i], STATE)
                mujoco.mj_step(self.model, data, substeps)
                mujoco.mj_rnePostConstraint(self.model, data)
                mujoco.mj_getState(self.model, data, self.state[i], STATE)
                self._keep_derived(data, i)
                diverged[place] = counts[DIVERGENCE].any()
            return diverged

        shares = np.array_split(ids, len(self._data))
        return np.concatenate(list(self._pool.map(step_share, self._data, shares)))

    def _keep_derived(self, data: mujoco.MjData, i: int) -> None:
        for name in self._derived:
            self.fields[name][i] = getattr(data, name)
