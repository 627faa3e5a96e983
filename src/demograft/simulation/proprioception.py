"""Finding by experiment which columns of an observation a robot could know about itself."""

from collections.abc import Callable
from itertools import product

import mujoco
import numpy as np

from demograft.simulation.gym.instance import Instance
from demograft.simulation.task import Task
from demograft.simulation.tasks import gymnasium_task
from demograft.simulation.user_code import blaming
from demograft.trajectories.schema import Rows

SCENES = 4
# In metres and radians. Both signs and a large step move a column that is clipped or is a flag.
STEPS = (0.02, -0.02, 0.5, -0.5)
TOLERANCE = 1e-6
ATTACHMENTS = [int(mujoco.mjtEq.mjEQ_WELD), int(mujoco.mjtEq.mjEQ_CONNECT)]


def own_columns(task: Task, shown: np.ndarray) -> list[int]:
    """Return the columns that move in the `shown` observations, follow the robot's joints at once,
    and follow neither another joint nor the scene. Only a MuJoCo task can have any."""
    if task.has_twin:  # A batched task may keep its observation among its state.
        assert task.source is not None
        task = gymnasium_task(task.spec.env, task.spec.env_args, task.source)
    if task.model is None or "qpos" not in task.state_widths:
        return []
    with blaming(task.spec.env), task.instances(1) as (instance,):
        if (observe := task.observer(instance)) is None:
            return []

        def seen(seed: int, joints: Rows) -> np.ndarray:
            """The observation of these `joints` in the scene of this `seed`."""
            instance.reset(seed)
            # A snapshot would bring back the positions that MuJoCo derived from the old joints.
            instance.restore(joints if isinstance(instance, Instance) else instance.save() | joints)
            return observe()

        own, foreign = np.zeros((2, shown.shape[1]), bool)
        for seed in range(SCENES):
            instance.reset(seed)
            joints = {name: instance.save()[name] for name in ("qpos", "qvel")}
            by_robot, by_others = _responses(task.model, seen, seed, joints)
            own, foreign = own | by_robot, foreign | by_others
    return np.flatnonzero(own & ~foreign & (np.ptp(shown, axis=0) > TOLERANCE)).tolist()


def _responses(
    model: mujoco.MjModel, seen: Callable[[int, Rows], np.ndarray], seed: int, joints: Rows
) -> np.ndarray:
    """Mark the columns that change with the robot's joints, and those that change with the other
    joints or with the scene, as (2, columns)."""
    usual, robot, rng = seen(seed, joints), robot_freedoms(model), np.random.default_rng(seed)
    changed = np.zeros((2, len(usual)), bool)
    changed[1] = abs(seen(seed + SCENES, joints) - usual) > TOLERANCE
    for (side, freedoms), step in product(enumerate((robot, ~robot)), STEPS):
        qpos, push = joints["qpos"].copy(), step * freedoms * rng.uniform(0.5, 1, model.nv)
        mujoco.mj_integratePos(model, qpos, push, 1)
        moved = seen(seed, {"qpos": qpos, "qvel": joints["qvel"] + push})
        changed[side] |= abs(moved - usual) > TOLERANCE
    return changed


def robot_freedoms(model: mujoco.MjModel) -> np.ndarray:
    """Mark the degrees of freedom of each kinematic tree that an actuator or a mocap body moves."""
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    trees = set(model.dof_treeid[data.moment_colind[: data.moment_rownnz.sum()]])
    for number in np.flatnonzero(np.isin(model.eq_type, ATTACHMENTS)):
        ends = [model.eq_obj1id[number], model.eq_obj2id[number]]
        if model.eq_objtype[number] == int(mujoco.mjtObj.mjOBJ_SITE):
            ends = model.site_bodyid[ends]
        if (model.body_mocapid[model.body_rootid[ends]] >= 0).any():
            trees.update(model.body_treeid[ends])
    return np.isin(model.dof_treeid, list(trees))
