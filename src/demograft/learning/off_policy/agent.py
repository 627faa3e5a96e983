"""What an off-policy algorithm is: a policy, its critics, and an update of both from a batch."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from gymnasium.spaces import Box

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.learning.buffers.replay import Transitions
from demograft.learning.checkpoints import Stateful
from demograft.learning.networks.actor import Actor
from demograft.learning.networks.autograd import Tensor
from demograft.learning.networks.critics import Critic, TwinCritic
from demograft.learning.networks.functions import detach, minimum, to_numpy
from demograft.learning.networks.network import TargetNetwork
from demograft.learning.networks.weights import Weights
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.policies.policy import Policy
from demograft.simulation.task import Task

S = TypeVar("S", bound=OffPolicySettings)
# A policy that is continued comes without critics, so these first updates train only the critics.
CRITIC_WARMUP = 1000


class Batch(NamedTuple):
    """Each tensor is (batch, ...). Observations are normalised, and actions lie within ±1."""

    observation: Tensor
    action: Tensor
    reward: Tensor  # (2, batch) where two rewards have critics of their own
    next_observation: Tensor
    terminated: Tensor
    discount: Tensor  # γ to the power of the steps between the two observations
    weight: Tensor | None = None  # each row's weight in the critics' loss
    clone_weight: Tensor | None = None  # each row's weight in the cloning term
    cloned_action: Tensor | None = None  # what the first rows' actions are drawn towards
    next_action: Tensor | None = None  # where that is computed for many batches at once
    second_share: float = 0.0  # the second reward's share of what the actor maximises


def require_box(task: Task) -> None:
    actions = task.spec.actions
    if not all(isinstance(each, Box) and each.is_bounded() for each in spaces.leaves(actions)):
        raise DemograftError(
            f"{task.spec.env}: has the actions {actions}, and this algorithm needs continuous, "
            "bounded ones. Use bc, ppo or graft."
        )


def td_target(batch: Batch, next_values: Tensor) -> Tensor:
    """Return y = r + γ(1 − terminated)·min(Q₁′, Q₂′)."""
    lowest = minimum(next_values[0], next_values[-1])
    return batch.reward + batch.discount * (1 - batch.terminated) * lowest


class Agent(Stateful, Generic[S]):
    checkpointed: tuple[str, ...] = ("actor", "critic", "target_actor", "target_critic")
    stochastic = False  # whether the critics value the policy with its noise
    twins = 2
    # Whether it learns while the simulations step. Each side then has only what the other had
    # finished before the round, so that the result is the same on any number of cores.
    learns_meanwhile = False

    def __init__(
        self, task: Task, settings: S, rng: np.random.Generator, start: Policy | None = None
    ) -> None:
        self.settings, self.rng = settings, rng
        self.policy = start or Policy.new(task.spec, rng=rng, **settings.architecture(task))
        self._first_actor_update = CRITIC_WARMUP if start else 0
        self.actor, self.critic = self.make_networks()
        self.target_actor, self.target_critic = map(TargetNetwork, (self.actor, self.critic))
        # The widths of an observation and of an action in the replay buffer.
        self.stored_sizes = self.policy.window_size, spaces.width(self.policy.output_space)

    def make_networks(self) -> tuple[Actor, Critic]:
        actor = Actor(self.policy, self.settings.torch_device, self.settings.precision)
        return actor, TwinCritic(self.policy, self.settings, self.twins, self.rng)

    def sync(self) -> None:
        """Bring the policy up to date with what has been learned."""
        self.actor.sync()

    def next_values(self, batch: Batch) -> Tensor:
        """Return each target critic's value of what follows the batch."""
        raise NotImplementedError

    def actor_loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def critic_loss(self, batch: Batch) -> Tensor:
        target = td_target(batch, self.next_values(batch))
        values = self.critic.values(batch.observation, batch.action)
        self._latest = detach(values), target
        return self.error(values, target, batch.weight)

    def error(self, values: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        """Return the mean of (Q₁ − y)² + (Q₂ − y)², with each row multiplied by its `weight`."""
        squares = (values - target) ** 2
        return (squares if weight is None else squares * weight).sum() / target.shape[-1]

    def td_errors(self) -> np.ndarray:
        """Return |δ| for each row of the latest batch, as the mean over the critics."""
        values, target = self._latest
        return abs(to_numpy(values - target)).reshape(-1, target.shape[-1]).mean(0)

    def update(self, batch: Batch, number: int, decay: float) -> Tensor:
        """Make update `number` with the learning rates times `decay`. Return the critics' loss."""
        settings, loss = self.settings, self.critic_loss(batch)
        self.update_critics(batch, loss, decay)
        if number % settings.policy_delay == 0:
            if number >= self._first_actor_update:
                self.actor.optimiser_step(self.actor_loss(batch), settings.learning_rate * decay)
            self.update_targets()
        return loss

    def update_targets(self) -> None:
        self.target_actor.update(self.settings.target_rate)
        self.target_critic.update(self.settings.target_rate)

    def update_critics(self, batch: Batch, loss: Tensor, decay: float) -> None:
        self.critic.optimiser_step(loss, self.settings.critic_learning_rate * decay)

    def actor_objective(self, batch: Batch, action: Tensor, critics: Weights) -> Tensor:
        """Return Q(s, action) minus the cloning term, with shape (critics, batch). That term counts
        only where the stored action has the higher value (the Q-filter of Nair et al., 2018)."""
        values = _mixed(self.critic.values(batch.observation, action, critics), batch)
        if batch.clone_weight is None:
            return values
        better = _mixed(self._latest[0], batch)[0] > detach(values)[0]
        return values - batch.clone_weight * better * ((action - batch.action) ** 2).sum(1)

    def entropy_bonus(self, window: np.ndarray, sample: np.ndarray) -> np.ndarray | float:
        """Return what the critics count beside the scaled reward, for the policy's `sample`."""
        return 0.0

    def metrics(self) -> dict[str, float]:
        """Return the algorithm's own values for the learning curve."""
        return {}

    def to_stored(self, rows: Transitions) -> Transitions:
        """Return `rows` in the form that the replay buffer holds."""
        return rows

    def normalise(self, stored: np.ndarray) -> np.ndarray:
        return self.policy.normalise(stored)

    def inputs(self, rows: Transitions) -> tuple[Tensor, Tensor]:
        """Return the stored observations and actions as the critics take them."""
        tensor = self.actor.tensor
        return tensor(self.normalise(rows.observation)), tensor(self.policy.unit(rows.action))

    def batches(
        self, rows: Transitions, discount: np.ndarray, count: int, **extras: Any
    ) -> Iterator[Batch]:
        """Split stored `rows` into `count` batches. Their rewards are (n,) or (n, 2)."""
        following = self.normalise(rows.next_observation)
        rest = rows.reward * self.settings.reward_scale, following, rows.terminated, discount
        columns = *self.inputs(rows), *map(self.actor.tensor, rest)
        for seen, action, reward, *more in split(columns, count):
            yield Batch(seen, action, reward.swapaxes(0, -1), *more, **extras)

    def standard_normal(self, like: Tensor) -> Tensor:
        return self.actor.tensor(self.rng.standard_normal(like.shape, np.float32))


def split(columns: Iterable[Tensor], count: int) -> Iterator[tuple[Tensor, ...]]:
    """Yield the `columns` of each of `count` batches of equal size."""
    return zip(*(each.reshape(count, -1, *each.shape[1:]) for each in columns))


def _mixed(values: Tensor, batch: Batch) -> Tensor:
    """Return (1 − w)Q₁ + wQ₂ where those are the values of two rewards, and otherwise `values`."""
    share = batch.second_share
    return values if len(values.shape) == 2 else (1 - share) * values[:, 0] + share * values[:, 1]
