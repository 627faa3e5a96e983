"""How an environment draws itself."""

from typing import Any, NamedTuple

import gymnasium
import mujoco
import numpy as np

from demograft.simulation.gym.instance import Instance
from demograft.simulation.task import Task
from demograft.simulation.tasks import gymnasium_task
from demograft.simulation.user_code import blaming

STOCK = ("gymnasium", "gymnasium_robotics")  # whose `render` shows a MuJoCo model and no more


class Habits(NamedTuple):
    is_stock: bool  # whether it only shows its MuJoCo model, which we can then draw in its place
    camera: dict[str, Any]  # the fields of MjvCamera with which it does so
    flags: dict[int, bool]  # its changes to MuJoCo's visual options


def habits(task: Task) -> Habits:
    if "habits" not in task.verdicts:
        task.verdicts["habits"] = _habits(task)
    found: Habits = task.verdicts["habits"]
    return found


def _habits(task: Task) -> Habits:
    if task.batched and task.source:
        twin = gymnasium_task(task.spec.env, task.spec.env_args, task.source)
        return _habits(twin)._replace(is_stock=True)
    with blaming(task.spec.env), task.instances(1) as (own,):
        own.reset(0)
        if not isinstance(own, Instance):
            return Habits(True, _default_camera(task.model), {})
        if (data := own.data) is None:
            return Habits(False, {}, {})
        authors = {type(each).render.__module__.partition(".")[0] for each in own.roots}
        if (renderer := own.renderer) is None:
            has_none = type(own.roots[0]).render is gymnasium.Env.render
            return Habits(has_none and authors <= set(STOCK), _default_camera(data.model), {})
        camera = {"lookat": np.median(data.geom_xpos, axis=0), "distance": data.model.stat.extent}
        camera |= renderer.default_cam_config or {}
        fixed = renderer.camera_id >= 0
        kind = mujoco.mjtCamera.mjCAMERA_FIXED if fixed else mujoco.mjtCamera.mjCAMERA_FREE
        camera |= {"type": int(kind), "fixedcamid": renderer.camera_id}
        return Habits(authors <= set(STOCK), camera, dict(renderer._vopt))


def _default_camera(model: mujoco.MjModel) -> dict[str, Any]:
    mujoco.mjv_defaultFreeCamera(model, camera := mujoco.MjvCamera())
    free = {name: getattr(camera, name) for name in ("distance", "azimuth", "elevation")}
    return free | {"lookat": camera.lookat.copy()}
