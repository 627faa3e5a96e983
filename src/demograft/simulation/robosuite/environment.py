"""A robosuite task as a Gymnasium environment."""

import json
from functools import cached_property
from typing import Any
from xml.etree import ElementTree

import gymnasium
import mujoco
import numpy as np

from demograft.base.progress import log
from demograft.simulation.robosuite import stepping
from demograft.simulation.robosuite.arguments import plain_arguments
from demograft.simulation.robosuite.building import new_environment, whole_model
from demograft.simulation.robosuite.scene import Scene
from demograft.simulation.robosuite.state import layout_of
from demograft.simulation.snapshots.layout import Layout

GROUPS = ("robot0_proprio", "object", "robot1_proprio")  # of observables, in an observation's order
CHECKED_STEPS, AGREEMENT = 3, 1e-6
# robosuite gives absolute goals the bounds of changes, and does not apply them.
REACH, HALF_TURN = 2.0, np.pi
HIDDEN_GROUP = 3

_goes_fast: dict[tuple[str, str], bool] = {}  # for each task and its arguments


class RobosuiteEnv(gymnasium.Env):
    """One of robosuite's tasks. It observes the robot's own state, and then that of the objects."""

    def __init__(self, task_name: str, **arguments: Any) -> None:
        self._key = key = task_name, json.dumps(plain_arguments(arguments), sort_keys=True)
        self.suite = suite = new_environment(*key)
        self.model, self.data = suite.sim.model._model, suite.sim.data._data
        self.scene, self.n_substeps = Scene(suite), stepping.substeps(suite)
        self.control_freq = suite.control_freq
        self.metadata = {"render_modes": [], "render_fps": suite.control_freq}
        suite._observables = suite._setup_observables()
        # PickPlace and NutAssembly can use one of their objects, which each reset draws.
        self._draws_object = getattr(suite, "single_object_mode", 0) == 1
        self._kind = "nut" if hasattr(suite, "nuts") else "object"
        self.action_space = _action_space(suite)
        self.observation_space = gymnasium.spaces.Box(
            -np.inf, np.inf, self.reset(seed=0)[0].shape, np.float64
        )
        if key not in _goes_fast:
            _goes_fast[key] = stepping.may_go_fast(suite) and self._fast_step_agrees()
        self.is_fast, self._np_random = _goes_fast[key], None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """The scene that a hard reset would give if robosuite's generator had this seed."""
        super().reset(seed=seed)
        suite, generator = self.suite, self.np_random.bit_generator
        if self._draws_object:  # robosuite draws from a set, whose order differs between processes
            count = len(getattr(suite, f"{self._kind}_to_id"))
            suite.single_object_mode, self.chosen_object = 2, int(self.np_random.integers(count))
        suite.rng.bit_generator.state = generator.state
        self.scene.draw()
        suite.reset()
        generator.state = suite.rng.bit_generator.state
        suite._obs_cache = {}
        return self._observe(), {}

    def begin_here(self, nominal: bool) -> np.ndarray:
        """Make the present `qpos` the episode's first, and return its observation. The controllers
        hold to its posture, or else to the robot's `nominal` one."""
        for robot in self.suite.robots:
            posture = self.data.qpos.copy()
            if nominal:
                posture[robot._ref_joint_pos_indexes] = robot.init_qpos
            for controller in robot.part_controllers.values():
                controller.initial_joint = posture[controller.qpos_index]
        if self._draws_object:  # The others are put far away.
            objects = getattr(self.suite, f"{self._kind}s")
            places = [self.data.joint(each.joints[0]).qpos[0] for each in objects]
            self.chosen_object = int(np.argmin(places))
        mujoco.mj_forward(self.model, self.data)
        self.suite._obs_cache = {}
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = np.array(action, np.float64)
        self.scene.settle()
        (stepping.fast_step if self.is_fast else stepping.own_step)(self.suite, action)
        observation = self._observe()
        reward, ended, _ = self.suite._post_action(action)
        # Judging takes a tenth of a step, and every task pays something for a success.
        success = bool((reward or self.suite.reward_scale == 0) and self.suite._check_success())
        return observation, float(reward), bool(ended), False, {"is_success": success}

    def _observe(self) -> np.ndarray:
        cache, groups = self.suite._obs_cache, {group: list[Any]() for group in GROUPS}
        for name, observable in self.suite._observables.items():
            if observable.is_enabled():
                cache[name] = value = np.array(observable._sensor(cache))
                if observable.is_active():
                    groups[observable.modality].append(value)
        return np.concatenate([k for each in groups.values() for k in each], None, dtype=np.float64)

    def _fast_step_agrees(self) -> bool:
        low, high = self.suite.action_spec
        actions, seen = np.random.default_rng(0).uniform(low, high, (CHECKED_STEPS, len(low))), []
        for self.is_fast in (False, True):
            self.reset(seed=0)
            seen.append([np.append(*self.step(action)[:2]) for action in actions])
        if not (agrees := np.allclose(seen[0], seen[1], rtol=0, atol=AGREEMENT)):
            log.warning("The fast step differs from robosuite's own, which is used in its place.")
        return agrees

    @property
    def observation_parts(self) -> dict[str, slice]:
        """Where an observation holds each of robosuite's keys."""
        parts, end = {}, 0
        for group in GROUPS:
            first = end
            for name, each in self.suite._observables.items():
                if each.modality == group and each.is_enabled() and each.is_active():
                    parts[name] = slice(end, end := end + self.suite._obs_cache[name].size)
            if end > first:
                parts[f"{group}-state"] = slice(first, end)
        return parts

    @cached_property
    def snapshot_layout(self) -> Layout:
        self.reset(seed=0)
        self.step(np.clip(0, *self.suite.action_spec))
        return layout_of(self)

    @property
    def lagging(self) -> list[str]:
        """The observables that an earlier one reads, which so gets their values of the last step.
        Where each reset draws an object, all objects' are given a value first."""
        reads, found = _Reads(), []
        for name, observable in self.suite._observables.items():
            reads[name] = value = np.array(observable._sensor(reads))
            if name in reads.missed and (observable.is_enabled() or self._draws_object):
                self.suite._obs_cache.setdefault(name, value)
                found.append(name)
        return found

    @property
    def chosen_object(self) -> int | None:
        return int(getattr(self.suite, f"{self._kind}_id")) if self._draws_object else None

    @chosen_object.setter
    def chosen_object(self, chosen: int) -> None:
        setattr(self.suite, f"{self._kind}_id", int(chosen))
        for number, names in getattr(self.suite, f"{self._kind}_id_to_sensors").items():
            for name in names:
                self.suite._observables[name].set_enabled(number == chosen)
                self.suite._observables[name].set_active(number == chosen)

    @property
    def wiped(self) -> tuple[bool, ...]:
        return tuple(each in self.suite.wiped_markers for each in self.scene.markers)

    @wiped.setter
    def wiped(self, flags: tuple[bool, ...]) -> None:
        self.suite.wiped_markers = [each for each, flag in zip(self.scene.markers, flags) if flag]

    def model_xml(self) -> str:
        """The whole model, with the present sizes and places."""
        root = whole_model(*self._key)
        self.scene.write(root)
        return ElementTree.tostring(root, encoding="unicode")

    def visual_model(self) -> mujoco.MjModel:
        """A new model for pictures, numbered as its own is. MuJoCo's default options then draw what
        robosuite does."""
        model = mujoco.MjModel.from_xml_string(self.model_xml())
        model.site_rgba = self.model.site_rgba
        model.geom_group[model.geom_group == 0] = HIDDEN_GROUP
        return model


class _Reads(dict[str, np.ndarray]):
    """A cache of observables, which notes those that were looked for before they were in it."""

    def __init__(self) -> None:
        self.missed: set[object] = set()

    def __contains__(self, name: object) -> bool:
        if not (found := super().__contains__(name)):
            self.missed.add(name)
        return found


def _action_space(suite: Any) -> gymnasium.spaces.Box:
    (low, high), first = suite.action_spec, 0
    for robot in suite.robots:
        for part, (_, stop) in robot._action_split_indexes.items():
            controller = robot.part_controllers.get(part)
            if getattr(controller, "input_type", None) == "absolute" and part in robot.arms:
                size, is_pose = len(controller.input_max), controller.name.startswith("OSC")
                limit = [REACH] * 3 + [HALF_TURN] * 3 if is_pose else [2 * HALF_TURN] * size
                goal = slice(first + stop - size, first + stop)
                low[goal], high[goal] = np.negative(limit[:size]), limit[:size]
        first += robot.action_dim
    return gymnasium.spaces.Box(low.astype(np.float32), high.astype(np.float32))
