"""Hindsight experience replay (Andrychowicz et al., 2017), as a source for the off-policy loop."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from demograft.learning.hindsight import priorities
from demograft.learning.hindsight.drawing import Drawing
from demograft.learning.hindsight.episodes import Episodes
from demograft.learning.hindsight.information import LEAST_STD, Estimator
from demograft.learning.hindsight.rewards import Rewards
from demograft.learning.hindsight.schedule import value_at
from demograft.learning.hindsight.settings import HERSettings
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.episodes import UnderWay
from demograft.learning.off_policy.experience import chunks
from demograft.learning.off_policy.filling import stored_episodes
from demograft.learning.off_policy.loop import improve
from demograft.learning.off_policy.sac import SAC
from demograft.learning.off_policy.simulations import Moments, Simulations
from demograft.learning.off_policy.td3 import DDPG, TD3
from demograft.learning.replay import Transitions, require_memory
from demograft.learning.run import Memory, Run
from demograft.learning.sampling import WeightedRows
from demograft.learning.starts import Branches, DemoStates, Resets, StartSettings
from demograft.learning.weights import row_weights
from demograft.policies.policy import Policy
from demograft.simulation.goals.rules import GoalRules
from demograft.simulation.verification import require_restoring

AGENTS: dict[str, type[Agent[Any]]] = {"ddpg": DDPG, "td3": TD3, "sac": SAC}
UPDATES_PER_LESSON = 8  # of the agent, for each of the estimator and the discriminator


def learn(run: Run, settings: HERSettings) -> Policy:
    agent = AGENTS[settings.base](run.task, settings, run.rng, run.start)
    if not (settings.goal_weight or settings.distance_weight):
        run.given.discard("task reward")
    hindsight = Hindsight(run, agent)
    policy = improve(run, agent, hindsight, hindsight.figures)
    if hindsight.estimator:
        hindsight.estimator.save(run.draft.folder)
    return policy


class Hindsight:
    """An episode enters the replay once it has ended. Demonstrations have a replay of their own."""

    def __init__(self, run: Run, agent: Agent[Any]) -> None:
        self._run, self._policy, self._rules = run, agent.policy, GoalRules(run.task)
        self._settings = settings = agent.settings
        policy, size, spec = agent.policy, settings.simulations, run.task.spec
        stored = list(stored_episodes(run, settings, policy, None))
        self.filled = sum(len(each.ages) for each in stored)
        capacity = min(settings.buffer_size, self.filled + max(settings.steps, size))
        longest = settings.longest_episode(run.task)
        require_memory((capacity + size * longest) * 8 * (policy.window_size + spec.action_size))

        self.replay, self._moments = Episodes(policy, capacity), Moments(spec.observation_size)
        self._under_way = UnderWay(self.replay, size, longest)
        self.estimator = self._estimator()
        self.priority = self._priority(capacity)
        self.rewards = Rewards(self._rules, agent, self.estimator)
        self.draw = Drawing(run, settings, self.rewards, self._rules.grid)
        self._lessons = np.zeros(2)  # the estimator's latest bound, and the discriminator's loss
        self._demos: tuple[Episodes, WeightedRows] | None = None
        if run.demos and stored:
            shown, ages, weights = stored.pop(0)
            self._demos = Episodes(policy, len(ages)), WeightedRows(weights)
            self._store(self._demos[0], shown, ages)
        for each in stored:
            self._store(self.replay, each.transitions, each.ages)
        self._simulations = Simulations(self._starts(), policy, run.rng)

    def step(self, policy: Policy) -> None:
        step, transitions = self._simulations.step(policy)
        if (ended := self._under_way.add(step, transitions)).size:
            self._store(self.replay, *self._under_way.episodes(step, ended))
            self._simulations.restart(ended)

    def _store(self, episodes: Episodes, rows: Transitions, ages: np.ndarray) -> None:
        """An end that the goal caused is not stored, since it depends on the goal."""
        ends, (achieved, desired, _) = np.flatnonzero(rows.terminated), episodes.columns
        if ends.size:
            after = episodes.newest(rows.next_observation[ends])
            rows.terminated[ends] = ~self._rules.terminated(after[:, achieved], after[:, desired])
        slots = episodes.add_episodes(rows, ages)
        rows = episodes.aimed(episodes.relabel(slots, self._settings, self._run.rng))
        self._moments.add(self._policy.as_seen(episodes.newest(rows.observation)))
        if self.estimator:
            self.estimator.see(rows)
        if episodes is self.replay:
            episode = np.cumsum(ages[-len(slots) :] == 0)
            self.priority.store(slots, episodes[slots], episode - episode[0])

    def batches(self, agent: Agent[Any], updates: range) -> Iterator[Batch]:
        """None, until an episode has ended."""
        settings, rng, size = self._settings, self._run.rng, self._settings.batch_size
        if not len(self.replay):
            return
        for _ in updates[-updates.start % UPDATES_PER_LESSON :: UPDATES_PER_LESSON]:
            self._teach()
        shown, step = settings.demo_batch_size if self._demos else 0, self._run.simulator_steps
        extras: dict[str, Any] = {}
        if shown and settings.clone_weight:
            each = settings.clone_weight * (size + shown) / shown  # so that it is of their mean
            extras["cloned"] = agent.actor.tensor(np.repeat([0, each], [size, shown]))
        if settings.separate_rewards > 1:
            extras["second_share"] = value_at(settings.gail_weight, step)
        for count in chunks(len(updates), size + shown):
            slots, errors = self.priority.draw(rng, len(self.replay), count * size), []
            rows, discount = self._beside_demos(*self.draw(self.replay, slots), count, shown)
            for batch, own in zip(agent.batches(rows, discount, count), np.split(slots, count)):
                if (weight := self.priority.weights(own, step / settings.steps)) is not None:
                    extras["weight"] = agent.actor.tensor(np.r_[weight, [weight.mean()] * shown])
                yield batch._replace(**extras)
                if self.priority.learns:
                    errors.append(agent.td_errors()[:size])
            if errors:
                self.priority.learn(slots, np.concatenate(errors))

    def _beside_demos(
        self, rows: Transitions, discount: np.ndarray, count: int, shown: int
    ) -> tuple[Transitions, np.ndarray]:
        """Each of `count` batches, followed by that many demonstration rows."""
        if not (self._demos and shown):
            return rows, discount
        demos, chooser = self._demos
        more, more_discount = self.draw(demos, chooser.draw(self._run.rng, count * shown))
        *columns, discount = (
            np.hstack([each.reshape(count, -1) for each in pair]).reshape(-1, *pair[0].shape[1:])
            for pair in zip((*rows, discount), (*more, more_discount))
        )
        return Transitions(*columns), discount

    def _teach(self) -> None:
        rng, size = self._run.rng, self._settings.batch_size
        if self.estimator:
            self._lessons[0] = self.estimator.learn(self.replay, rng)
        if self.rewards.discriminator and self._demos:
            demos, chooser = self._demos
            shown = demos.aimed(self.draw.aims(demos, chooser.draw(rng, size)))
            slots = rng.integers(len(self.replay), size=size)
            own = self.replay.aimed(self.draw.aims(self.replay, slots))
            self._lessons[1] = self.rewards.discriminator.learn(shown, own)

    def figures(self) -> dict[str, float]:
        parts = {
            "mutual_information": self.estimator,
            "discriminator_loss": self.rewards.discriminator,
        }
        return {name: value for name, value in zip(parts, self._lessons.tolist()) if parts[name]}

    def statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """With a floor, since an object's height may hardly have varied before it is lifted."""
        mean, std = self._moments()
        return mean, std.clip(LEAST_STD) if self._moments.sums.any() else std

    def memory(self) -> Memory:
        own: dict[str, Any] = {"sums": self._moments.sums, "lessons": self._lessons}
        own |= self._under_way.memory()
        if self.estimator:
            own |= self.estimator.state()
        if self.rewards.discriminator:
            own |= self.rewards.discriminator.memory("discriminator")
        return own | self.replay.memory() | self.priority.memory() | self._simulations.memory()

    def _places(self, part: slice, chosen: list[int] | None = None) -> np.ndarray:
        """In a window: the columns of a `part` of the newest observation, or those `chosen`."""
        columns = self.replay.newest(np.arange(self._policy.window_size))[part]
        return columns if chosen is None else columns[chosen]

    def _estimator(self) -> Estimator | None:
        settings, (achieved, _, own) = self._settings, self._rules.columns
        if not settings.estimates:
            return None
        gripper = self._places(own, settings.gripper_columns or self._rules.gripper)
        target, start = self._places(achieved), settings.mi_estimator
        return Estimator(gripper, target, self._run.rng, settings.device, start)

    def _priority(self, capacity: int) -> priorities.Uniform:
        settings, rules, (achieved, _, own) = self._settings, self._rules, self._rules.columns
        match settings.priority:
            case "energy":
                angles = rules.angles if settings.angle_columns is None else settings.angle_columns
                columns = self._places(achieved), self._places(own, angles)
                return priorities.Energy(capacity, *columns, rules.dt)
            case "td_error":
                return priorities.TDError(capacity)
            case "mutual_information" if self.estimator:
                return priorities.Ranked(capacity, self.estimator.priority)
        return priorities.Uniform()

    def _starts(self) -> Resets:
        run, settings = self._run, self._settings
        limit = settings.episode_steps or run.task.spec.step_limit
        if not settings.branch_share:
            return Resets(run.simulator(settings.simulations), run.rng, limit)
        require_restoring(run.task, run.demos)
        shares = {"reset_share": 1 - settings.branch_share, "own_share": 0}
        starts = StartSettings(branch_steps=limit, reset_steps=limit, **shares)
        states = DemoStates(run, row_weights(run, settings))
        return Branches(run, settings.simulations, states, starts)
