"""Saving and restoring the state of one Gymnasium environment."""

import gymnasium
import mujoco
import numpy as np

from demograft.base.errors import DemograftError
from demograft.simulation.physics import EXTRAS, state_of
from demograft.trajectories.schema import Rows

PAIR = ("save_state", "restore_state")


def mujoco_data(env: gymnasium.Env) -> mujoco.MjData | None:
    data = getattr(env.unwrapped, "data", None)
    return data if isinstance(data, mujoco.MjData) else None


def mujoco_model(env: gymnasium.Env) -> mujoco.MjModel | None:
    data = mujoco_data(env)
    return None if data is None else data.model


def has_pair(env: gymnasium.Env) -> bool:
    return all(map(env.has_wrapper_attr, PAIR))


def save(env: gymnasium.Env) -> Rows:
    """By its own pair of methods, else as a MuJoCo simulation, else nothing."""
    if not has_pair(env):
        data = mujoco_data(env)
        return {} if data is None else state_of(data)
    state = env.get_wrapper_attr("save_state")()
    try:
        values = np.array(state, np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not values.size or np.isnan(values).any():
        raise DemograftError(
            f"save_state should return a flat array of numbers, none NaN; got {state!r:.80}."
        )
    return {"simulator_state": values}


def restore(env: gymnasium.Env, state: Rows) -> None:
    """Put `env`, which was just reset, in a `state` as `save` gives it."""
    if has_pair(env):
        env.get_wrapper_attr("restore_state")(state["simulator_state"].copy())
        return
    data = mujoco_data(env)
    assert data is not None
    data.qpos[:], data.qvel[:], data.qacc_warmstart[:] = state["qpos"], state["qvel"], 0
    extras = state.get("simulator_state")
    if extras is not None and not np.isnan(extras).any():
        for field in (getattr(data, name) for name in EXTRAS):
            field.flat, extras = extras[: field.size], extras[field.size :]
    mujoco.mj_forward(env.get_wrapper_attr("model"), data)
