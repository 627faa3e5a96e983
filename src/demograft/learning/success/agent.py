"""The actor and the critic: deterministic policy gradients, held near the successful actions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm, mse_loss

from demograft.base.settings import BatchSize, Count, Share, Steps
from demograft.learning.buffers.replay import Transitions
from demograft.learning.curriculum.starts import HOLD_STEPS
from demograft.learning.networks.actor import Actor
from demograft.learning.networks.critics import Critic
from demograft.learning.networks.network import Network, Weights
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.settings import OffPolicySettings, UpdateRatio
from demograft.learning.success.normalizer import ActionNormalizer
from demograft.policies.network import linear, mlp, new_mlp
from demograft.simulation.task import Task

TARGET_NOISE = 0.2  # on the next action, which smooths the critic as in TD3
CRITIC_WARMUP = 1024  # the first updates, in which only the critic learns
SCALE_RATE = 0.01  # of the moving average of the size of the critic's gradient


class ResolvedSettings(OffPolicySettings):
    """The loop's settings: the user's, those that the demonstrations give, and these fixed ones."""

    update_ratio: UpdateRatio = 0.25
    warmup_steps: Steps = 0
    fill_steps: Steps = 0  # the sampler has the demonstrations already
    buffer_size: Count = 150_000
    batch_size: BatchSize = 128
    target_rate: Share = 0.02  # of both Polyak averages, at each update of their networks
    reset_steps: Count
    look_ahead: Steps

    @property
    def whole_episodes(self) -> bool:
        return True

    def longest_episode(self, task: Task) -> int:
        longest = max(self.reset_steps, self.branch_steps or 0) + HOLD_STEPS
        return min(longest, super().longest_episode(task))


class FeatureActor(Actor):
    """A network that gives the features of actions. Its `policy` is the same as an ordinary one."""

    def __init__(
        self, layers: dict[str, np.ndarray], normalizer: ActionNormalizer, noise: float, device: str
    ) -> None:
        Network.__init__(self, layers, device)
        self.normalizer, self._noise = normalizer, noise
        self.policy = normalizer.to_policy(layers, noise)

    def sync(self, layers: dict[str, np.ndarray] | None = None) -> None:
        """Give the policy these `layers`, or else the network's own."""
        self.policy.weights |= self.normalizer.to_policy(
            layers or self.arrays(), self._noise
        ).weights

    def outputs(self, normalised: Tensor) -> Tensor:
        return mlp(self.weights, normalised, "tanh", torch)


class NormalisedCritic(Critic):
    """Layer normalisation keeps the values of unseen actions bounded (Ball et al., 2023)."""

    def values(self, window: Tensor, action: Tensor, weights: Weights | None = None) -> Tensor:
        weights = weights or self.weights
        x, last = torch.cat([window, action], 1), len(weights) // 2 - 1
        for layer in range(last):
            x = linear(weights, layer, x, torch)
            x = layer_norm(x, x.shape[1:]).relu()
        return linear(weights, last, x, torch).squeeze(1)


class SuccessAgent(Agent[ResolvedSettings]):
    """Q is the discounted prize for success, so it lies between 0 and 1. The policy that acts and
    is saved is `target_actor`, the Polyak average of the actor, which varies less.

    Stored observations are normalised, and stored actions are features.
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
        self.stored_sizes = self.policy.input_size, self.normalizer.size
        self._bounds = clone.tensor(self.normalizer.low), clone.tensor(self.normalizer.high)
        self.layers = self.arrays()  # those that act, as of the last `sync`
        self.gradient_size = np.zeros(())
        self.step_size = np.ones(())  # the factor on the critic's pull, which a guard may lower

    def make_networks(self) -> tuple[Actor, Critic]:
        sizes = [self.policy.input_size + self.normalizer.size, *self.settings.critic_hidden, 1]
        layers = new_mlp(sizes, self.rng, 0.03)
        # With no bias, a normalised layer would see only the direction of a short input.
        layers["bias.0"][:] = self.rng.normal(0, 2 / np.sqrt(sizes[0]), sizes[1])
        self.actor.forget_momentum()
        return self.actor, NormalisedCritic(layers, self.settings.device)

    def arrays(self) -> dict[str, np.ndarray]:
        return {k: each.cpu().numpy().copy() for k, each in self.target_actor.weights.items()}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.actor.load(arrays)
        self.target_actor.update(1.0)

    def sync(self) -> None:
        self.layers = self.arrays()
        self.actor.sync(self.layers)

    def to_stored(self, rows: Transitions) -> Transitions:
        seen, following = map(self.policy.normalise, (rows.observation, rows.next_observation))
        action = self.normalizer.encode(rows.action)
        return Transitions(seen, action, rows.reward, following, rows.terminated)

    def batches(
        self, rows: Transitions, discount: np.ndarray, count: int, **extras: Any
    ) -> Iterator[Batch]:
        """The averaged actor hardly moves in a round, so all its actions are computed at once."""
        columns = dict(rows._asdict(), discount=discount * (1 - rows.terminated), **extras)
        tensors = {name: self.actor.tensor(each) for name, each in columns.items()}
        chosen = mlp(self.target_actor.weights, tensors["next_observation"], "tanh", torch)
        chosen += TARGET_NOISE * self.standard_normal(chosen)
        tensors["next_action"] = self.normalizer.choose(chosen.clamp(*self._bounds))
        for parts in zip(*(each.tensor_split(count) for each in tensors.values())):
            yield Batch(**dict(zip(tensors, parts)))

    def critic_loss(self, batch: Batch) -> Tensor:
        """With one critic and no row weights, this takes fewer calls than the general form."""
        assert batch.next_action is not None
        weights = self.target_critic.weights
        later = self.critic.values(batch.next_observation, batch.next_action, weights).clamp_(0, 1)
        value = self.critic.values(batch.observation, batch.action)
        return mse_loss(value, batch.reward + batch.discount * later)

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
        bounded = output.detach().clamp(*self._bounds).requires_grad_()
        values = self.critic.values(batch.observation, bounded, self.target_critic.weights)
        (gradient,) = torch.autograd.grad(values.sum(), bounded)
        size, rate = gradient.square().mean().sqrt().item(), SCALE_RATE if self.gradient_size else 1
        self.gradient_size += rate * (size - self.gradient_size)
        pull = float(self.step_size / (self.gradient_size + 1e-12))
        cloning = mse_loss(output[: len(batch.cloned_action)], batch.cloned_action) / 2
        beyond = mse_loss(output, bounded.detach())
        return self.settings.clone_weight * cloning + beyond - pull * (gradient * output).mean()
