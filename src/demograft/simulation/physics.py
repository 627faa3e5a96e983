"""Stepping many copies of one MuJoCo model. This is the only module that knows mjbatch.

A simulation is one row of `state`, in MuJoCo's mjSTATE_INTEGRATION order. That includes the
solver's warm start, so a row decides its future to the last bit.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import mjbatch
import mujoco
import numpy as np

from demograft.simulation.batched import Fields
from demograft.simulation.variants import EDITED

STATE = mujoco.mjtState.mjSTATE_INTEGRATION
# The state beyond qpos and qvel, in the order in which the `simulator_state` column holds it.
EXTRAS = ("act", "mocap_pos", "mocap_quat", "userdata")
# Inputs that stay as they are set. They are state only in a task that names them as `derived`.
INPUTS = ("ctrl", "qfrc_applied", "xfrc_applied", "eq_active")
FORCES = {"cacc", "cfrc_int", "cfrc_ext"}
# These depend on the step that led to a state, so the state alone does not give them.
FROM_LAST_STEP = {
    *FORCES,
    "qfrc_actuator",
    "actuator_force",
    "qfrc_constraint",
    "qacc",
    "sensordata",
}
# After a step these lag the state by a substep, and the next step may read them before it
# simulates. `mj_forward` computes them afresh, and so loses the lag.
DERIVED = (
    "xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "geom_xpos", "geom_xmat",
    "site_xpos", "site_xmat", "subtree_com", "subtree_linvel", "subtree_angmom", "cdof", "cinert",
    "cvel", "cacc", "cfrc_int", "cfrc_ext", "sensordata", "qacc", "ten_length", "ten_velocity",
    "actuator_length", "actuator_velocity", "actuator_force", "qfrc_actuator", "qfrc_bias",
    "qfrc_passive", "qfrc_constraint",
)  # fmt: skip
# On these warnings MuJoCo resets the simulation and carries on.
DIVERGENCE = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]

# Divergence is counted by the caller; MuJoCo's own handler would also write MUJOCO_LOG.TXT.
if mujoco.get_mju_user_warning() is None:
    mujoco.set_mju_user_warning(lambda message: None)


def state_fields(data: mujoco.MjData) -> list[str]:
    return ["qpos", "qvel", *(name for name in EXTRAS if getattr(data, name).size)]


def extra_fields(model: mujoco.MjModel, derived: tuple[str, ...] = ()) -> tuple[str, ...]:
    """What the `simulator_state` column holds. The solver's warm start is cleared instead."""
    remembers = model.nhistory or model.npluginstate  # in terms of the time
    inputs = (name for name in INPUTS if name in derived)
    return (*EXTRAS, *(("time", "history", "plugin_state") if remembers else ()), *inputs)


def state_of(data: mujoco.MjData, derived: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    """The table columns that restore `data`."""
    names = extra_fields(data.model, derived)
    extras = np.concatenate([getattr(data, name) for name in names], axis=None)
    state = {"qpos": data.qpos.copy(), "qvel": data.qvel.copy()}
    return state | ({"simulator_state": extras} if extras.size else {})


class Physics:
    """What both back ends share: views of the state rows, and restoring them."""

    def __init__(self, model: mujoco.MjModel, state: np.ndarray, derived: tuple[str, ...]) -> None:
        self.model, self.state = model, state
        data = mujoco.MjData(model)
        self.fields = {
            name: state[:, self._place(name)].reshape(len(state), *getattr(data, name).shape)
            for name in (*state_fields(data), *(each for each in derived if each in INPUTS))
        }
        self.extras = np.r_[tuple(map(self._place, extra_fields(model, derived)))]  # in `state`
        self._ctrl = state[:, self._place("ctrl")]
        self._blank = np.empty(state.shape[1])
        mujoco.mj_getState(model, data, self._blank, STATE)
        state[:] = self._blank

    def _place(self, name: str) -> slice:
        part = int(getattr(mujoco.mjtState, f"mjSTATE_{name.upper().removesuffix('_STATE')}"))
        start = mujoco.mj_stateSize(self.model, part - 1)
        return slice(start, start + mujoco.mj_stateSize(self.model, part))

    def restore(self, ids: np.ndarray, fields: Fields, extras: np.ndarray | None = None) -> None:
        """Equal to `mj_resetData`, setting these, and `mj_forward`. NaN `extras` are not set."""
        self.state[ids] = self._blank
        for name, values in fields.items():
            self.fields[name][ids] = values
        if extras is not None:
            known = np.where(np.isnan(extras), self._blank[self.extras], extras)
            self.state[np.ix_(ids, self.extras)] = known
        self.derive(ids)

    def vary(self, models: Sequence[mujoco.MjModel]) -> None:
        """Give each simulation a variant of the model, before it starts."""
        raise NotImplementedError

    def derive(self, ids: np.ndarray) -> None:
        raise NotImplementedError

    def step(self, ids: np.ndarray, ctrl: np.ndarray, substeps: int) -> np.ndarray:
        """Step the simulations `ids` (sorted), and say which of them diverged."""
        raise NotImplementedError


class BatchedPhysics(Physics):
    """Steps all simulations in one call of mjbatch, on its threads."""

    def __init__(
        self, model: mujoco.MjModel, size: int, threads: int, derived: tuple[str, ...]
    ) -> None:
        self._batch = mjbatch.Batch(model, size, threads)
        self._warning_counts = self._batch.bind("warning")[:, :, 1]
        super().__init__(model, self._batch.bind("state"), derived)
        self._derived = {name: self._batch.bind(name) for name in derived if name not in INPUTS}
        self.fields |= self._derived

    def vary(self, models: Sequence[mujoco.MjModel]) -> None:
        for name in EDITED:
            if getattr(self.model, name).size:
                self._batch.expand(name)[:] = [getattr(each, name) for each in models]
        self._batch.set_const()

    def derive(self, ids: np.ndarray) -> None:
        if self._derived and len(ids):
            self._batch.forward(ids)

    def step(self, ids: np.ndarray, ctrl: np.ndarray, substeps: int) -> np.ndarray:
        self._ctrl[ids] = ctrl
        self._batch.step(ids, substeps)
        diverged = self._warning_counts[ids][:, DIVERGENCE].any(axis=1)
        self._warning_counts[ids[diverged]] = 0
        return diverged


class ForcePhysics(Physics):
    """For tasks that read `FORCES`. Gymnasium fills those by calling
    `mj_rnePostConstraint` after the step, which mjbatch cannot do, so this loops in Python."""

    def __init__(
        self, model: mujoco.MjModel, size: int, threads: int, derived: tuple[str, ...]
    ) -> None:
        super().__init__(model, np.empty((size, mujoco.mj_stateSize(model, STATE))), derived)
        self._derived = [name for name in derived if name not in INPUTS]
        self._models = [model] * size
        self._data = [mujoco.MjData(model) for _ in range(min(threads, size))]
        self._pool = ThreadPoolExecutor(len(self._data))
        for name in self._derived:
            self.fields[name] = np.zeros((size, *getattr(self._data[0], name).shape))

    def vary(self, models: Sequence[mujoco.MjModel]) -> None:
        self._models = list(models)

    def derive(self, ids: np.ndarray) -> None:
        data = self._data[0]
        mujoco.mj_resetData(self.model, data)
        copies = self._copies(data)
        for i in ids:
            mujoco.mj_setState(self.model, data, self.state[i], STATE)
            mujoco.mj_forward(self._models[i], data)
            for kept, field in copies:
                kept[i] = field
        data.warning.number[:] = 0

    def step(self, ids: np.ndarray, ctrl: np.ndarray, substeps: int) -> np.ndarray:
        self._ctrl[ids] = ctrl

        def step_share(data: mujoco.MjData, share: np.ndarray) -> np.ndarray:
            # The loop holds the interpreter's lock between MuJoCo's calls, so it does little there.
            counts, copies = data.warning.number, self._copies(data)
            diverged = np.zeros(len(share), bool)
            for place, i in enumerate(share.tolist()):
                model, state = self._models[i], self.state[i]
                mujoco.mj_setState(self.model, data, state, STATE)
                mujoco.mj_step(model, data, substeps)
                mujoco.mj_rnePostConstraint(model, data)
                mujoco.mj_getState(self.model, data, state, STATE)
                for kept, field in copies:
                    kept[i] = field
                if any(counts.tolist()):
                    diverged[place], counts[:] = counts[DIVERGENCE].any(), 0
            return diverged

        if len(self._data) == 1:
            return step_share(self._data[0], ids)
        shares = np.array_split(ids, len(self._data))
        return np.concatenate(list(self._pool.map(step_share, self._data, shares)))

    def _copies(self, data: mujoco.MjData) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each derived field's array for all simulations, with its view in `data`."""
        return [(self.fields[name], getattr(data, name)) for name in self._derived]
