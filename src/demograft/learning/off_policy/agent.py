"""What an off-policy algorithm is: a policy, twin critics, and an update of both from a batch."""

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from demograft.base import spaces
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.tensors import Actor
from demograft.learning.twin_critic import SlowCopy, TwinCritic
from demograft.policies.impedance import Impedance
from demograft.policies.policy import Policy
from demograft.simulation.tasks import Task

S = TypeVar("S", bound=OffPolicySettings)


class Batch(NamedTuple):
    """Each is (n, ...). Observations are normalised windows, and the actions' bounds are ±1."""

    observation: Tensor
    action: Tensor
    reward: Tensor
    next_observation: Tensor
    terminated: Tensor
    discount: Tensor  # γ to the power of the steps between the observations


class Agent(Generic[S]):
    stochastic = False  # the critics value the policy with its noise

    def __init__(
        self, task: Task, settings: S, rng: np.random.Generator, log_std: float, **heads: Any
    ) -> None:
        self.settings, self.rng = settings, rng
        limits = settings.max_stiffness, settings.max_damping
        self.policy = Policy.new(
            task.spec,
            settings.hidden,
            log_std,
            rng,
            activation="relu",
            encoder=settings.window,
            impedance=Impedance.of(task.robot, *limits)
            if settings.impedance and task.robot
            else None,
            **heads,
        )
        where = settings.device, settings.precision
        self.actor = Actor(self.policy, *where)
        self.critic = TwinCritic(self.policy, settings.critic_hidden, rng, *where)
        self.slow_critic = SlowCopy(self.critic)
        low, high = spaces.bounds(self.policy.output_space)
        self._centre, self._half = (low + high) / 2, np.where(low < high, (high - low) / 2, 1)

    def critic_loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def improve_actor(self, batch: Batch, learning_rate: float) -> None:
        raise NotImplementedError

    def update(self, batch: Batch, number: int, decay: float) -> Tensor:
        """The `number`th update, with the learning rates times `decay`. Gives the critics' loss."""
        settings, loss = self.settings, self.critic_loss(batch)
        self.critic.descend(loss, settings.critic_learning_rate * decay)
        if number % settings.policy_delay == 0:
            self.improve_actor(batch, settings.learning_rate * decay)
            self.slow_critic.follow(settings.target_rate)
        return loss

    def bonus(self, window: np.ndarray, sample: np.ndarray) -> np.ndarray | float:
        """What the critics count beside the scaled reward, for the policy's `sample`."""
        return 0.0

    def figures(self) -> dict[str, float]:
        """For the learning curve."""
        return {}

    def inputs(self, window: np.ndarray, output: np.ndarray) -> tuple[Tensor, Tensor]:
        """Stored values as the critics take them."""
        unit = (output - self._centre) / self._half
        return self.actor.tensor(self.policy.normalise(window)), self.actor.tensor(unit)

    def normal(self, like: Tensor) -> Tensor:
        return self.actor.tensor(self.rng.standard_normal(like.shape, np.float32))

    def memory(self) -> dict[str, Any]:
        networks = self.actor.memory("actor") | self.critic.memory("critic")
        return networks | self.slow_critic.memory("slow_critic")
