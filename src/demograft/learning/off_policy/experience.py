"""What an off-policy run learns from: its replay buffers, and the batches drawn from them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from demograft.base import spaces
from demograft.base.scaling import RunningMeanStd
from demograft.learning.buffers.priorities import FixedWeights, Priority, TDErrorPriority
from demograft.learning.buffers.replay import (
    NONE,
    OpenEpisodes,
    ReplayBuffer,
    Transitions,
    require_memory,
)
from demograft.learning.buffers.sampler import Sampler
from demograft.learning.buffers.tables import choose_rows, read_episodes
from demograft.learning.checkpoints import Stateful
from demograft.learning.hindsight.relabelling import LEAST_STD
from demograft.learning.hindsight.sampler import HindsightSampler
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run
from demograft.rollouts.loop import Step

ROWS_AT_ONCE = 2**13  # are drawn together, since a NumPy call on one batch costs more than its work
PRIORITIES = {"uniform": Priority, "td_error": TDErrorPriority}


class Experience(Stateful):
    """The interface through which the loop stores steps and gets batches."""

    filled = 0  # the number of rows that came from tables

    def __init__(self, run: Run, agent: Agent[Any], reward: RewardSum) -> None:
        self.run, self.agent, self.settings, self.reward = run, agent, agent.settings, reward
        self.observations = RunningMeanStd(run.task.spec.observation_size)

    def add(self, step: Step, rows: Transitions) -> None:
        """Store a step of every simulation."""
        raise NotImplementedError

    def update_reward(self) -> None:
        """Let the reward's learned terms learn from what is stored."""
        raise NotImplementedError

    def batches(self, updates: range) -> Iterator[Batch]:
        """Yield a batch for each of these updates, which is made before the next is asked for.
        There are none while nothing is stored."""
        raise NotImplementedError

    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation by which the policy normalises its inputs."""
        return self.observations()


class ReplayExperience(Experience):
    """A replay buffer, which the tables fill first, and perhaps one for the demonstrations.

    Hindsight needs whole episodes, so with it an episode is stored only once it has ended.
    """

    checkpointed = ("sampler", "observations.sums", "states", "_latest", "_open")

    def __init__(
        self,
        run: Run,
        agent: Agent[Any],
        reward: RewardSum,
        priority: Callable[[ReplayBuffer], Priority] | None = None,
    ) -> None:
        super().__init__(run, agent, reward)
        settings, policy, size = self.settings, agent.policy, self.settings.simulations
        room, stored_reward = (
            min(settings.fill_steps, settings.buffer_size),
            None if settings.hindsight else reward,
        )
        tables = [
            (table, read_episodes(table, rows, policy, stored_reward), weights)
            for table, rows, weights in choose_rows(run, settings, room)
        ]
        self.filled = sum(len(stored.ages) for _, stored, _ in tables)
        capacity = min(settings.buffer_size, self.filled + max(settings.steps, size))
        widths = policy.window_size, spaces.width(policy.output_space)
        self.buffer, kind = (
            ReplayBuffer(*widths, capacity),
            HindsightSampler if settings.hindsight else Sampler,
        )
        self.sampler = kind(
            run, settings, reward, (priority or PRIORITIES[settings.priority])(self.buffer)
        )
        self.demos: Sampler | None = None
        for table, (rows, ages, places), weights in tables:
            sampler = self.sampler
            if table is run.inputs.demos and settings.demos_apart:
                by_weight = FixedWeights(ReplayBuffer(*widths, len(ages)), weights[places])
                sampler = self.demos = kind(run, settings, reward, by_weight)
            self._added(sampler, *sampler.add_episodes(rows, ages))
        self.first_simulated = self.buffer.added  # the number of the first step from no table
        # The value-bias diagnostic needs the simulator's state before each stored step.
        saved = run.task.state_widths if settings.value_bias_states else {}
        require_memory(8 * capacity * (widths[0] + sum(saved.values())))
        self.states = {name: np.zeros((capacity, width)) for name, width in saved.items()}
        self._latest = np.full(size, NONE)  # the number of each simulation's last transition
        longest = settings.longest_episode(run.task)
        self._open = OpenEpisodes(size, longest, *widths) if settings.hindsight else None

    def add(self, step: Step, rows: Transitions) -> None:
        if self._open:
            if (ended := self._open.add(step, rows)).size:
                self._added(
                    self.sampler, *self.sampler.add_episodes(*self._open.episodes(step, ended))
                )
            return
        slots = self.buffer.add(rows, np.where(step.age > 0, self._latest, NONE))
        self._latest[:] = self.buffer.numbers(slots)
        self._added(self.sampler, slots, rows)
        for name, kept in self.states.items():
            kept[slots] = step.state[name]
        for credit in self.reward.gait.credits(step.age, self._latest) if self.reward.gait else ():
            self.buffer.add_reward(*credit)

    def _added(self, sampler: Sampler, slots: np.ndarray, rows: Transitions) -> None:
        newest = rows.observation[:, -self.run.task.spec.observation_size :]
        self.observations.add(self.agent.policy.as_seen(newest))
        for reward in self.reward.learned:
            reward.observe(rows)
        sampler.priority.add(slots)

    def update_reward(self) -> None:
        if len(self.buffer):
            self.reward.update(self.sampler, self.demos)

    def batches(self, updates: range) -> Iterator[Batch]:
        settings, agent, priority = self.settings, self.agent, self.sampler.priority
        size, shown = settings.batch_size, settings.demo_batch_size if self.demos else 0
        extras: dict[str, Any] = {}
        if shown and settings.clone_weight:
            each = settings.clone_weight * (size + shown) / shown  # for a mean over the shown rows
            extras["clone_weight"] = agent.actor.tensor(np.repeat([0, each], [size, shown]))
        if self.reward.separate:
            extras["second_share"] = self.reward.weight(self.reward.separate)
        at_once, progress = (
            max(1, ROWS_AT_ONCE // (size + shown)),
            self.run.simulator_steps / settings.steps,
        )
        for first in range(0, len(updates) if len(self.buffer) else 0, at_once):
            count, errors = min(at_once, len(updates) - first), []
            slots = priority.draw(agent.rng, count * size)
            batches = agent.batches(*self._transitions(slots, count, shown), count)
            if not isinstance(priority, TDErrorPriority):
                yield from (batch._replace(**extras) for batch in batches)
                continue
            for batch, own in zip(batches, np.split(slots, count)):
                weight = priority.importance_weights(own, progress)
                weight = np.r_[weight, [weight.mean()] * shown]
                yield batch._replace(**extras, weight=agent.actor.tensor(weight))
                errors.append(agent.td_errors()[:size])
            priority.update(slots, np.concatenate(errors))

    def _transitions(
        self, slots: np.ndarray, count: int, shown: int
    ) -> tuple[Transitions, np.ndarray]:
        """Return the rows of `count` batches, each followed by `shown` demonstration rows."""
        rows, discount = self.sampler.transitions(slots)
        if not (self.demos and shown):
            return rows, discount
        more, more_discount = self.demos.transitions(
            self.demos.priority.draw(self.run.rng, count * shown)
        )
        *columns, discount = (
            np.hstack([each.reshape(count, -1) for each in pair]).reshape(-1, *pair[0].shape[1:])
            for pair in zip((*rows, discount), (*more, more_discount))
        )
        return Transitions(*columns), discount

    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        mean, std = self.observations()
        return mean, std.clip(LEAST_STD) if self._open and self.observations.sums.any() else std
