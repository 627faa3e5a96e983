"""`context_sac`: TESAC, CCM, SaTESAC and SaCCM, on the off-policy loop.

The LSTM costs far more than an update of SAC. So it reads a *lesson* of whole episodes once, the
agent takes several updates on steps of those, and the gradients that the critics' losses gave the
contexts go back through the episodes together.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from demograft.base.errors import DemograftError
from demograft.learning.context.contrast import contrastive_loss
from demograft.learning.context.encoder import Encoder
from demograft.learning.context.lessons import Lesson, draw_lesson
from demograft.learning.context.settings import ContextSACSettings
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.episodes import EpisodeReplay, UnderWay
from demograft.learning.off_policy.loop import improve
from demograft.learning.off_policy.sac import SAC
from demograft.learning.off_policy.simulations import Moments, Simulations
from demograft.learning.replay import require_memory
from demograft.learning.run import Memory, Run
from demograft.learning.starts import Resets
from demograft.learning.twin_critic import SlowCopy
from demograft.policies.policy import Policy
from demograft.simulation.task import Task

CONTRASTED_STEPS = 8  # of each episode, as queries and again as keys
MOST_NORM = 1.0  # of the encoder's gradient


def learn(run: Run, settings: ContextSACSettings) -> Policy:
    agent = ContextSAC(run.task, settings, run.rng)
    return improve(run, agent, VariantEpisodes(run, agent), dict)


class ContextSAC(SAC):
    """A batch's observations begin with the context."""

    settings: ContextSACSettings

    def __init__(self, task: Task, settings: ContextSACSettings, rng: np.random.Generator) -> None:
        super().__init__(task, settings, rng)
        self.encoder = Encoder(self.policy, settings.device)
        self.slow_encoder = SlowCopy(self.encoder)
        self._gradients: list[Tensor] = []  # of each update's loss, for its contexts
        self._decay, self._contrast = 1.0, np.zeros(())

    def sync(self) -> None:
        super().sync()
        self.policy.weights |= self.encoder.arrays()

    def study(self, lesson: Lesson) -> Iterator[Batch]:
        """The batches of a lesson. Once each has been updated on, the encoder takes its step."""
        settings, tensor = self.settings, self.actor.tensor
        size = settings.context_updates * settings.batch_size
        places = steps, episodes = lesson.draw(
            self.rng, self.rng.integers(len(lesson.length), size=size)
        )
        reward, count = lesson.rewards(steps, episodes, settings.gamma, settings.n_step)
        contexts = self.encoder(lesson.inputs)
        seen = torch.cat(
            [contexts.detach(), tensor(lesson.inputs[..., lesson.action.shape[-1] :])], -1
        )
        columns = (
            seen[places],
            tensor(lesson.action[places]),
            tensor(reward * settings.reward_scale),
            seen[steps + count, episodes],
            tensor(lesson.terminated[episodes] * (steps + count == lesson.length[episodes])),
            tensor(settings.gamma**count),
        )
        self._gradients.clear()
        for observation, *rest in zip(*(each.split(settings.batch_size) for each in columns)):
            yield Batch(observation.requires_grad_(), *rest)
        loss = (contexts[places] * torch.cat(self._gradients)).sum() / settings.context_updates
        if settings.mode != "tesac":
            loss = loss + self._contrasted(lesson, contexts)
        self.encoder.descend(loss, settings.context_learning_rate * self._decay, MOST_NORM)
        self.slow_encoder.follow(settings.key_rate)

    def teach_critics(self, batch: Batch, loss: Tensor, decay: float) -> None:
        rate, self._decay = self.settings.critic_learning_rate * decay, decay
        (gradient,) = self.critic.descend(loss, rate, None, batch.observation)
        self._gradients.append(gradient[:, : self.settings.context_size])

    def _contrasted(self, lesson: Lesson, contexts: Tensor) -> Tensor:
        every = np.tile(np.arange(len(lesson.length)), (CONTRASTED_STEPS, 1))
        queries = contexts[lesson.draw(self.rng, every)]
        keys = self.encoder(lesson.inputs, self.slow_encoder.weights)[lesson.draw(self.rng, every)]
        about = lesson.variant, lesson.mean_rewards(), self.settings.contrastive_weight
        loss = contrastive_loss(self.settings.mode, queries, keys, *about)
        self._contrast[...] = loss.item()
        return loss

    def figures(self) -> dict[str, float]:
        own = {} if self.settings.mode == "tesac" else {"contrastive_loss": float(self._contrast)}
        return super().figures() | own

    def memory(self) -> dict[str, Any]:
        own = self.encoder.memory("encoder") | self.slow_encoder.memory("slow_encoder")
        return super().memory() | own


class VariantEpisodes:
    """An episode enters the replay of its variant once it has ended."""

    filled = 0

    def __init__(self, run: Run, agent: ContextSAC) -> None:
        self._agent, settings, spec = agent, agent.settings, run.task.spec
        size, count = settings.simulations, max(1, len(settings.dynamics))
        longest, self._width = settings.longest_episode(run.task), spec.observation_size
        if settings.buffer_size < count * longest:
            raise DemograftError(
                f"buffer_size: has to hold an episode of each variant, so give {count * longest:,}."
            )
        most_steps = -(-size // count) * max(longest, settings.steps // size)
        capacity = min(settings.buffer_size // count, most_steps)
        lesson = settings.context_episodes * longest * 16 * settings.context_memory
        require_memory(
            (count * capacity + size * longest) * 8 * (self._width + spec.action_size) + lesson
        )
        self.replays = [
            EpisodeReplay(self._width, spec.action_size, capacity) for _ in range(count)
        ]
        self._under_way, self._moments = (
            UnderWay(self.replays[0], size, longest),
            Moments(self._width),
        )
        starts = Resets(run.simulator(size), run.rng, settings.episode_steps)
        self._variant = starts.simulator.variant
        self._simulations = Simulations(starts, agent.policy, run.rng)

    def step(self, policy: Policy) -> None:
        step, transitions = self._simulations.step(policy)
        plain = {"observation": step.observation, "next_observation": step.outcome.observation}
        plain["reward"] = transitions.reward + self._agent.settings.reward_offset
        self._moments.add(step.observation)
        ended = self._under_way.add(step, transitions._replace(**plain))
        for variant in np.unique(self._variant[ended]):
            own = ended[self._variant[ended] == variant]
            self.replays[variant].add_episodes(*self._under_way.episodes(step, own))
        self._simulations.restart(ended)

    def batches(self, agent: Agent[Any], updates: range) -> Iterator[Batch]:
        """None, until an episode has ended."""
        settings = self._agent.settings
        for _ in updates[:: settings.context_updates] if any(map(len, self.replays)) else ():
            lesson = draw_lesson(self.replays, agent.policy, settings.context_episodes, agent.rng)
            yield from self._agent.study(lesson)

    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        return self._moments()

    def memory(self) -> Memory:
        own = {"sums": self._moments.sums} | self._under_way.memory() | self._simulations.memory()
        for number, replay in enumerate(self.replays):
            own |= {f"{number}.{name}": each for name, each in replay.memory().items()}
        return own
