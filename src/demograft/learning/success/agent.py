"""The actor and the critic: deterministic policy gradients, held near the successful actions."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from demograft.learning.buffers.replay import Transitions
from demograft.learning.checkpoints import Stateful
from demograft.learning.networks.network import Network, TargetNetwork, Weights
from demograft.learning.success.features import ActionFeatures
from demograft.learning.success.settings import Plan
from demograft.policies.network import linear, mlp, new_mlp

TARGET_RATE = 0.02  # of both Polyak averages, at each update of their networks
TARGET_NOISE = 0.2  # on the next action, which smooths the critic as in TD3
POLICY_DELAY = 2
SCALE_RATE = 0.01  # of the moving average of the size of the critic's gradient


def q_values(weights: Weights, observation: Tensor, features: Tensor) -> Tensor:
    """Layer normalisation keeps the values of unseen actions bounded (Ball et al., 2023)."""
    x, last = torch.cat([observation, features], 1), len(weights) // 2 - 1
    for layer in range(last):
        x = linear(weights, layer, x, torch)
        x = layer_norm(x, x.shape[1:]).relu()
    return linear(weights, last, x, torch)[:, 0]


class SuccessAgent(Stateful):
    """Q is the discounted prize for success, so it lies between 0 and 1. The policy that acts and
    is saved is `average`, the Polyak average of the actor, which varies less."""

    checkpointed = ("actor", "average", "critic", "target_critic", "gradient_size", "step_size")

    def __init__(
        self,
        plan: Plan,
        features: ActionFeatures,
        clone: dict[str, np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self._plan, self._features = plan, features
        sizes = [len(clone["weight.0"]) + features.size, *plan.critic_hidden, 1]
        self.actor = Network(clone, plan.device)
        layers = new_mlp(sizes, rng, 0.03)
        # With no bias, a normalised layer would see only the direction of a short input.
        layers["bias.0"][:] = rng.normal(0, 2 / np.sqrt(sizes[0]), sizes[1])
        self.critic = Network(layers, plan.device)
        self.average, self.target_critic = TargetNetwork(self.actor), TargetNetwork(self.critic)
        self._bounds = self.actor.tensor(features.low), self.actor.tensor(features.high)
        self.gradient_size = np.zeros(())
        self.step_size = np.ones(())  # the factor on the critic's pull, which the guard may lower

    def layers(self) -> dict[str, np.ndarray]:
        """Return a copy of the averaged actor's weights."""
        return {k: each.cpu().numpy().copy() for k, each in self.average.weights.items()}

    def update(self, batches: Transitions, noise: np.ndarray, critic_only: bool) -> float:
        """Make an update for each of the `batches`, and return the critic's last loss. `noise` is
        standard normal, with the shape of their action features."""
        size, plan = self._features.size, self._plan
        seen, actions, reward, following, terminated = map(self.actor.tensor, batches)
        # The averaged actor hardly moves within a round, so all its actions are computed at once.
        chosen = mlp(self.average.weights, following.flatten(0, 1), "tanh", torch)
        chosen += TARGET_NOISE * self.actor.tensor(noise).flatten(0, 1)
        chosen = self._features.choose(chosen.clamp(*self._bounds)).view(noise.shape)
        for k in range(len(seen)):
            next_value = q_values(self.target_critic.weights, following[k], chosen[k]).clamp(0, 1)
            target = reward[k] + (1 - terminated[k]) * next_value
            value = q_values(self.critic.weights, seen[k], actions[k, :, :size])
            loss = (value - target).square().mean()
            self.critic.optimiser_step(loss, plan.critic_learning_rate)
            self.target_critic.update(TARGET_RATE)
            if not critic_only and k % POLICY_DELAY == 0:
                cloned = actions[k, : seen.shape[1] // 2, size:]
                self.actor.optimiser_step(self._actor_loss(seen[k], cloned), plan.learning_rate)
                self.average.update(TARGET_RATE)
        return loss.item()

    def _actor_loss(self, observation: Tensor, cloned: Tensor) -> Tensor:
        """The critic's gradient is scaled to a size of 1, so its balance with the cloning term does
        not depend on the task. `cloned` holds the successful actions of the first rows."""
        output = mlp(self.actor.weights, observation, "tanh", torch)
        bounded = output.detach().clamp(*self._bounds).requires_grad_()
        values = q_values(self.target_critic.weights, observation, bounded)
        (gradient,) = torch.autograd.grad(values.sum(), bounded)
        size = gradient.square().mean().sqrt().item()
        self.gradient_size += (SCALE_RATE if self.gradient_size else 1) * (
            size - self.gradient_size
        )
        pull = float(self.step_size / (self.gradient_size + 1e-12))
        cloning = (output[: len(cloned)] - cloned).square().mean() / 2
        beyond = (output - bounded.detach()).square().mean()
        return self._plan.clone_weight * cloning + beyond - pull * (gradient * output).mean()

    def go_back(self, layers: dict[str, np.ndarray]) -> None:
        """Give the actor and its average these weights."""
        self.actor.load(layers)
        self.average.update(1.0)
