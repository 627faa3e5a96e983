"""`context_sac`: TESAC, CCM, SaTESAC and SaCCM (Yu et al., 2024), on the off-policy loop.

The LSTM costs far more than an update of SAC. So it reads a batch of whole episodes once, the
agent takes several updates on steps of those, and the gradients that the critics' losses gave the
contexts go back through the episodes together.
"""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from demograft.base.errors import DemograftError
from demograft.base.settings import Count, Positive, Share
from demograft.learning.algorithms.sac import SAC, TemperatureSettings
from demograft.learning.buffers.replay import (
    OpenEpisodes,
    ReplayBuffer,
    Transitions,
    require_memory,
)
from demograft.learning.context import ContextEncoder, EpisodeBatch, contrastive_loss, side_by_side
from demograft.learning.networks.network import TargetNetwork
from demograft.learning.off_policy.agent import Batch
from demograft.learning.off_policy.experience import Experience
from demograft.learning.off_policy.loop import improve
from demograft.learning.rewards.compose import make_reward
from demograft.learning.run import Run
from demograft.learning.settings import Requirements
from demograft.policies.context import Context
from demograft.policies.encoders import EncoderSize
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step
from demograft.simulation.task import Task

CONTRASTED_STEPS = 8  # of each episode, as queries and again as keys
MAX_GRAD_NORM = 1.0  # of the encoder


class ContextSACSettings(TemperatureSettings):
    mode: Literal["tesac", "ccm", "satesac", "saccm"] = "saccm"
    episode_steps: Count | None = 200
    context_size: EncoderSize = 6
    context_memory: EncoderSize = 128  # the LSTM's width
    context_learning_rate: Positive = 2e-3
    context_episodes: Annotated[int, Field(ge=4, le=1024)] = 24  # for each step of the encoder
    context_updates: Annotated[int, Field(ge=1, le=10_000)] = 32  # of the agent, on those episodes
    contrastive_weight: Positive = 0.01
    key_rate: Share = 0.05  # τ of the target encoder, which gives the keys

    @field_validator("mode", mode="before")
    @classmethod
    def _in_any_case(cls, mode: Any) -> Any:
        return mode.lower() if isinstance(mode, str) else mode

    @model_validator(mode="after")
    def _enough_variants(self) -> Self:
        if self.mode == "ccm" and len(self.dynamics) < 2:
            raise ValueError("variants: ccm tells them apart, so give at least two")
        return self

    def architecture(self) -> dict[str, Any]:
        context = Context(size=self.context_size, memory=self.context_memory)
        return super().architecture() | {"context": context}

    def requirements(self) -> Requirements:
        yield from super().requirements()
        keys = "encoder seq_len encoder_size impedance max_stiffness max_damping value_bias_states"
        yield f"{keys} fill_steps", False, "the algorithm td3, atd3 or sac"
        yield "contrastive_weight key_rate", self.mode != "tesac", "another mode"


def learn(run: Run, settings: ContextSACSettings) -> Policy:
    agent = ContextSAC(run.task, settings, run.rng)
    return improve(VariantEpisodes(run, agent), settings.context_updates)


class ContextSAC(SAC):
    """The observations in its batches begin with the context."""

    settings: ContextSACSettings
    checkpointed = (*SAC.checkpointed, "encoder", "target_encoder")

    def __init__(self, task: Task, settings: ContextSACSettings, rng: np.random.Generator) -> None:
        super().__init__(task, settings, rng)
        self.encoder = ContextEncoder(self.policy, settings.device)
        self.target_encoder = TargetNetwork(self.encoder)
        self._gradients: list[Tensor] = []  # of each update's loss, with respect to its contexts
        self._decay = 1.0
        self._metrics: dict[str, float] = {}

    def sync(self) -> None:
        super().sync()
        self.policy.weights |= self.encoder.arrays()

    def encode(self, batch: EpisodeBatch) -> Iterator[Batch]:
        """Yield batches of these episodes' steps, and after their updates train the encoder."""
        settings, tensor = self.settings, self.actor.tensor
        size = settings.context_updates * settings.batch_size
        steps, episodes = batch.draw(self.rng, self.rng.integers(len(batch.length), size=size))
        reward, count = batch.n_step_rewards(steps, episodes, settings.gamma, settings.n_step)
        contexts, observation = (
            self.encoder(batch.inputs),
            batch.inputs[..., batch.action.shape[-1] :],
        )
        seen = torch.cat([contexts.detach(), tensor(observation)], -1)
        columns = (
            seen[steps, episodes],
            tensor(batch.action[steps, episodes]),
            tensor(reward * settings.reward_scale),
            seen[steps + count, episodes],
            tensor(batch.terminated[episodes] * (steps + count == batch.length[episodes])),
            tensor(settings.gamma**count),
        )
        self._gradients.clear()
        for inputs, *rest in zip(*(each.split(settings.batch_size) for each in columns)):
            yield Batch(inputs.requires_grad_(), *rest)
        loss = (
            contexts[steps, episodes] * torch.cat(self._gradients)
        ).sum() / settings.context_updates
        if settings.mode != "tesac":
            loss = loss + self._contrastive_loss(batch, contexts)
        self.encoder.optimiser_step(
            loss, settings.context_learning_rate * self._decay, MAX_GRAD_NORM
        )
        self.target_encoder.update(settings.key_rate)

    def update_critics(self, batch: Batch, loss: Tensor, decay: float) -> None:
        rate, self._decay = self.settings.critic_learning_rate * decay, decay
        (gradient,) = self.critic.optimiser_step(loss, rate, None, batch.observation)
        self._gradients.append(gradient[:, : self.settings.context_size])

    def _contrastive_loss(self, batch: EpisodeBatch, contexts: Tensor) -> Tensor:
        every = np.tile(np.arange(len(batch.length)), (CONTRASTED_STEPS, 1))
        queries = contexts[batch.draw(self.rng, every)]
        keys = self.encoder(batch.inputs, self.target_encoder.weights)[batch.draw(self.rng, every)]
        about = batch.variant, batch.mean_rewards(), self.settings.contrastive_weight
        loss = contrastive_loss(self.settings.mode, queries, keys, *about)
        self._metrics = {"contrastive_loss": loss.item()}
        return loss

    def metrics(self) -> dict[str, float]:
        return super().metrics() | self._metrics


class VariantEpisodes(Experience):
    """A replay buffer for each variant, which an episode enters once it has ended."""

    agent: ContextSAC
    checkpointed = ("buffers", "observations.sums", "_open")

    def __init__(self, run: Run, agent: ContextSAC) -> None:
        super().__init__(run, agent, make_reward(run, agent.settings))
        settings, widths = (
            agent.settings,
            (run.task.spec.observation_size, run.task.spec.action_size),
        )
        size, count = settings.simulations, max(1, len(settings.dynamics))
        if settings.buffer_size < count * (longest := settings.longest_episode(run.task)):
            raise DemograftError(
                f"buffer_size: has to hold an episode of each variant, so give {count * longest:,}."
            )
        most_steps = -(-size // count) * max(longest, settings.steps // size)
        capacity = min(settings.buffer_size // count, most_steps)
        encoding = settings.context_episodes * longest * 16 * settings.context_memory
        require_memory(count * capacity * 8 * sum(widths) + encoding)
        self.buffers = [ReplayBuffer(*widths, capacity) for _ in range(count)]
        self._open = OpenEpisodes(size, longest, *widths)

    def add(self, step: Step, rows: Transitions) -> None:
        """Store observations, and not the windows, whose LSTM states go out of date."""
        rows = rows._replace(
            observation=step.observation, next_observation=step.outcome.observation
        )
        self.observations.add(step.observation)
        ended = self._open.add(step, rows)
        variant = ended % len(self.buffers)  # the simulations take the variants in turn
        for each in np.unique(variant):
            self.buffers[each].add_episodes(*self._open.episodes(step, ended[variant == each]))

    def draw_episodes(self, size: int) -> tuple[list[Transitions], np.ndarray]:
        """Return episodes in equal shares from the buffers that have any, and their variants."""
        ready = self.run.rng.permutation([n for n, each in enumerate(self.buffers) if len(each)])
        variant, episodes = np.sort(np.resize(ready, size)), []
        for number, count in zip(*np.unique(variant, return_counts=True)):
            episodes += self.buffers[number].draw_episodes(self.run.rng, count)
        return episodes, variant

    def update_reward(self) -> None:
        if any(map(len, self.buffers)):
            rows = Transitions.join(self.draw_episodes(self.settings.context_episodes)[0])
            self.reward.update(partial(rows.draw, self.run.rng))

    def batches(self, updates: range) -> Iterator[Batch]:
        for _ in updates[:: self.settings.context_updates] if any(map(len, self.buffers)) else ():
            episodes, variant = self.draw_episodes(self.settings.context_episodes)
            episodes = [self.reward.add_changing(each) for each in episodes]
            yield from self.agent.encode(side_by_side(episodes, variant, self.agent.policy))
