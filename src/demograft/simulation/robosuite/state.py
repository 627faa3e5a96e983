"""What the state of a robosuite task consists of, beside `qpos` and `qvel`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from demograft.simulation.snapshots import places, values
from demograft.simulation.snapshots.layout import COLUMN, Attribute, Held, Layout, MujocoField
from demograft.simulation.snapshots.places import Key, Path

if TYPE_CHECKING:
    from demograft.simulation.robosuite.environment import RobosuiteEnv

ROOT = (Key(0, False),)
# Each of these is held where it exists. An OSC arm's goal is set anew in every step, unless it
# belongs to a robot that can move its base.
OF_CONTROLLERS = (
    "initial_joint", "interpolator.goal", "interpolator_pos.goal", "interpolator_ori.goal",
    "last_err", "summed_err", "saturated", "derr_buf.buf", "derr_buf.ptr", "derr_buf._size",
    "reference_target_pos", "reference_target_orn", "init_pos", "init_ori",
)  # fmt: skip
OF_MOBILE_ROBOTS = ("goal_pos", "goal_ori", "origin_pos", "origin_ori")
OF_TASKS = (
    "scene.materials", "chosen_object", "wiped", "suite.hammer.handle_length",
    "suite.hammer.head_halfsize", "suite.hammer.total_size",
)  # fmt: skip
RESETS = 4  # which show what differs from scene to scene


def layout_of(env: "RobosuiteEnv") -> Layout:
    """This resets it. It has to have taken a step, after which every attribute has its size."""
    held: tuple[Held, ...] = (*_fields(env), *_attributes(env))
    # A restore needs no reset before it, which `reset_simulates` lets a branch leave out.
    layout = Layout(data=(*ROOT, Key("data")), held=held, reset_simulates=True)
    states = []
    for seed in range(RESETS):
        env.reset(seed=seed)
        states.append(layout.save([env]))
    moved = {name: np.ptp([each[name] for each in states], axis=0) > 0 for name in states[0]}
    moved |= {each.name: moved[COLUMN][place] for each, place in layout.placed}
    return replace(layout, moved=moved)


def _fields(env: "RobosuiteEnv") -> Iterator[MujocoField]:
    model, scene = env.model, env.scene
    for name in ("time", "ctrl", "qacc_warmstart", "act", *["sensordata"] * bool(scene.markers)):
        if size := np.size(getattr(env.data, name)):
            yield MujocoField(f"data.{name}", "data", name, None, size)
    dirt = [model.geom(each.visual_geoms[0]).id for each in scene.markers]
    rows = {"geom_size": scene.geoms, "geom_pos": scene.geoms, "geom_rgba": dirt}
    for name, ids in (rows | {"body_pos": scene.bodies, "body_quat": scene.bodies}).items():
        for row in ids:
            label = f"model.{name}[{getattr(model, name[:4])(row).name or row}]"
            yield MujocoField(label, "model", name, (row,), getattr(model, name)[row].size)


def _attributes(env: "RobosuiteEnv") -> Iterator[Attribute]:
    paths = {name: _path(name) for name in OF_TASKS}
    paths |= {f"last.{name}": _path("suite._obs_cache", name) for name in env.lagging}
    for number, robot in enumerate(env.suite.robots):
        own = _path("suite.robots", number)
        for arm in robot.arms:
            gripper = (*own, Key("gripper"), Key(arm, False), Key("current_action"))
            paths[f"robot{number}.{arm}_gripper.current_action"] = gripper
            paths[f"force_bias.{arm}"] = _path("suite.ee_force_bias", arm)
        names = OF_CONTROLLERS + OF_MOBILE_ROBOTS * bool(robot.is_mobile)
        for part in robot.part_controllers:
            controller = (*own, Key("part_controllers"), Key(part, False))
            paths |= {f"robot{number}.{part}.{k}": controller + _path(k)[1:] for k in names}
    for name, path in paths.items():
        found = values.flatten(places.read([env], path))
        if found and found[2]:
            yield Attribute(name, path, None, found[1], resizes=name.endswith("current_action"))


def _path(attributes: str, *keys: Any) -> Path:
    return (*ROOT, *map(Key, attributes.split(".")), *(Key(each, False) for each in keys))
