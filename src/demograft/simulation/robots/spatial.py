"""Ant and Humanoid, which also observe contact forces and other derived quantities."""

import numpy as np
from pydantic import field_validator

from demograft.simulation.batched.task import Fields, Substeps
from demograft.simulation.robots.robot import FallingRobot, Range, Scale, within


class SpatialRobot(FallingRobot):
    root_size = 2

    frame_skip: Substeps = 5

    def extras(self) -> dict[str, int]:
        """The derived fields observed after the state, each with how many leading rows it skips."""
        raise NotImplementedError

    def old_extras(self) -> tuple[str, ...]:
        """The fields that versions 2 and 3 observed, whole."""
        raise NotImplementedError

    @property
    def contact_size(self) -> int:
        return 6 * int(self.model.nbody - self.extras().get("cfrc_ext", self.model.nbody))

    def observe(self, now: Fields) -> np.ndarray:
        extras = [now[name][:, skip:] for name, skip in self.extras().items()]
        flat = [extra.reshape(len(extra), np.prod(extra.shape[1:])) for extra in extras]
        return np.concatenate([super().observe(now), *flat], axis=1)

    def columns_from(self, width: int) -> np.ndarray | None:
        bodies = self.model.nbody
        shapes = {"cinert": (bodies, 10), "qfrc_actuator": (self.model.nv, 1)}
        old, end = {}, self.state_size
        for name in self.old_extras():
            rows, columns = shapes.get(name, (bodies, 6))
            old[name] = end + np.arange(rows * columns).reshape(rows, columns)
            end += rows * columns
        if width != end:
            return None
        kept = [old[name][skip:].ravel() for name, skip in self.extras().items()]
        return np.concatenate([np.arange(self.state_size), *kept])


class AntBase(SpatialRobot):
    xml = "ant.xml"
    normal_reset_velocity = True
    derived = ("xpos", "cfrc_ext")

    ctrl_cost_weight: float = 0.5
    contact_cost_weight: float = 5e-4
    reset_noise_scale: Scale = 0.1
    healthy_z_range: Range = (0.2, 1.0)
    contact_force_range: Range = (-1.0, 1.0)

    def old_extras(self) -> tuple[str, ...]:
        return ("cfrc_ext",)

    def observe(self, now: Fields) -> np.ndarray:
        return super().observe({**now, "cfrc_ext": now["cfrc_ext"].clip(*self.contact_force_range)})

    def forward_position(self, now: Fields) -> np.ndarray:
        return now["xpos"][:, 1, 0]

    def contact_cost(self, now: Fields) -> np.ndarray:
        forces = now["cfrc_ext"].clip(*self.contact_force_range)
        return self.contact_cost_weight * np.square(forces).sum(axis=(1, 2))

    def healthy(self, now: Fields) -> np.ndarray:
        height = now["qpos"][:, 2]
        return (self.healthy_z_range[0] <= height) & (height <= self.healthy_z_range[1])


class Ant(AntBase):
    include_cfrc_ext_in_observation: bool = True

    def extras(self) -> dict[str, int]:
        return {"cfrc_ext": 1} if self.include_cfrc_ext_in_observation else {}

    def cost(self, action: np.ndarray, now: Fields) -> np.ndarray:
        return super().cost(action, now) + self.contact_cost(now)


class AntV4(AntBase):
    version = 4

    use_contact_forces: bool = False

    @field_validator("forward_reward_weight")
    @classmethod
    def _not_in_v4(cls, value: float) -> float:
        raise ValueError("Ant takes this argument from v5 on")

    def extras(self) -> dict[str, int]:
        return {"cfrc_ext": 0} if self.use_contact_forces else {}

    def cost(self, action: np.ndarray, now: Fields) -> np.ndarray:
        return super().cost(action, now) + self.use_contact_forces * self.contact_cost(now)


class HumanoidBase(SpatialRobot):
    xml = "humanoid.xml"
    derived = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")

    forward_reward_weight: float = 1.25
    ctrl_cost_weight: float = 0.1
    healthy_reward: float = 5.0
    reset_noise_scale: Scale = 0.01
    healthy_z_range: Range = (1.0, 2.0)

    def old_extras(self) -> tuple[str, ...]:
        return self.derived[1:]

    def forward_position(self, now: Fields) -> np.ndarray:
        mass = self.model.body_mass
        return (now["xipos"][:, :, 0] * mass).sum(axis=1) / mass.sum()

    def cost(self, action: np.ndarray, now: Fields) -> np.ndarray:
        return super().cost(action.astype(np.float64), now)

    def healthy(self, now: Fields) -> np.ndarray:
        return within(now["qpos"][:, 2], self.healthy_z_range)


class Humanoid(HumanoidBase):
    contact_cost_weight: float = 5e-7
    contact_cost_range: Range = (-np.inf, 10.0)
    include_cinert_in_observation: bool = True
    include_cvel_in_observation: bool = True
    include_qfrc_actuator_in_observation: bool = True
    include_cfrc_ext_in_observation: bool = True

    def extras(self) -> dict[str, int]:
        skips = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}
        return {
            k: skip for k, skip in skips.items() if getattr(self, f"include_{k}_in_observation")
        }

    def cost(self, action: np.ndarray, now: Fields) -> np.ndarray:
        contact = self.contact_cost_weight * np.square(now["cfrc_ext"]).sum(axis=(1, 2))
        return super().cost(action, now) + contact.clip(*self.contact_cost_range)


class HumanoidV4(HumanoidBase):
    version = 4

    def extras(self) -> dict[str, int]:
        return dict.fromkeys(self.old_extras(), 0)
