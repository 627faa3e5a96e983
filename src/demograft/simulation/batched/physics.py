"""Stepping many copies of one MuJoCo model. This is the only module that knows mjbatch.

A simulation is one row of `state`, in MuJoCo's mjSTATE_INTEGRATION order. That includes the
solver's warm start, so a row decides its future to the last bit.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import PackageNotFoundError, requires

import mujoco
import numpy as np

from demograft.simulation.batched.task import Fields
from demograft.simulation.mujoco_state import (
    DIVERGENCE,
    FORCES,
    INPUTS,
    STATE,
    extra_fields,
    state_fields,
)
from demograft.simulation.variants import EDITED


@cache
def has_mjbatch() -> bool:
    """Whether mjbatch is installed and built for this MuJoCo. Any other aborts the process."""
    try:
        return f"mujoco=={mujoco.__version__}" in (requires("mjbatch") or ())
    except PackageNotFoundError:
        return False


def uses_mjbatch(derived: tuple[str, ...]) -> bool:
    """Gymnasium fills `FORCES` by calling `mj_rnePostConstraint`, which mjbatch cannot do."""
    return has_mjbatch() and not FORCES.intersection(derived)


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
        import mjbatch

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


class LoopPhysics(Physics):
    """Steps one simulation after another from Python, to the same bits as mjbatch."""

    def __init__(
        self, model: mujoco.MjModel, size: int, threads: int, derived: tuple[str, ...]
    ) -> None:
        super().__init__(model, np.empty((size, mujoco.mj_stateSize(model, STATE))), derived)
        self._derived = [name for name in derived if name not in INPUTS]
        self._reads_forces = bool(FORCES.intersection(derived))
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
            # In older releases that sets the warm start, as it does in Gymnasium's resets.
            mujoco.mj_getState(self.model, data, self.state[i], STATE)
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
                if self._reads_forces:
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
