"""The actor and the critic: deterministic policy gradients, held near the successful actions."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from demograft.base.settings import BatchSize, Count, Share, Steps
from demograft.learning.buffers.replay import Transitions
from demograft.learning.networks.actor import Actor
from demograft.learning.networks.autograd import Tensor, gradients
from demograft.learning.networks.critics import Critic
from demograft.learning.networks.functions import detach, join, to_numpy, with_gradient
from demograft.learning.networks.network import Network
from demograft.learning.networks.weights import Weights
from demograft.learning.off_policy.agent import Agent, Batch, split
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.success.normalizer import ActionNormalizer
from demograft.learning.success.offsets import Offsets
from demograft.learning.success.real_arm import RealArmKeys
from demograft.policies.network import new_mlp
from demograft.policies.policy import Policy
from demograft.simulation.task import Task

LEAST_PULL, PULL_ON_COSTS = 0.25, 0.6  # of a policy that always succeeds; a new one has 1
TARGET_NOISE = 0.2  # on the next action, which smooths the critic as in TD3
CRITIC_WARMUP = 1024  # the first updates, in which only the critic learns
MATURE_CRITIC = 10_000  # updates
SCALE_RATE = 0.01  # of the moving average of the size of the critic's gradient


class ResolvedSettings(RealArmKeys, OffPolicySettings):
    """The loop's settings: the user's, those that the demonstrations give, and these fixed ones."""

    warmup_steps: Steps = 0
    fill_steps: Steps = 0  # the sampler has the demonstrations already
    buffer_size: Count = 150_000
    batch_size: BatchSize = 128
    target_rate: Share = 0.02  # of both Polyak averages, at each update of their networks
    reset_steps: Count
    look_ahead: Steps
    relabelled: Steps


class FeatureActor(Actor):
    """A network that gives the features of actions. Its `policy` is the same as an ordinary one."""

    def __init__(
        self,
        layers: dict[str, np.ndarray],
        offsets: Offsets,
        normalizer: ActionNormalizer,
        noise: float,
        device: str | None,
    ) -> None:
        Network.__init__(self, layers, device)
        self.offsets, self.normalizer, self._noise = offsets, normalizer, noise
        self.policy = self._as_policy(layers)

    def _as_policy(self, layers: dict[str, np.ndarray]) -> Policy:
        return self.normalizer.to_policy(self.offsets.folded(layers), self._noise)

    def sync(self, layers: dict[str, np.ndarray] | None = None) -> None:
        """Give the policy these `layers`, or else the network's own."""
        self.policy.weights |= self._as_policy(layers or self.arrays()).weights


class NormalisedCritic(Critic):
    """Layer normalisation keeps the values of unseen actions bounded (Ball et al., 2023)."""

    def values(self, window: Tensor, action: Tensor, weights: Weights | None = None) -> Tensor:
        return (weights or self.weights).mlp(join([window, action]), "normalised_relu").reshape(-1)


class SuccessAgent(Agent[ResolvedSettings]):
    """Q is the discounted prize for success, so it lies between 0 and 1. The policy that acts and
    is saved is `target_actor`, the Polyak average of the actor, which varies less.

    Stored observations are the networks' inputs, and stored actions are features.
    """

    actor: FeatureActor
    checkpointed = (*Agent.checkpointed, "gradient_size")
    learns_meanwhile = True

    def __init__(
        self, task: Task, settings: ResolvedSettings, rng: np.random.Generator, clone: FeatureActor
    ) -> None:
        self.actor, self.normalizer = clone, clone.normalizer
        super().__init__(task, settings, rng, clone.policy)
        self._first_actor_update = CRITIC_WARMUP
        self.stored_sizes = clone.offsets.size, self.normalizer.size
        self._bounds = clone.tensor(self.normalizer.low), clone.tensor(self.normalizer.high)
        self.layers = self.arrays()  # those that act, as of the last `sync`
        self.gradient_size = np.zeros(())
        self.step_size = np.ones(())  # the factor on the critic's pull, which a guard may lower
        self._pull = 1.0

    def heed(self, success: float, has_costs: bool) -> None:
        """The more often the policy succeeds, the more it has to lose by the critic's errors, which
        are worst at first. But only the critic can lower its costs."""
        least = PULL_ON_COSTS if has_costs else LEAST_PULL
        trust = min(1, int(self.critic.optimiser_steps) / MATURE_CRITIC)
        self._pull = least + (1 - least) * (1 - success) * (1 - (1 - trust) * success)

    def make_networks(self) -> tuple[Actor, Critic]:
        sizes = [self.actor.offsets.size + self.normalizer.size, *self.settings.critic_hidden, 1]
        layers = new_mlp(sizes, self.rng, 0.03)
        # With no bias, a normalised layer would see only the direction of a short input.
        layers["bias.0"][:] = self.rng.normal(0, 2 / np.sqrt(sizes[0]), sizes[1])
        self.actor.forget_momentum()
        return self.actor, NormalisedCritic(layers, self.settings.torch_device)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.actor.arrays(self.target_actor.weights)

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.actor.load(arrays)
        self.target_actor.update(1.0)

    def sync(self) -> None:
        self.layers = self.arrays()
        self.actor.sync(self.layers)

    def to_stored(self, rows: Transitions) -> Transitions:
        seen, following = map(self.actor.offsets, (rows.observation, rows.next_observation))
        action = self.normalizer.encode(rows.action)
        return Transitions(seen, action, rows.reward, following, rows.terminated)

    def batches(
        self, rows: Transitions, discount: np.ndarray, count: int, **extras: Any
    ) -> Iterator[Batch]:
        """The averaged actor hardly moves in a round, so all its actions are computed at once."""
        columns = dict(rows._asdict(), discount=discount * (1 - rows.terminated), **extras)
        tensors = {name: self.actor.tensor(each) for name, each in columns.items()}
        chosen = self.actor.outputs(tensors["next_observation"], self.target_actor.weights)
        chosen = (chosen + TARGET_NOISE * self.standard_normal(chosen)).clip(*self._bounds)
        tensors["next_action"] = self.actor.tensor(self.normalizer.choose(to_numpy(chosen)))
        for parts in split(tensors.values(), count):
            yield Batch(**dict(zip(tensors, parts)))

    def critic_loss(self, batch: Batch) -> Tensor:
        """With one critic and no row weights, this takes fewer calls than the general form."""
        assert batch.next_action is not None
        weights = self.target_critic.weights
        later = self.critic.values(batch.next_observation, batch.next_action, weights).clip(0, 1)
        value = self.critic.values(batch.observation, batch.action)
        return ((value - (batch.reward + batch.discount * later)) ** 2).mean()

    def update(self, batch: Batch, number: int, decay: float) -> Tensor:
        """The learning rates do not decay, since a run that solves its task ends early."""
        return super().update(batch, number, 1.0)

    def update_critics(self, batch: Batch, loss: Tensor, decay: float) -> None:
        super().update_critics(batch, loss, decay)
        self.target_critic.update(self.settings.target_rate)

    def update_targets(self) -> None:
        self.target_actor.update(self.settings.target_rate)

    def actor_loss(self, batch: Batch) -> Tensor:
        """The critic's gradient is scaled to a size of 1, so its balance with the cloning term does
        not depend on the task."""
        assert batch.cloned_action is not None
        output = self.actor.outputs(batch.observation)
        bounded = with_gradient(detach(output).clip(*self._bounds))
        values = self.critic.values(batch.observation, bounded, self.target_critic.weights)
        (gradient,) = gradients(values.sum(), [bounded])
        size = math.sqrt((gradient**2).mean().item())
        rate = SCALE_RATE if self.gradient_size else 1
        self.gradient_size += rate * (size - self.gradient_size)
        pull = float(self._pull * self.step_size / (self.gradient_size + 1e-12))
        cloning = (output[: len(batch.cloned_action)] - batch.cloned_action) ** 2
        beyond = (output - detach(bounded)) ** 2
        pulled = (beyond - pull * gradient * output).mean()
        return pulled + self.settings.clone_weight / 2 * cloning.mean()
