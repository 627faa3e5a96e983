"""What an off-policy run learns from: its replay buffers, and the batches drawn from them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from demograft.base.scaling import RunningMeanStd
from demograft.learning.buffers.replay import NONE, OpenEpisodes, ReplayBuffer, Transitions
from demograft.learning.buffers.sampler import Priority, Sampler, TDErrorPriority
from demograft.learning.buffers.tables import read_fillings
from demograft.learning.checkpoints import Stateful
from demograft.learning.hindsight.sampler import HindsightSampler
from demograft.learning.hindsight.settings import LEAST_STD
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run
from demograft.rollouts.loop import Step

ROWS_AT_ONCE = 2**13  # are drawn together, since a NumPy call on one batch costs more than its work
PRIORITIES = {"uniform": Priority, "td_error": TDErrorPriority}
MakePriority = Callable[[ReplayBuffer], Priority]


class Experience(Stateful):
    """The agent's buffer, which the tables fill first, and perhaps one for the demonstrations."""

    checkpointed: tuple[str, ...] = ("sampler", "observations.sums", "states", "_latest", "open")
    updates_together = 1  # batches are asked for in multiples of this

    def __init__(
        self,
        run: Run,
        agent: Agent[Any],
        reward: RewardSum,
        priority: MakePriority | None = None,
        room: int = 0,
    ) -> None:
        """The buffer gets `room` for so many further rows."""
        self.run, self.agent, self.settings, self.reward = run, agent, agent.settings, reward
        settings, policy, size = agent.settings, agent.policy, agent.settings.simulations
        kind, paid = (HindsightSampler, None) if settings.hindsight else (Sampler, reward)
        most = min(settings.fill_steps, settings.buffer_size)
        fillings = list(read_fillings(run, settings, most, policy, paid))
        self.filled = sum(len(each.ages) for each in fillings)
        capacity = min(settings.buffer_size, self.filled + room + max(settings.steps, size))
        widths = agent.stored_sizes
        # The value-bias diagnostic needs the simulator's state before each stored step.
        saved = run.task.state_widths if settings.bias_states else {}
        self.buffer = ReplayBuffer(*widths, capacity, reserve=8 * sum(saved.values()))
        self.states = {name: np.zeros((capacity, width)) for name, width in saved.items()}
        priority = priority or PRIORITIES[settings.priority]
        self.sampler = kind(run, settings, reward, priority(self.buffer))
        self.demos: Sampler | None = None
        self.observations = RunningMeanStd(run.task.spec.observation_size)
        self._weights = np.ones(1)  # in the loss, of the filled steps and lastly of all others
        for table, rows, ages, weights, is_selection in fillings:
            sampler = self.sampler
            if table is run.inputs.demos and settings.demos_apart:
                by_weight = Priority(ReplayBuffer(*widths, len(ages)), weights)
                sampler = self.demos = kind(run, settings, reward, by_weight)
            elif run.inputs.confidence is not None:
                # Scores that have not left any episode out weight the loss instead.
                own = np.ones(len(ages)) if is_selection else weights / weights.mean()
                self._weights = np.insert(self._weights, -1, own)
            self._added(sampler, *sampler.add_episodes(agent.to_stored(rows), ages))
        self.first_simulated = self.buffer.added  # the number of the first step from no table
        self._latest = np.full(size, NONE)  # the number of each simulation's last transition
        longest = settings.longest_episode(run.task)
        self.open = OpenEpisodes(size, longest, *widths) if settings.whole_episodes else None

    def add(self, step: Step, rows: Transitions) -> None:
        """Store a step of every simulation, or hold it back until its episode has ended."""
        rows = self.agent.to_stored(rows)
        if self.open:
            # The statistics wait for an episode's end only if they are of its relabelled steps.
            if counted := not self.settings.hindsight:
                self.observations.add(self.agent.policy.as_seen(step.observation))
            if episodes := self.open.add(step, rows):
                self._added(self.sampler, *self.sampler.add_episodes(*episodes), counted)
            return
        slots = self.buffer.add(rows, np.where(step.age > 0, self._latest, NONE))
        self._latest[:] = self.buffer.numbers(slots)
        self._added(self.sampler, slots, rows)
        for name, kept in self.states.items():
            kept[slots] = step.state[name]
        for credit in self.reward.gait.credits(step.age, self._latest) if self.reward.gait else ():
            self.buffer.add_reward(*credit)

    def _added(
        self, sampler: Sampler, slots: np.ndarray, rows: Transitions, counted: bool = False
    ) -> None:
        if not counted:
            newest = rows.observation[:, -self.run.task.spec.observation_size :]
            self.observations.add(self.agent.policy.as_seen(newest))
        for reward in self.reward.learned:
            reward.observe(rows)
        sampler.priority.add(slots)

    def renew_statistics(self) -> None:
        """Have a new policy normalise its inputs by all the observations so far."""
        mean, std = self.observations()
        floored = self.settings.hindsight and self.observations.sums.any()
        if self.run.inputs.policy is None:
            self.agent.policy.set_statistics(mean, std.clip(LEAST_STD) if floored else std)

    def batches(self, total: int) -> Iterator[Batch]:
        """Yield `total` batches. The agent has to be updated on each before it takes the next."""
        shown = self.settings.demo_batch_size if self.demos else 0
        at_once = max(1, ROWS_AT_ONCE // (self.settings.batch_size + shown))
        for first in range(0, total, at_once):
            yield from self.draw_batches(min(at_once, total - first))

    def draw_slots(self, sampler: Sampler, size: int) -> np.ndarray:
        return sampler.priority.draw(self.run.rng, size)

    def draw_batches(self, count: int) -> Iterator[Batch]:
        """Draw `count` batches at once. Each ends with its share of demonstration rows."""
        settings, agent, priority = self.settings, self.agent, self.sampler.priority
        size, shown = settings.batch_size, settings.demo_batch_size if self.demos else 0
        extras: dict[str, Any] = {}
        slots = self.draw_slots(self.sampler, count * size)
        rows, discount = self.sampler.transitions(slots)
        if self.demos and shown:
            more, further = self.demos.transitions(self.draw_slots(self.demos, count * shown))
            batch_of_row = np.r_[np.arange(count).repeat(size), np.arange(count).repeat(shown)]
            order = batch_of_row.argsort(kind="stable")
            rows = Transitions.join([rows, more]).take(order)
            discount = np.r_[discount, further][order]
            if settings.clone_weight:
                each = settings.clone_weight * (size + shown) / shown  # for a mean over those rows
                extras["clone_weight"] = agent.actor.tensor(np.repeat([0, each], [size, shown]))
        if self.reward.separate:
            extras["second_share"] = self.reward.weight(self.reward.separate)
        batches, errors = agent.batches(rows, discount, count, **extras), []
        scored = self._weights.take(self.buffer.numbers(slots), mode="clip").reshape(count, size)
        for batch, own, weight in zip(batches, slots.reshape(count, size), scored):
            weight *= priority.importance_weights(own, self.run.simulator_steps / settings.steps)
            if priority.follows_errors or len(self._weights) > 1:
                with_shown = np.r_[weight, [weight.mean()] * shown]
                batch = batch._replace(weight=agent.actor.tensor(with_shown))
            yield batch
            if priority.follows_errors:
                errors.append(agent.td_errors()[:size])
        if errors:
            priority.update(slots, np.concatenate(errors))
