"""goalGAIL's discriminator (Ding et al., 2019). D is the chance that a step was demonstrated."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from demograft.learning.hindsight.settings import GoalGAILSettings
from demograft.learning.off_policy.agent import Agent
from demograft.learning.replay import Transitions
from demograft.learning.tensors import Trainable
from demograft.policies.network import mlp, new_mlp


class Discriminator(Trainable):
    def __init__(self, agent: Agent[GoalGAILSettings]) -> None:
        self._agent, self._settings, policy = agent, agent.settings, agent.policy
        self._by_action = self._settings.discriminator_input == "action"
        seen = policy.input_size * policy.architecture.encoder.seq_len
        inputs = seen + (policy.task.action_size if self._by_action else seen)
        layers = new_mlp([inputs, *self._settings.discriminator_hidden, 1], agent.rng, 0.1)
        super().__init__(layers, self._settings.device)

    def learn(self, shown: Transitions, own: Transitions) -> float:
        """One step, on equally many rows of each. Gives the loss without its penalty."""
        first, second, penalty = self._inputs(shown), self._inputs(own), 0.0
        loss = -logsigmoid(self._logits(first)).mean() - logsigmoid(-self._logits(second)).mean()
        if weight := self._settings.gradient_penalty:
            between = first.lerp(second, self.tensor(self._agent.rng.random((len(first), 1))))
            logits = self._logits(between.requires_grad_())
            (slope,) = torch.autograd.grad(logits.sum(), between, create_graph=True)
            penalty = weight * (slope.norm(dim=1) - 1).square().mean()
        self.descend(loss + penalty, self._settings.discriminator_learning_rate)
        return loss.item()

    @torch.no_grad()
    def reward(self, rows: Transitions) -> np.ndarray:
        """clip(log D, ±bound)"""
        log_d = logsigmoid(self._logits(self._inputs(rows)))
        return log_d.clamp(min=-self._settings.gail_bound).cpu().numpy()

    def _inputs(self, rows: Transitions) -> Tensor:
        """The observation holds the goal."""
        unit, normalise = self._agent.policy.unit, self._agent.policy.normalise
        then = unit(rows.action) if self._by_action else normalise(rows.next_observation)
        return self.tensor(np.hstack([normalise(rows.observation), then]))

    def _logits(self, inputs: Tensor) -> Tensor:
        return mlp(self.weights, inputs, "tanh", torch)[:, 0]
