"""The fields of MuJoCo's data that make up a state, for both back ends."""

import mujoco
import numpy as np

STATE = mujoco.mjtState.mjSTATE_INTEGRATION
# The state beyond qpos and qvel, in the order in which the `simulator_state` column holds it.
EXTRAS = ("act", "mocap_pos", "mocap_quat", "userdata")
# What delays and plugins remember. Older releases of MuJoCo have no delays.
MEMORIES = tuple(name for name in ("history", "plugin_state") if hasattr(mujoco.MjData, name))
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
    "qfrc_passive", "qfrc_constraint", "qM" if hasattr(mujoco.MjData, "qM") else "M",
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
    remembers = getattr(model, "nhistory", 0) or model.npluginstate  # in terms of the time
    inputs = (name for name in INPUTS if name in derived)
    return (*EXTRAS, *(("time", *MEMORIES) if remembers else ()), *inputs)


def state_of(data: mujoco.MjData, derived: tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    """The table columns that restore `data`."""
    names = extra_fields(data.model, derived)
    extras = np.concatenate([getattr(data, name) for name in names], axis=None)
    state = {"qpos": data.qpos.copy(), "qvel": data.qvel.copy()}
    return state | ({"simulator_state": extras} if extras.size else {})
