"""What Gymnasium's locomotion tasks share. Their state can be recovered from an observation."""

from functools import cached_property
from importlib.resources import files
from typing import Annotated, ClassVar

import mujoco
import numpy as np
from pydantic import Field

from demograft.simulation.batched.task import BatchedTask, Fields, Substeps

Bound = Annotated[float, Field(allow_inf_nan=True)]
Range = tuple[Bound, Bound]
Scale = Annotated[float, Field(ge=0)]


class Robot(BatchedTask):
    """The fields are Gymnasium's constructor arguments, and `xml` is among its assets."""

    version: ClassVar[int] = 5
    root_size: ClassVar[int] = 1  # leading positions that the observation leaves out
    velocity_limit: ClassVar[float] = np.inf  # observed velocities are clipped to this
    normal_reset_velocity: ClassVar[bool] = False

    frame_skip: Substeps = 4
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float
    reset_noise_scale: Scale
    exclude_current_positions_from_observation: bool = True

    @cached_property
    def model(self) -> mujoco.MjModel:
        path = files("gymnasium") / "envs/mujoco/assets" / str(self.xml)
        model = mujoco.MjModel.from_xml_path(str(path))
        if not (model.geom_contype.any() or model.npair):  # nothing can collide, so do not look
            model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        return model

    @property
    def hidden_size(self) -> int:
        return self.root_size * self.exclude_current_positions_from_observation

    @property
    def position_size(self) -> int:
        return int(self.model.nq) - self.hidden_size

    @property
    def state_size(self) -> int:
        """The leading observation columns that are positions and velocities."""
        return self.position_size + int(self.model.nv)

    @property
    def contact_size(self) -> int:
        """The trailing observation columns that are contact forces."""
        return 0

    def reset(self, rng: np.random.Generator) -> Fields:
        """Draws the same numbers in the same order as Gymnasium's `reset`."""
        scale, model = self.reset_noise_scale, self.model
        qpos = model.qpos0 + rng.uniform(-scale, scale, model.nq)
        if self.normal_reset_velocity:
            return {"qpos": qpos, "qvel": scale * rng.standard_normal(model.nv)}
        return {"qpos": qpos, "qvel": rng.uniform(-scale, scale, model.nv)}

    def looks_initial(self, observation: np.ndarray) -> np.ndarray:
        """Which rows could be the result of a reset."""
        qpos, qvel = self.recover(observation)
        scale = self.reset_noise_scale + 1e-6
        still = np.abs(qvel).max(axis=1) <= 5 * scale
        return still & (np.abs(qpos - self.model.qpos0).max(axis=1) <= 2 * scale)

    def observe(self, now: Fields) -> np.ndarray:
        return self.observe_state(now["qpos"], now["qvel"])

    def observe_state(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        velocity = qvel.clip(-self.velocity_limit, self.velocity_limit)
        return np.concatenate([qpos[:, self.hidden_size :], velocity], axis=1)

    def recover(self, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `qpos` and `qvel` behind each observation, with the hidden root position at 0."""
        qpos = np.zeros((len(observation), self.model.nq))
        qpos[:, self.hidden_size :] = observation[:, : self.position_size]
        return qpos, observation[:, self.position_size : self.state_size].astype(np.float64)

    def joint_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The observation's columns of each actuator's joint angle, and of its velocity."""
        model, joints = self.model, self.model.actuator_trnid[:, 0]
        positions = model.jnt_qposadr[joints] - self.hidden_size
        return positions, self.position_size + model.jnt_dofadr[joints]

    def columns_from(self, width: int) -> np.ndarray | None:
        """Where our observation's columns are in another version's rows of this `width`."""
        return None

    def forward_position(self, now: Fields) -> np.ndarray:
        return now["qpos"][:, 0]

    def reward(self, before: Fields, action: np.ndarray, now: Fields) -> np.ndarray:
        dt = self.model.opt.timestep * self.frame_skip
        speed = (self.forward_position(now) - self.forward_position(before)) / dt
        return self.forward_reward_weight * speed + self.alive_bonus(now) - self.cost(action, now)

    def alive_bonus(self, now: Fields) -> np.ndarray | float:
        return 0.0

    def cost(self, action: np.ndarray, now: Fields) -> np.ndarray:
        return self.ctrl_cost_weight * np.square(action).sum(axis=1)

    @property
    def can_terminate(self) -> bool:
        return False


class FallingRobot(Robot):
    """A robot that is paid for staying healthy, and whose episode ends when it is not."""

    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True

    def healthy(self, now: Fields) -> np.ndarray:
        raise NotImplementedError

    def alive_bonus(self, now: Fields) -> np.ndarray:
        # v4 also pays for the step that ends the episode.
        always = self.version == 4 and self.terminate_when_unhealthy
        return (self.healthy(now) | always) * self.healthy_reward

    def terminated(self, now: Fields) -> np.ndarray:
        return ~self.healthy(now) & self.terminate_when_unhealthy

    @property
    def can_terminate(self) -> bool:
        return self.terminate_when_unhealthy


def within(values: np.ndarray, limits: Range) -> np.ndarray:
    return (limits[0] < values) & (values < limits[1])
