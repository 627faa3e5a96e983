"""The replay of whole episodes, in which the steps that led to a success are also kept apart."""

from collections.abc import Iterator, Sequence

import numpy as np

from demograft.learning.buffers.replay import ReplayBuffer, Transitions
from demograft.learning.buffers.sampler import Sampler
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.curriculum.starts import Curriculum
from demograft.learning.off_policy.agent import Batch
from demograft.learning.off_policy.experience import Experience
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run
from demograft.learning.success.agent import ResolvedSettings, SuccessAgent
from demograft.learning.success.hindsight import Hindsight
from demograft.rollouts.loop import Step
from demograft.rollouts.signal import SuccessSignal

SUCCESSES_CAPACITY = 20_000
PATH_SHARE = 0.25  # of the successes in a batch, before the policy has taken over any of a path
# Each successful step pays this share of the prize that is left, and a last step all of it. So a
# goal that is held pays nearly 1, and one that is only touched in passing pays little.
PAID_SHARE = 0.1
STAGES_SHARE = 0.5  # of the prize, divided among the stages on the way to success


def stage_pay(signal: SuccessSignal, reward: np.ndarray) -> np.ndarray:
    """The share of the prize that steps with these rewards earn by finishing a subtask."""
    return (reward > 0) * (STAGES_SHARE / signal.stages if signal.stages else 0)


def _paid(rows: Transitions, succeeds: np.ndarray, otherwise: np.ndarray | int = 0) -> Transitions:
    share = np.where(rows.terminated, 1, PAID_SHARE)
    return rows._replace(reward=np.where(succeeds, share, otherwise))


class SuccessSampler(Sampler):
    """Half of each batch is from the steps that led to a prize, which the actor also clones.

    The policy's own successes soon take the demonstrations' place among those. But they begin at
    the frontier, so the paths are also kept apart, to hold the policy in the states before it.
    """

    settings: ResolvedSettings
    checkpointed = ("buffer", "successes")

    def __init__(self, experience: Experience, demos: SuccessfulDemos) -> None:
        agent, settings = experience.agent, experience.settings
        super().__init__(experience.run, settings, experience.reward, experience.sampler.priority)
        self._demos, self._path_rows = demos, np.flatnonzero(demos.on_path)
        self.paths = ReplayBuffer(*agent.stored_sizes, len(self._path_rows))
        capacity = min(self.buffer.capacity, SUCCESSES_CAPACITY)
        self.successes = ReplayBuffer(*agent.stored_sizes, capacity)
        seen, ages, rows = demos.rows["observation"], demos.ages, np.arange(len(demos.ages))
        # A failed episode's last observation stands in for the one after it, which may be unknown.
        following = seen[np.minimum(rows + 1, demos.last_row)]
        ends = demos.on_path & (rows == demos.last_row)
        paid = np.where(ends, 1, demos.on_path * stage_pay(demos.signal, demos.rows["reward"]))
        stored = agent.to_stored(Transitions(seen, demos.rows["action"], paid, following, ends))
        self.add_episodes(stored, ages)
        self.paths.add_episodes(stored.take(self._path_rows), ages[self._path_rows])
        along = ages[self._path_rows] / np.repeat(demos.lengths, demos.lengths)
        self._order = np.argsort(-along, kind="stable")  # in which the frontier passes their rows

    def add_episodes(self, rows: Transitions, ages: np.ndarray) -> tuple[np.ndarray, Transitions]:
        episode, places = np.cumsum(ages == 0) - 1, np.arange(len(ages))
        last_success = np.maximum.reduceat(np.where(rows.reward > 0, places, -1), places[ages == 0])
        if (leads := np.flatnonzero(places <= last_success[episode])).size:
            self.successes.add_episodes(rows.take(leads), ages[leads])
        return super().add_episodes(rows, ages)

    def draw(self, count: int, taken_over: float) -> tuple[Transitions, np.ndarray, np.ndarray]:
        """Return the transitions of `count` batches, their discounts, and the actions to clone in
        the first half of each. None are from the last share of the paths that the policy has
        `taken_over`, where they would only hold it to the demonstrator's pace."""
        rng, settings, half = self.run.rng, self.settings, self.settings.batch_size // 2
        shown = round(PATH_SHARE * (1 - taken_over) * half)
        left = self._order[min(len(self._order) - 1, int(taken_over * len(self._order))) :]
        drawn = (
            (self.paths, left[self._demos.draw(rng, self._path_rows[left], (count, shown))]),
            (self.successes, rng.integers(len(self.successes), size=(count, half - shown))),
            (self.buffer, rng.integers(len(self.buffer), size=(count, half))),
        )
        parts = [
            buffer.n_step(slots, settings.n_step, settings.gamma, prize=True)
            for buffer, slots in drawn
        ]
        *rows, discount = (_in_batches(each) for each in zip(*((*r, d) for r, d in parts)))
        return (
            Transitions(*rows),
            discount,
            _in_batches([self._cloned(*each) for each in drawn[:2]]),
        )

    def _cloned(self, buffer: ReplayBuffer, slots: np.ndarray) -> np.ndarray:
        """Return each step's action, or for a demonstrated step the one `look_ahead` steps on.
        Both buffers begin with the paths."""
        numbers = buffer.numbers(slots)
        later = numbers + self.settings.look_ahead * (numbers < len(self._path_rows))
        return buffer.arrays.action[np.minimum(later, buffer.bounds(slots)[1]) % buffer.capacity]


def _in_batches(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays of shape (batches, rows, ...) so that each batch's rows follow each other."""
    joined = np.concatenate(parts, axis=1)
    return joined.reshape(-1, *joined.shape[2:])


class SuccessExperience(Experience):
    """Stores the prize for success as the reward, in the place of the task's."""

    sampler: SuccessSampler
    checkpointed = (*Experience.checkpointed, "_hindsight")

    def __init__(
        self, run: Run, agent: SuccessAgent, demos: SuccessfulDemos, curriculum: Curriculum
    ) -> None:
        super().__init__(run, agent, RewardSum(run, []), room=len(demos.last_row))
        self._signal, self._curriculum = demos.signal, curriculum
        self.sampler = SuccessSampler(self, demos)
        self._hindsight = Hindsight(run, agent.settings) if agent.settings.relabelled else None

    def add(self, step: Step, rows: Transitions) -> None:
        succeeds = self._signal.of_step(step.outcome.reward, step.outcome.success)
        super().add(step, _paid(rows, succeeds, stage_pay(self._signal, step.outcome.reward)))
        if self._hindsight:
            for copy in self._hindsight.episodes(step, rows._replace(reward=succeeds)):
                stored = self.agent.to_stored(_paid(copy, copy.reward))
                self.sampler.add_episodes(stored, np.arange(len(copy.reward)))

    def renew_statistics(self) -> None:
        """The clone's statistics stay."""

    def draw_batches(self, count: int) -> Iterator[Batch]:
        rows, discount, cloned = self.sampler.draw(count, self._curriculum.taken_over)
        return self.agent.batches(rows, discount, count, cloned_action=cloned)
