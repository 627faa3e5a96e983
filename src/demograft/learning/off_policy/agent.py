"""What an off-policy algorithm is: a policy, its critics, and an update of both from a batch."""

from collections.abc import Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.replay import Transitions
from demograft.learning.tensors import Actor
from demograft.learning.twin_critic import SlowCopy, TwinCritic, bootstrap, squared_error
from demograft.policies.impedance import Impedance
from demograft.policies.policy import Policy
from demograft.simulation.task import Task

S = TypeVar("S", bound=OffPolicySettings)
CRITICS_ALONE = 1000  # updates, in a run that starts from a policy and so has no critics for it


class Batch(NamedTuple):
    """Each is (n, ...). Observations are normalised windows, and the actions' bounds are ±1."""

    observation: Tensor
    action: Tensor
    reward: Tensor  # or (2, n), where two rewards have critics of their own
    next_observation: Tensor
    terminated: Tensor
    discount: Tensor  # γ to the power of the steps between the observations
    weight: Tensor | None = None  # in the critics' loss
    cloned: Tensor | None = None  # the weight of the actor's distance from the stored action
    second_share: float = 0.0  # of the second reward, in what the actor maximises


class Agent(Generic[S]):
    stochastic = False  # the critics value the policy with its noise
    twins = 2

    def __init__(
        self, task: Task, settings: S, rng: np.random.Generator, start: Policy | None = None
    ) -> None:
        self.settings, self.rng = settings, rng
        limits, robot = (settings.max_stiffness, settings.max_damping), task.robot
        self.policy = start or Policy.new(
            task.spec,
            settings.hidden,
            settings.log_std,
            rng,
            impedance=Impedance.of(robot, *limits) if settings.impedance and robot else None,
            **settings.architecture(),
        )
        self._first_improvement = CRITICS_ALONE if start else 0
        where, sets = (settings.device, settings.precision), (self.twins, settings.separate_rewards)
        self.actor = Actor(self.policy, *where)
        self.critic = TwinCritic(self.policy, settings.critic_hidden, rng, *where, *sets)
        self.slow_critic, self.slow_actor = SlowCopy(self.critic), SlowCopy(self.actor)

    def sync(self) -> None:
        """Bring the policy up to date with what has been learned."""
        self.actor.sync()

    def next_values(self, batch: Batch) -> Tensor:
        """What each slow critic says follows the batch."""
        raise NotImplementedError

    def actor_loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def critic_loss(self, batch: Batch) -> Tensor:
        target = bootstrap(batch.reward, batch.terminated, self.next_values(batch), batch.discount)
        values = self.critic.values(batch.observation, batch.action)
        self._latest = values.detach(), target
        return self.error(values, target, batch.weight)

    def error(self, values: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        return squared_error(values, target, weight)

    def td_errors(self) -> np.ndarray:
        """|δ| of each row of the latest batch, as the mean over the critics."""
        values, target = self._latest
        return (values - target).abs().flatten(0, -2).mean(0).cpu().numpy()

    def update(self, batch: Batch, number: int, decay: float) -> Tensor:
        """The `number`th update, with the learning rates times `decay`. Gives the critics' loss."""
        settings, loss = self.settings, self.critic_loss(batch)
        self.teach_critics(batch, loss, decay)
        if number % settings.policy_delay == 0:
            if number >= self._first_improvement:
                self.actor.descend(self.actor_loss(batch), settings.learning_rate * decay)
            self.slow_actor.follow(settings.target_rate)
            self.slow_critic.follow(settings.target_rate)
        return loss

    def teach_critics(self, batch: Batch, loss: Tensor, decay: float) -> None:
        self.critic.descend(loss, self.settings.critic_learning_rate * decay)

    def worth(self, batch: Batch, action: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        """(critics, n): what the actor's `action` is worth, less the cost of not cloning."""
        values = _mixed(self.critic.values(batch.observation, action, weights), batch)
        if batch.cloned is None:
            return values
        # Only where the stored action seems the better one (Nair et al., 2018).
        better = _mixed(self._latest[0], batch)[0] > values[0]
        return values - batch.cloned * better * (action - batch.action).square().sum(1)

    def bonus(self, window: np.ndarray, sample: np.ndarray) -> np.ndarray | float:
        """What the critics count beside the scaled reward, for the policy's `sample`."""
        return 0.0

    def figures(self) -> dict[str, float]:
        """For the learning curve."""
        return {}

    def inputs(self, window: np.ndarray, output: np.ndarray) -> tuple[Tensor, Tensor]:
        """Stored values as the critics take them."""
        tensor, policy = self.actor.tensor, self.policy
        return tensor(policy.normalise(window)), tensor(policy.unit(output))

    def batches(self, rows: Transitions, discount: np.ndarray, count: int) -> Iterator[Batch]:
        """Stored `rows` as `count` batches. Their rewards are (n,) or (n, 2)."""
        following = self.policy.normalise(rows.next_observation)
        rest = rows.reward * self.settings.reward_scale, following, rows.terminated, discount
        columns = *self.inputs(rows.observation, rows.action), *map(self.actor.tensor, rest)
        for seen, action, reward, *more in zip(*(each.tensor_split(count) for each in columns)):
            yield Batch(seen, action, reward.t(), *more)

    def normal(self, like: Tensor) -> Tensor:
        return self.actor.tensor(self.rng.standard_normal(like.shape, np.float32))

    def memory(self) -> dict[str, Any]:
        networks = self.actor.memory("actor") | self.critic.memory("critic")
        return networks | self.slow_critic.memory("slow_critic") | self.slow_actor.memory("slow")


def _mixed(values: Tensor, batch: Batch) -> Tensor:
    """(1 − w)Q₁ + wQ₂, where these are the values of two rewards."""
    return values if values.ndim == 2 else values[:, 0].lerp(values[:, 1], batch.second_share)
