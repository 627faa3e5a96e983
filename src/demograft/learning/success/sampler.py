"""The replay of whole episodes, in which the steps that led to a success are also kept apart."""

from collections.abc import Iterator, Sequence

import numpy as np

from demograft.learning.buffers.replay import NONE, ReplayBuffer, Transitions
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.off_policy.agent import Batch
from demograft.learning.off_policy.experience import Experience
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.run import Run
from demograft.learning.success.agent import SuccessAgent
from demograft.learning.success.attempts import Attempts
from demograft.learning.success.episodes import Episode, Recorder
from demograft.learning.success.hindsight import Hindsight
from demograft.learning.success.prize import Prize, lessons, worth_keeping
from demograft.learning.success.rest import Rest
from demograft.learning.success.smoothing import Smoothing
from demograft.rollouts.loop import Step

COST_RATE_STEP, NEGLIGIBLE_COST = 1 / 8, 0.01  # of its moving average, and of a demonstration's
KEPT_SUCCESSES, SUCCESSES_CAPACITY = 200, 20_000  # episodes, and the most steps
# Of the successes in a batch, until the policy takes over from them.
PATH_SHARE, GUIDED_SHARE = 0.25, 0.5


class SuccessExperience(Experience):
    """Half of each batch is from the steps that led to a prize, which the actor also clones.

    The policy's own successes soon take the place of those that it was shown. But they begin at
    the frontier, and in the easy scenes. So the demonstrations and the `guided` episodes are also
    kept apart, to hold the policy elsewhere. An action to clone is stored after the one taken.
    """

    agent: SuccessAgent
    checkpointed = ("buffer", "_successes", "_recorder", "_hindsight", "cost")

    def __init__(
        self,
        run: Run,
        agent: SuccessAgent,
        demos: SuccessfulDemos,
        attempts: Attempts,
        guided: Sequence[Episode],
        rest: Rest | None,
        hindsight: Hindsight | None,
    ) -> None:
        settings, (width, size) = agent.settings, agent.stored_sizes
        room = len(demos.last_row) + settings.relabelled * settings.steps
        super().__init__(run, agent, RewardSum(run, []), room=room)
        self._demos, self._attempts, self._rest = demos, attempts, rest
        spread = None if rest else agent.policy.weights["observation_std"]
        self._prize = Prize(demos, settings.gamma, settings.n_step, spread)
        # That of the latest rehearsals, as a share of a demonstration's.
        self.cost = np.array(float(self._prize.has_costs))
        self._smoothing = Smoothing(run.task.spec, demos)
        self._recorder = Recorder(attempts.simulator, demos.signal, demos.horizon)
        self._hindsight = hindsight
        steps = KEPT_SUCCESSES * (demos.duration + demos.hold) * (1 + settings.relabelled)
        capacity = min(self.buffer.capacity, int(steps), SUCCESSES_CAPACITY)
        self._successes = ReplayBuffer(width, 2 * size, capacity)
        shown = [self._store(*each)[0] for each in demonstrated(demos, settings.look_ahead)]
        self._paths = Transitions.join(each for each, on in zip(shown, demos.is_path) if on)
        self._path_rows = np.flatnonzero(demos.on_path)
        along = demos.ages[self._path_rows] / np.repeat(demos.lengths, demos.lengths)
        self._order = np.argsort(-along, kind="stable")  # in which the frontier passes their rows
        stored = (self._store(each, each.meant) for each in guided)
        taught = [rows.take(cloned) for rows, cloned in stored]
        self._guided = Transitions.join([self._paths.take(np.arange(0)), *taught])

    def _store(self, episode: Episode, shown: np.ndarray) -> tuple[Transitions, np.ndarray]:
        """Return its steps with their actions to clone, and which of them are cloned."""
        rows = self.agent.to_stored(self._prize.transitions(episode))
        _add(self.buffer, rows.take(worth_keeping(episode)))
        cloned, shown = lessons(episode, shown, self._rest, self._demos.signal.stages)
        both = np.hstack([rows.action, self.agent.normalizer.encode(shown)])
        rows = rows._replace(action=both)
        _add(self._successes, rows.take(cloned))
        return rows, cloned

    def add_episode(self, episode: Episode) -> None:
        for each in (episode, *(self._hindsight.copies_of(episode) if self._hindsight else ())):
            self._store(each, self._smoothing.to_clone(each))

    def add(self, step: Step, rows: Transitions) -> None:
        for simulation, episode in self._recorder.add(step, step.choice.sample).items():
            self.add_episode(episode)
            if episode.is_finished and self._attempts.rehearses[simulation]:
                self.cost += COST_RATE_STEP * (self._prize.costs(episode).sum() - self.cost)

    def renew_statistics(self) -> None:
        """The clone's statistics stay."""

    def draw_batches(self, count: int) -> Iterator[Batch]:
        """None are from the last share of the paths that the policy has taken over, where they
        would only hold it to the demonstrator's pace."""
        rng, half, attempts = self.run.rng, self.settings.batch_size // 2, self._attempts
        taken_over, helped = attempts.taken_over, len(self._guided.reward)
        shown = round(PATH_SHARE * (1 - taken_over) * half)
        fails = 1 - float(attempts.reset_success)
        guided = round(GUIDED_SHARE * fails * fails * half) if helped else 0
        self.agent.heed(float(attempts.rehearsed_success), bool(self.cost > NEGLIGIBLE_COST))
        left = self._order[min(len(self._order) - 1, int(taken_over * len(self._order))) :]
        own = rng.integers(len(self._successes), size=(count, half - shown - guided))
        cloned = _side_by_side(
            self._paths.take(left[self._demos.draw(rng, self._path_rows[left], (count, shown))]),
            self._guided.take(rng.integers(max(1, helped), size=(count, guided))),
            self._successes[own],
        )
        taken, to_clone = np.split(cloned.action, 2, axis=-1)
        others = self.buffer[rng.integers(len(self.buffer), size=(count, half))]
        rows = _side_by_side(cloned._replace(action=taken), others)
        rows = Transitions(*(each.reshape(-1, *each.shape[2:]) for each in rows))
        to_clone = to_clone.reshape(count * half, -1)
        return self.agent.batches(rows, np.ones_like(rows.reward), count, cloned_action=to_clone)


def demonstrated(demos: SuccessfulDemos, look_ahead: int) -> Iterator[tuple[Episode, np.ndarray]]:
    """Yield each demonstration, and the actions that it took `look_ahead` steps later. A path ends
    with its success, and the last observation stands in for the one after it."""
    seen, action, reward = (demos.rows[name] for name in ("observation", "action", "reward"))
    places = np.arange(len(action))
    ends = demos.on_path & (places == demos.last_row)
    following = seen[np.minimum(places + 1, demos.last_row)]
    rows = Episode(
        seen, action, action, np.where(demos.on_path, reward, 0), following, demos.succeeds, ends
    )
    later = action[np.minimum(places + look_ahead, demos.last_row)]
    for each in np.split(places, np.flatnonzero(demos.ages == 0)[1:]):
        yield rows.take(each), later[each]


def _add(buffer: ReplayBuffer, rows: Transitions) -> None:
    buffer.add(rows, np.full(len(rows.reward), NONE))


def _side_by_side(*parts: Transitions) -> Transitions:
    """Join arrays of the shape (batches, rows, ...)."""
    return Transitions(*(np.concatenate(each, axis=1) for each in zip(*parts)))
