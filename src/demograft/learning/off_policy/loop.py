"""The one off-policy loop: step the simulations, store what happened, update from the store."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from demograft.base.progress import log
from demograft.base.rounding import torch_threads
from demograft.learning.collector import Collector
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.curriculum.starts import Curriculum
from demograft.learning.curve import is_curve_point
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.experience import Experience
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.off_policy.value_bias import value_bias
from demograft.learning.rewards.compose import make_reward
from demograft.learning.run import Run
from demograft.learning.starts import Starts, make_starts
from demograft.policies.controller import Controller
from demograft.policies.exploring import Exploring
from demograft.policies.policy import Policy
from demograft.rollouts.signal import find_signal

STEPS_PER_ROUND = 256  # simulator steps, after which the observation statistics are renewed
EARLY_STEPS = 100_000  # hold the first `curve_points` of a run that ends once it is solved
UPDATES_PER_REWARD_UPDATE = 8  # a reward that learns is updated this much less often than the agent


def learn(algorithm: type[Agent[Any]], run: Run, settings: OffPolicySettings) -> Policy:
    agent = algorithm(run.task, settings, run.rng, run.inputs.policy)
    return improve(Experience(run, agent, make_reward(run, settings, agent.policy)))


def improve(experience: Experience) -> Policy:
    """Train the experience's agent, from the starts and with the noise that its settings name."""
    run, settings, policy = experience.run, experience.settings, experience.agent.policy
    if settings.curriculum == "none":
        starts = make_starts(run, settings, policy)
    else:
        signal = find_signal(run.task, run.inputs.required_demos)
        starts = Curriculum(
            run, settings, SuccessfulDemos(run, signal, settings, "curriculum=none")
        )
    return Loop(experience, starts, Exploring(policy, settings.random_actions)).train()


class Referee(Protocol):
    """Tests the policy during a run that ends once it is solved."""

    final_steps: int  # that it needs at the end of a run that is not

    def is_solved(self, policy: Policy) -> bool: ...
    def final_policy(self, policy: Policy) -> Policy: ...


class Loop:
    """A *tick* is one step of every simulation, including any scouts. `explorer` acts in them."""

    def __init__(
        self,
        experience: Experience,
        starts: Starts,
        explorer: Controller,
        referee: Referee | None = None,
    ) -> None:
        self.run, self.agent, settings = experience.run, experience.agent, experience.settings
        self._experience, self._starts, self._referee = experience, starts, referee
        self._size = settings.simulations + starts.scouts
        self._budget = settings.steps - (referee.final_steps if referee else 0)
        self._ticks = self._budget // self._size
        self._warmup = -(-max(0, settings.warmup - experience.filled) // self._size)
        self._explorer = explorer
        # Its thread starts at the first use, and ends with the loop.
        self._updater = ThreadPoolExecutor(1)
        self._warming = explorer if self.run.inputs.policy else Exploring(self.agent.policy, 1)
        self.collector = Collector(starts, experience.reward, self.agent.policy, self._ticks)
        self.collector.every_state = bool(experience.states)
        self.collector.lump_sums = bool(experience.open)

    def train(self, state: Any = None) -> Policy:
        """Learn until the steps are spent or the task is solved. Checkpoints hold `state` too."""
        run, agent, experience, referee = self.run, self.agent, self._experience, self._referee
        per_round, points = max(1, STEPS_PER_ROUND // self._size), agent.settings.curve_points
        total = -(-self._ticks // per_round)
        # A run that may end early, or be continued, cannot space its curve by its length.
        span = EARLY_STEPS // STEPS_PER_ROUND if referee else total
        parts = [agent, experience, self.collector, state]
        rounds, budget = (total + 1, max(1, self._budget)) if referee else (total, 0)
        for number in run.rounds("off-policy", rounds, parts, budget=budget):
            agent.sync()  # in case a checkpoint has been restored
            experience.renew_statistics()
            if number == 0 and points and not run.curve.points:
                run.measure(agent.policy, 0)
            if referee and referee.is_solved(agent.policy):
                break
            # Tests take their steps from the rounds.
            ticks = min(per_round, (self._budget - run.simulator_steps) // self._size)
            if referee and ticks < per_round:
                run.keep_for_more_steps()
            if ticks < 1:
                break
            before = agent.policy.copy()
            self._starts.begin_round(ticks)
            self._round(range(number * per_round, number * per_round + ticks))
            run.last_good = before
            run.board.add("train", run.simulator_steps, run.metrics)
            is_point = is_curve_point(number, span, points, bool(referee))
            if is_point and (referee or number + 1 < total):
                self._measure(agent.policy)
        self._updater.shutdown()
        if not (agent.critic.optimiser_steps or run.summary.get("solved")):
            log.warning(
                "The run ended before its first update, so nothing is learned. Raise steps."
            )
        agent.sync()
        self._starts.finish()
        policy = referee.final_policy(agent.policy) if referee else agent.policy
        if points:
            self._measure(policy)
        return policy

    def _measure(self, policy: Policy) -> None:
        is_due = self._experience.states and self.run.simulator_steps
        self.run.measure(policy, None, **(value_bias(self._experience) if is_due else {}))

    def _round(self, ticks: range) -> None:
        experience = self._experience
        if self.agent.learns_meanwhile:
            updates = range(self._updates_before(ticks.start), self._updates_before(ticks.stop))
            batches = list(experience.batches(len(updates)))
            learning = self._updater.submit(self._learn, batches, updates.start)
            if self.run.workers == 1:
                learning.result()
            for tick in ticks:
                self._play(tick)
            self._publish(learning.result())
            return
        for tick in ticks:
            self._play(tick)
            updates = range(self._updates_before(tick), self._updates_before(tick + 1))
            if updates and len(experience.buffer):
                for update in updates:
                    if update % UPDATES_PER_REWARD_UPDATE == 0:
                        experience.reward.update(experience.sampler, experience.demos)
                self._publish(self._learn(experience.batches(len(updates)), updates.start))

    def _play(self, tick: int) -> None:
        policy = self._warming if tick < self._warmup else self._explorer
        step, rows = self.collector.step(policy, self.run.rng)
        self._experience.add(step, rows)
        self.collector.restart(step, rows)
        self.run.simulator_steps += self._size

    def _updates_before(self, tick: int) -> int:
        due = int(max(0, tick - self._warmup) * self._size * self.agent.settings.ratio)
        return due - due % self._experience.updates_together

    def _learn(self, batches: Iterable[Batch], first: int) -> dict[str, float]:
        """Update the agent on each of the `batches`, from update number `first`. Return metrics."""
        total, loss = self._updates_before(self._ticks), None
        with torch_threads(self.agent.settings.update_threads):
            for number, batch in enumerate(batches, first):
                loss = self.agent.update(batch, number, 1 - number / total)
        return {} if loss is None else {"value_loss": loss.item(), **self.agent.metrics()}

    def _publish(self, metrics: dict[str, float]) -> None:
        self.agent.sync()
        self.run.metrics |= metrics
