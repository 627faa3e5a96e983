"""`context_sac`: TESAC, CCM, SaTESAC and SaCCM (Yu et al., 2024), on the off-policy loop.

The LSTM costs far more than an update of SAC. So it reads a batch of whole episodes once, the
agent takes several updates on steps of those, and the gradients that the critics' losses gave the
contexts go back through the episodes together.
"""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from demograft.base.settings import Count, Positive, Share
from demograft.learning.algorithms.sac import SAC, SACKeys
from demograft.learning.buffers.replay import Transitions
from demograft.learning.buffers.sampler import Sampler, SumTree
from demograft.learning.inputs import WeightedRows
from demograft.learning.networks.autograd import Tensor
from demograft.learning.networks.functions import to_numpy, with_gradient
from demograft.learning.networks.network import TargetNetwork
from demograft.learning.off_policy.agent import Batch
from demograft.learning.off_policy.experience import Experience
from demograft.learning.off_policy.loop import improve
from demograft.learning.rewards.compose import make_reward
from demograft.learning.rewards.reward import in_task_terms
from demograft.learning.run import Run
from demograft.learning.settings import Objections, Requirements
from demograft.policies.context import Context
from demograft.policies.encoders import EncoderSize
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step
from demograft.simulation.task import Task

CONTRASTED_STEPS = 8  # of each episode, as queries and again as keys
MAX_GRAD_NORM = 1.0  # of the encoder
FROM_TABLE, GONE = -1, -2  # stand in the place of a variant; tables count as one more


class ContextSACSettings(SACKeys):
    """SAC with a context that an LSTM infers from the episode so far."""

    mode: Literal["tesac", "ccm", "satesac", "saccm"] = "saccm"  # what its loss contrasts
    episode_steps: Count | None = 200
    context_size: EncoderSize = 6  # the context's width
    context_memory: EncoderSize = 128  # the LSTM's width
    context_learning_rate: Positive = 2e-3  # the LSTM's learning rate
    # Episodes for each gradient step of the LSTM.
    context_episodes: Annotated[int, Field(ge=4, le=1024)] = 24
    # Updates of the agent on those episodes.
    context_updates: Annotated[int, Field(ge=1, le=10_000)] = 32
    contrastive_weight: Positive = 0.01  # the weight of the contrastive loss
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

    @property
    def whole_episodes(self) -> bool:
        return True

    def architecture(self, task: Task | None = None) -> dict[str, Any]:
        context = Context(size=self.context_size, memory=self.context_memory)
        return super().architecture(task) | {"context": context}

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield "contrastive_weight key_rate", self.mode != "tesac", "another mode"

    def objections(self, task: Task) -> Objections:
        yield from super().objections(task)
        if self.buffer_size < (longest := self.longest_episode(task)):
            yield "buffer_size", f"has to hold an episode, of {longest:,} steps"


def learn(run: Run, settings: ContextSACSettings) -> Policy:
    agent = ContextSAC(run.task, settings, run.rng)
    return improve(ContextExperience(run, agent))


class ContextSAC(SAC):
    """Its stored observations, and those in its batches, begin with the context."""

    settings: ContextSACSettings
    checkpointed = (*SAC.checkpointed, "encoder", "target_encoder")

    def __init__(self, task: Task, settings: ContextSACSettings, rng: np.random.Generator) -> None:
        from demograft.learning.networks.context import ContextEncoder  # which imports torch

        super().__init__(task, settings, rng)
        self.encoder = ContextEncoder(self.policy, settings.device)
        self.target_encoder = TargetNetwork(self.encoder)
        self.stored_sizes = (
            settings.context_size + task.spec.observation_size,
            task.spec.action_size,
        )
        self.decay = 1.0
        self.gradients: list[np.ndarray] = []  # of each update's loss, with respect to its contexts

    def sync(self) -> None:
        super().sync()
        self.policy.weights |= self.encoder.arrays()

    def to_stored(self, rows: Transitions) -> Transitions:
        """The contexts are left blank. They are filled in each time that an episode is drawn."""
        blank = np.zeros((len(rows.reward), self.settings.context_size))
        before, after = (np.hstack([blank, each]) for each in in_task_terms(rows, self.policy)[::2])
        return rows._replace(observation=before, next_observation=after)

    def normalise(self, stored: np.ndarray) -> np.ndarray:
        context, observation = np.hsplit(stored, [self.settings.context_size])
        return np.hstack([context, self.policy.standardise(observation)])

    def critic_loss(self, batch: Batch) -> Tensor:
        self._seen = with_gradient(batch.observation)
        return super().critic_loss(batch._replace(observation=self._seen))

    def update_critics(self, batch: Batch, loss: Tensor, decay: float) -> None:
        rate, self.decay = self.settings.critic_learning_rate * decay, decay
        (gradient,) = self.critic.optimiser_step(loss, rate, math.inf, self._seen)
        size, width = self.settings.batch_size, self.settings.context_size
        self.gradients.append(to_numpy(gradient)[:size, :width])


class ContextExperience(Experience):
    """Draws the steps of several batches from a few episodes, which it encodes first."""

    agent: ContextSAC
    checkpointed = (*Experience.checkpointed, "variant")

    def __init__(self, run: Run, agent: ContextSAC) -> None:
        super().__init__(run, agent, make_reward(run, agent.settings, agent.policy))
        self.updates_together = agent.settings.context_updates
        self.sampler.dtype = np.float64  # another type would change the weights that a seed gives
        self.variant = np.full(self.buffer.capacity, FROM_TABLE)  # by slot

    def add(self, step: Step, rows: Transitions) -> None:
        first, ended = self.buffer.added, step.ids[rows.terminated | step.outcome.truncated]
        super().add(step, rows)
        variant = ended % max(1, len(self.settings.dynamics))  # simulations take them in turn
        slots = np.arange(first, self.buffer.added) % self.buffer.capacity
        self.variant[slots] = variant.repeat(step.age[ended] + 1)

    def _draw_episodes(self, sampler: Sampler) -> np.ndarray:
        """Return the first and last numbers of some episodes, each chosen by one of its steps.
        Unless the steps have priorities or weights, the variants get equal shares."""
        buffer, rng, size = sampler.buffer, self.run.rng, self.settings.context_episodes
        if sampler is not self.sampler or isinstance(sampler.priority, SumTree):
            return buffer.whole_episodes(sampler.priority.draw(rng, size))
        stored = self.variant[: len(buffer)]
        oldest = np.array([buffer.oldest % buffer.capacity])
        (first,), (last,) = buffer.bounds(oldest)
        if buffer.whole_episodes(oldest)[0, 0] != first:
            stored = stored.copy()  # the oldest episode is partly overwritten, so it is left out
            stored[np.arange(first, last + 1) % buffer.capacity] = GONE
        kinds = range(FROM_TABLE, max(1, len(self.settings.dynamics)))
        ready = [slots for each in kinds if (slots := np.flatnonzero(stored == each)).size]
        shares = np.bincount(np.resize(rng.permutation(len(ready)), size))
        steps = [slots[rng.integers(len(slots), size=n)] for slots, n in zip(ready, shares)]
        return buffer.whole_episodes(np.concatenate(steps))

    def draw_slots(self, sampler: Sampler, size: int) -> np.ndarray:
        """Draw episodes and then their steps, so that each step still comes by its priority."""
        buffer, priority, policy = sampler.buffer, sampler.priority, self.agent.policy
        first, last = self._draw_episodes(sampler)
        numbers = first + np.arange((last - first).max() + 1)[:, None]  # (steps, episodes)
        slots, real = np.minimum(numbers, last) % buffer.capacity, numbers <= last
        rows, width = buffer[slots], self.settings.context_size
        seen = np.vstack([rows.observation[0], *rows.next_observation])[:, width:]
        acted = np.vstack([0 * rows.action[0], *policy.unit(rows.action)])
        inputs = np.stack(np.split(np.hstack([acted, policy.standardise(seen)]), len(slots) + 1))
        contexts = self.agent.encoder(inputs)
        found = to_numpy(contexts)
        buffer.arrays.observation[slots[real], :width] = found[:-1][real]
        buffer.arrays.next_observation[slots[real], :width] = found[1:][real]
        if isinstance(priority, SumTree):
            weights = real * priority.values[slots]
            drawn = WeightedRows((weights / weights.sum(axis=0)).ravel()).draw(self.run.rng, size)
        else:
            episodes = self.run.rng.integers(len(first), size=size)
            drawn = self.run.rng.integers(real.sum(axis=0)[episodes]) * len(first) + episodes
        if sampler is self.sampler:
            self._encoded = inputs, contexts, slots, real, drawn
        return slots.ravel()[drawn]

    def batches(self, total: int) -> Iterator[Batch]:
        agent, settings = self.agent, self.settings
        for _ in range(total // settings.context_updates):
            agent.gradients.clear()
            yield from self.draw_batches(settings.context_updates)
            inputs, contexts, slots, real, drawn = self._encoded
            passed_back = contexts.flatten(0, 1)[drawn] * agent.encoder.tensor(
                np.vstack(agent.gradients)
            )
            loss = passed_back.sum() / settings.context_updates
            if settings.mode != "tesac":
                loss = loss + self._contrastive_loss(inputs, contexts, slots, real)
            rate = settings.context_learning_rate * agent.decay
            agent.encoder.optimiser_step(loss, rate, MAX_GRAD_NORM)
            agent.target_encoder.update(settings.key_rate)

    def _contrastive_loss(
        self, inputs: np.ndarray, contexts: Tensor, slots: np.ndarray, real: np.ndarray
    ) -> Tensor:
        from demograft.learning.networks.context import contrastive_loss

        agent, settings, episodes = self.agent, self.settings, np.arange(slots.shape[1])
        steps = self.run.rng.integers(real.sum(axis=0), size=(2, CONTRASTED_STEPS, len(episodes)))
        keys = agent.encoder(inputs, agent.target_encoder.weights)[steps[1], episodes]
        paid = self.reward.add_changing(self.buffer[slots.ravel()]).reward.reshape(slots.shape)
        about = self.variant[slots[0]], paid.mean(axis=0, where=real), settings.contrastive_weight
        loss = contrastive_loss(settings.mode, contexts[steps[0], episodes], keys, *about)
        self.run.metrics["contrastive_loss"] = loss.item()
        return loss
