"""Gymnasium-Robotics' Fetch tasks, as functions of arrays.

What Fetch observes lags its qpos by a substep, and so cannot be computed from a stored state. The
observation is therefore kept in `userdata`, and the gripper's lagging pose in the mocap body.
"""

from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from demograft.base.goals import DESIRED, OWN
from demograft.simulation.batched.task import Fields, Substeps
from demograft.simulation.mujoco_state import state_of
from demograft.simulation.robots.goal_task import GoalTask, goal_observation
from demograft.trajectories.schema import Rows

REACH = 0.05  # metres that the mocap body leads the gripper by, at an action of 1
DOWNWARDS = np.array([1.0, 0, 1, 0])  # is added to the gripper's quaternion
# Columns of the "observation" key, in a task with an object.
GRIPPER, OBJECT, FINGERS, ANGLES = slice(0, 3), slice(3, 6), slice(9, 11), slice(11, 14)
WRIST = "robot0:gripper_link"
FINGER_JOINTS = ("robot0:r_gripper_finger_joint", "robot0:l_gripper_finger_joint")


class Fetch(GoalTask):
    derived = ("xpos", "xquat", "site_xpos", "site_xmat", "cdof", "subtree_com")

    frame_skip: Substeps = 20

    @cached_property
    def model(self) -> mujoco.MjModel:
        model = self.compiled(self.env.fullpath, 3 + self.env.observation_space[OWN].shape[0])
        model.eq_data[:] = self.env.model.eq_data
        return model

    @property
    def forwards(self) -> bool:
        return bool(self.env.block_gripper)

    def reset(self, rng: np.random.Generator) -> Fields:
        seen, data = self.first_observation(rng), self.env.data
        return {
            "qpos": data.qpos.copy(),
            "qvel": data.qvel.copy(),
            "mocap_pos": data.body(WRIST).xpos[None].copy(),
            "mocap_quat": data.body(WRIST).xquat[None].copy(),
            "userdata": np.concatenate([seen[DESIRED], seen[OWN]]),
        }

    def prepare(self, action: Any, now: Fields) -> Fields:
        return {
            "mocap_pos": now["mocap_pos"] + REACH * action[:, None, :3],
            "mocap_quat": now["mocap_quat"] + DOWNWARDS,
        }

    def control(self, action: Any, now: Fields) -> np.ndarray:
        moved = self.model.jnt_qposadr[self.model.actuator_trnid[:, 0]]
        return now["qpos"][:, moved] + action[:, 3:] * (not self.env.block_gripper)

    def update(self, action: Any, now: Fields) -> Fields:
        qpos, wrist = now["qpos"].copy(), [self.model.body(WRIST).id]
        if self.env.block_gripper:
            qpos[:, self._fingers] = 0
        return {
            "qpos": qpos,
            "mocap_pos": now["xpos"][:, wrist],
            "mocap_quat": now["xquat"][:, wrist],
            "userdata": np.hstack([now["userdata"][:, :3], self._reading({**now, "qpos": qpos})]),
        }

    def observe(self, now: Fields) -> Rows:
        goal, own = np.split(now["userdata"], [3], axis=1)
        return goal_observation(own, own[:, OBJECT if self.env.has_object else GRIPPER], goal)

    def is_reached(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return np.linalg.norm(achieved - desired, axis=1) < self.env.distance_threshold

    def is_feasible(self, goals: np.ndarray) -> np.ndarray:
        """Not below the table's top, where only a fallen object gets."""
        table = self.model.body("table0")
        return goals[:, 2] > table.pos[2] + self.model.geom_size[table.geomadr[0], 2]

    def complete(self, stored: Rows, seen: dict[str, np.ndarray]) -> Rows:
        """From qpos and qvel. The gripper's pose then lacks its lag."""
        data, extras = mujoco.MjData(self.model), stored["simulator_state"].copy()
        for row in np.flatnonzero(np.isnan(extras[:, 0]) & np.isfinite(stored["qpos"]).all(axis=1)):
            data.qpos[:] = stored["qpos"][row]
            mujoco.mj_kinematics(self.model, data)
            lag = seen[OWN][row, GRIPPER] - data.site("robot0:grip").xpos
            data.mocap_pos[:] = data.body(WRIST).xpos + lag
            data.mocap_quat[:] = data.body(WRIST).xquat
            data.userdata[:] = np.concatenate([seen[DESIRED][row], seen[OWN][row]])
            extras[row] = state_of(data)["simulator_state"]
        return stored | {"simulator_state": extras}

    def viewing(self) -> tuple[dict[str, Any], str]:
        return self.env.mujoco_renderer.default_cam_config, "target0"

    @cached_property
    def _fingers(self) -> list[int]:
        """Their places in qpos and in qvel, since no free joint comes before them."""
        return [int(self.model.joint(name).qposadr[0]) for name in FINGER_JOINTS]

    def _reading(self, now: Fields) -> np.ndarray:
        from gymnasium_robotics.utils.rotations import mat2euler

        grip, grip_speed, _ = self._motion(now, "robot0:grip")
        fingers, finger_speed = now["qpos"][:, self._fingers], now["qvel"][:, self._fingers]
        if not self.env.has_object:
            return np.hstack([grip, fingers, grip_speed, finger_speed * self.dt])
        place, speed, spin = self._motion(now, "object0")
        angles = mat2euler(now["site_xmat"][:, self.model.site("object0").id].reshape(-1, 3, 3))
        positions = [grip, place, place - grip, fingers, angles]
        return np.hstack([*positions, speed - grip_speed, spin, grip_speed, finger_speed * self.dt])

    def _motion(self, now: Fields, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A site's position, and how far it moves and turns in a step: its Jacobian × qvel × dt."""
        site = self.model.site(name)
        body, place, dofs = site.bodyid[0], now["site_xpos"][:, site.id], self._chains[name]
        motion = (now["cdof"][:, dofs] * now["qvel"][:, dofs, None]).sum(axis=1) * self.dt
        spin, arm = motion[:, :3], place - now["subtree_com"][:, self.model.body_rootid[body]]
        return place, motion[:, 3:] + np.cross(spin, arm), spin

    @cached_property
    def _chains(self) -> dict[str, list[int]]:
        """The degrees of freedom that move each site."""
        model, chains = self.model, {}
        for site in map(model.site, range(model.nsite)):
            bodies = [site.bodyid[0]]
            while bodies[-1]:
                bodies.append(model.body_parentid[bodies[-1]])
            chains[site.name] = np.flatnonzero(np.isin(model.dof_bodyid, bodies)).tolist()
        return chains
