"""What a picture of a task needs: its model, a camera, and each step's pose."""

import copy
from typing import Any, NamedTuple

import mujoco
import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.goals import goal_columns
from demograft.simulation.physics import EXTRAS
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows


class Scene(NamedTuple):
    model: mujoco.MjModel
    camera: dict[str, Any]  # fields of MjvCamera
    step_seconds: float
    goal_site: int | None


def scene_of(task: Task, what: str) -> Scene:
    if task.model is None or "qpos" not in task.state_widths:
        raise DemograftError(
            f"{what}: draws a MuJoCo model from its qpos, and {task.spec.env} gives none."
        )
    model, simulator, goal_site = copy.copy(task.model), task.simulator(1), None
    free = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, free)
    camera = {"lookat": free.lookat.tolist(), "distance": free.distance}
    camera |= {"azimuth": free.azimuth, "elevation": free.elevation}
    if task.goals:
        own, marker = task.goals.viewing()
        goal_site = model.site(marker).id
        camera |= {name: np.asarray(value).tolist() for name, value in own.items()}
    elif model.ncam:
        track = max(0, mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track"))
        camera |= {"type": int(mujoco.mjtCamera.mjCAMERA_FIXED), "fixedcamid": track}
    return Scene(model, camera, simulator.substeps * model.opt.timestep, goal_site)


def poses_of(task: Task, scene: Scene, rows: Rows) -> Rows:
    """The mjData fields that place everything at each of these rows, and any `goal`."""
    poses, data, start = {"qpos": rows["qpos"]}, mujoco.MjData(scene.model), 0
    extras = rows.get("simulator_state", np.empty((0, 0)))
    for name in EXTRAS:
        field = getattr(data, name)
        if name.startswith("mocap") and field.size and extras.size and np.isfinite(extras).all():
            poses[name] = extras[:, start : start + field.size].reshape(-1, *field.shape)
        start += field.size
    if scene.goal_site is not None:
        poses["goal"] = rows["observation"][:, goal_columns(task.spec).desired]
    return poses


def pose(scene: Scene, data: mujoco.MjData, poses: Rows, step: int) -> None:
    for name in poses.keys() - {"goal"}:
        getattr(data, name)[:] = poses[name][step]
    mujoco.mj_fwdPosition(scene.model, data)
    if "goal" in poses:  # the site's own place too, for a viewer that derives the rest again
        size = poses["goal"].shape[1]
        offset = poses["goal"][step] - data.site_xpos[scene.goal_site, :size]
        scene.model.site_pos[scene.goal_site, :size] += offset
        data.site_xpos[scene.goal_site, :size] += offset


def aim(camera: mujoco.MjvCamera, scene: Scene) -> mujoco.MjvCamera:
    for name, value in scene.camera.items():
        setattr(camera, name, value)
    return camera
