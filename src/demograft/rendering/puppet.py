"""A copy of a task's MuJoCo model that takes the pose of any row, and is never stepped."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from demograft.base.goals import goal_columns
from demograft.simulation.gym.instance import Instance
from demograft.simulation.gym.making import make_env
from demograft.simulation.snapshots.layout import COLUMN
from demograft.simulation.task import Task
from demograft.simulation.user_code import blaming
from demograft.trajectories.schema import Rows

# The fields of a model that an environment's code may change, and that a picture shows.
VISIBLE = (
    "body_pos", "body_quat", "geom_pos", "geom_quat", "geom_size", "geom_rgba", "geom_matid",
    "geom_dataid", "geom_group", "site_pos", "site_quat", "site_size", "site_rgba", "mat_rgba",
    "light_dir", "light_diffuse", "light_active", "cam_pos", "cam_quat", "cam_fovy",
)  # fmt: skip


class Puppet:
    """`pose` computes only where things are, which takes a fraction of a restore's time."""

    def __init__(self, task: Task) -> None:
        self._task, self._instance, self._goal = task, None, None
        with blaming(task.spec.env), task.instances(1) as (own,):
            own.reset(0)
            self._first = own.save()
            is_env = isinstance(own, Instance)
            if is_env and hasattr(own.env.unwrapped, "visual_model"):  # It steps a lighter one.
                self.model: mujoco.MjModel = own.env.unwrapped.visual_model()
            else:
                self.model = copy.copy(own.data.model if is_env else task.model)
            # The environment's own code may be what places things.
            if is_env and (own.has_state_methods or hasattr(own.owner, "_render_callback")):
                assert task.source is not None
                self._instance = Instance(make_env(task.source, task.spec.env_args), task.layout)
                self._instance.reset(0)
        self.data = mujoco.MjData(self.model)
        if self._instance and self._instance.data:
            self.model, self.data = self._instance.data.model, self._instance.data
        # The parts of `simulator_state` that may show, with their columns.
        self.fields = [
            (each, place)
            for each, place in task.mujoco_fields
            if each.size and (each.owner == "model" or each.field.startswith("mocap"))
        ]
        self.marker = self.model.site(task.goals.viewing()[1]).id if task.goals else None
        if task.goals:
            self._goal = goal_columns(task.spec).desired
            self.model.site_sameframe[self.marker] = 0  # or MuJoCo would ignore its place
            self._marker_pos = self.model.site_pos[self.marker].copy()
        self._owners: dict[str, Any] = {"data": self.data, "model": self.model}
        self._is_scenery = np.zeros(task.state_widths.get(COLUMN, 0), bool)
        for field, place in self.fields:
            self._is_scenery[place] = field.owner == "model"
        # It is the same for two poses only if all that the joints do not move is the same.
        self.scenery = b""
        self.pose(self._first)

    def pose(self, row: Rows) -> None:
        """What the row lacks is as after a reset, so that no pose depends on the one before."""
        model, data = self.model, self.data
        if self._instance:
            with blaming(self._task.spec.env):
                self._instance.put(completed(row, self._first))
                getattr(self._instance.owner, "_render_callback", lambda: None)()
            self.scenery = b"".join(getattr(model, name).tobytes() for name in VISIBLE)
        else:
            qpos, rest = row["qpos"], row.get(COLUMN, np.zeros(0))
            if math.isnan(qpos.sum() + rest.sum()):
                state = completed(row, self._first)
                qpos, rest = state["qpos"], state.get(COLUMN, rest)
            data.qpos, self.scenery = qpos, rest[self._is_scenery].tobytes()
            for field, place in self.fields:
                field.set(self._owners, rest[place])
        if self._goal is not None and "observation" in row:
            model.site_pos[self.marker] = self._marker_pos
            mujoco.mj_kinematics(model, data)
            goal = row["observation"][self._goal]
            model.site_pos[self.marker, : len(goal)] += (
                goal - data.site_xpos[self.marker, : len(goal)]
            )
            self.scenery += goal.tobytes()
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        mujoco.mj_flex(model, data)
        mujoco.mj_tendon(model, data)


def completed(row: Mapping[str, Any], first: Rows) -> Rows:
    """The state columns of `row`, with the values of `first` where it has none."""
    return {name: np.where(np.isnan(row[name]), own, row[name]) for name, own in first.items()}


def moving_bodies(model: mujoco.MjModel) -> np.ndarray:
    """Which bodies a joint or a mocap body moves."""
    return np.asarray((model.body_weldid > 0) | (model.body_mocapid[model.body_rootid] >= 0))
