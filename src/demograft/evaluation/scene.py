"""What a picture of a task needs: its model, a camera, and each step's pose."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.goals import goal_columns
from demograft.simulation.snapshots.layout import MujocoField
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows

AZIMUTH, ELEVATION = -135.0, -35.0  # in degrees, of a camera that is framed to what moves
FRAMING_STRIDE = 5  # steps between the poses that framing looks at
PLACING = ("body_pos", "body_quat", "site_pos")  # the fields with which resets set a scene

Fields = tuple[tuple[MujocoField, slice], ...]  # parts of `simulator_state`, with their columns


class Scene(NamedTuple):
    model: mujoco.MjModel
    camera: dict[str, Any]  # fields of MjvCamera
    step_seconds: float
    goal_site: int | None
    fields: Fields = ()  # those that place things
    unframed: bool = False  # whether the camera is yet to be pointed at what moves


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
    fields, unframed = _fields(task), False
    if task.goals:
        own, marker = task.goals.viewing()
        goal_site = model.site(marker).id
        camera |= {name: np.asarray(value).tolist() for name, value in own.items()}
    elif _has_camera(task, model, fields):
        track = max(0, mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track"))
        camera |= {"type": int(mujoco.mjtCamera.mjCAMERA_FIXED), "fixedcamid": track}
    elif (own_camera := task.camera) is not None:
        azimuth = own_camera.get("azimuth", AZIMUTH)
        camera, unframed = camera | {"azimuth": azimuth, "elevation": ELEVATION}, True
    seconds = simulator.substeps * model.opt.timestep
    return Scene(model, camera, seconds, goal_site, fields, unframed)


def _has_camera(task: Task, model: mujoco.MjModel, fields: Fields) -> bool:
    """Whether one of the model's cameras is plainly the one to use. A camera that tracks the robot
    is not where the scene changes, since it would miss the goal."""
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track") >= 0:
        return not any(each.field in PLACING for each, _ in fields)
    return model.ncam == 1 or bool(model.ncam and task.camera is None)


def framed(scene: Scene, episodes: Sequence[Rows]) -> Scene:
    """The scene with a camera that takes in all that moves in these poses, if it needs one."""
    if not scene.unframed:
        return scene
    model, data, points = scene.model, mujoco.MjData(scene.model), []
    placed: dict[str, list[int]] = {name: [] for name in PLACING}
    for field, _ in scene.fields:
        placed.get(field.field, []).extend(field.rows or ())
    moves = model.body_weldid > 0
    moves[model.body_mocapid >= 0] = False  # which are markers, and often out of sight
    moves[placed["body_pos"] + placed["body_quat"]] = True
    for poses in episodes:
        for step in range(0, len(poses["qpos"]), FRAMING_STRIDE):
            pose(scene, data, poses, step)
            points += [data.geom_xpos[moves[model.geom_bodyid]], data.site_xpos[placed["site_pos"]]]
    if not (cloud := np.concatenate(points)).size:
        return scene
    middle = (cloud.min(axis=0) + cloud.max(axis=0)) / 2
    radius = np.linalg.norm(cloud - middle, axis=1).max() + np.median(model.geom_rbound)
    distance = radius / np.tan(np.radians(model.vis.global_.fovy / 2))
    return scene._replace(camera=scene.camera | {"lookat": middle.tolist(), "distance": distance})


def _fields(task: Task) -> Fields:
    """The mocap bodies, and the fields of the model that snapshots hold."""
    return tuple(
        (each, place)
        for each, place in task.mujoco_fields
        if each.size and (each.owner == "model" or each.field.startswith("mocap"))
    )


def poses_of(task: Task, scene: Scene, rows: Rows) -> Rows:
    """The state columns that place everything at each of these rows, and any `goal`."""
    poses = {"qpos": rows["qpos"]}
    if "simulator_state" in rows and rows["simulator_state"].size:
        poses["simulator_state"] = rows["simulator_state"]
    if scene.goal_site is not None:
        poses["goal"] = rows["observation"][:, goal_columns(task.spec).desired]
    return poses


def pose(scene: Scene, data: mujoco.MjData, poses: Rows, step: int) -> None:
    data.qpos[:] = poses["qpos"][step]
    for field, place in scene.fields if "simulator_state" in poses else ():
        if np.isfinite(numbers := poses["simulator_state"][step, place]).all():
            field.set({"data": data, "model": scene.model}, numbers)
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
