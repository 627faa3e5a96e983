"""How an environment draws itself."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium
import mujoco
import numpy as np

from demograft.simulation.gym.instance import Instance
from demograft.simulation.headless import package_of
from demograft.simulation.task import Task
from demograft.simulation.tasks import gymnasium_task
from demograft.simulation.user_code import blaming

STOCK = ("gymnasium", "gymnasium_robotics")  # whose `render` shows a MuJoCo model and no more
GYM_HIL_IMAGES = {"front": "front", "wrist": "handcam_rgb"}
ROBOSUITE_VIEW = "frontview"
USUAL_RATE = 30  # steps a second, where nothing says


class Habits(NamedTuple):
    is_stock: bool  # whether it only shows its MuJoCo model, which we can then draw in its place
    camera: dict[str, Any]  # the fields of MjvCamera with which it does so
    flags: dict[int, bool]  # its changes to MuJoCo's visual options
    renders: bool = True  # whether it has a `render` that gives one picture
    images: Mapping[str, str] = {}  # the model's camera behind each image that it can observe


def habits(task: Task) -> Habits:
    if "habits" not in task.verdicts:
        task.verdicts["habits"] = _habits(task)
    found: Habits = task.verdicts["habits"]
    return found


def step_seconds(task: Task, rate: float | None = None) -> float:
    """How long a step lasts in the simulated world. `rate` is a file's steps a second."""
    if task.installed and task.model is not None:
        return float(task.simulator(1).substeps * task.model.opt.timestep)
    if task.installed and not rate:
        with task.instances(1) as (own,), suppress(KeyError):
            rate = own.env.metadata["render_fps"]
    return 1 / (rate or USUAL_RATE)


def _habits(task: Task) -> Habits:
    if task.batched and task.source:
        twin = gymnasium_task(task.spec.env, task.spec.env_args, task.source)
        return _habits(twin)._replace(is_stock=True)
    with blaming(task.spec.env), task.instances(1) as (own,):
        own.reset(0)
        if not isinstance(own, Instance):
            return Habits(True, _default_camera(task.model), {})
        renders = any(_has_own_render(each) for each in own.roots)
        if (data := own.data) is None:
            return Habits(False, {}, {}, renders)
        if package_of(task.source) == "gym_hil":
            return Habits(True, _fixed(data.model.camera("front").id), {}, False, GYM_HIL_IMAGES)
        if (renderer := own.renderer) is None:
            return Habits(not renders, _default_camera(data.model), {}, renders)
        camera = {"lookat": np.median(data.geom_xpos, axis=0), "distance": data.model.stat.extent}
        camera |= renderer.default_cam_config or {}
        is_stock = all(_author(each) in STOCK for each in own.roots)
        return Habits(is_stock, camera | _fixed(renderer.camera_id), dict(renderer._vopt))


def _author(layer: gymnasium.Env) -> str:
    return type(layer).render.__module__.partition(".")[0]


def _has_own_render(layer: gymnasium.Env) -> bool:
    if isinstance(layer, gymnasium.Wrapper):
        return _author(layer) not in STOCK
    return type(layer).render is not gymnasium.Env.render


def _fixed(number: int) -> dict[str, Any]:
    """The model's camera of this number, or with -1 the free one."""
    kind = mujoco.mjtCamera.mjCAMERA_FIXED if number >= 0 else mujoco.mjtCamera.mjCAMERA_FREE
    return {"type": int(kind), "fixedcamid": number}


def _default_camera(model: mujoco.MjModel) -> dict[str, Any]:
    if (view := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, ROBOSUITE_VIEW)) >= 0:
        return _fixed(view)
    mujoco.mjv_defaultFreeCamera(model, camera := mujoco.MjvCamera())
    free = {name: getattr(camera, name) for name in ("distance", "azimuth", "elevation")}
    return free | {"lookat": camera.lookat.copy()}
