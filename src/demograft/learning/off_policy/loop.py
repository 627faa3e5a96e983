"""The one off-policy loop: step the simulations, store what happened, update from the store."""

from typing import Any

import numpy as np
import torch

from demograft.base import spaces
from demograft.base.progress import log
from demograft.learning.collector import Collector
from demograft.learning.curve import is_curve_point
from demograft.learning.off_policy.agent import Agent
from demograft.learning.off_policy.experience import Experience, ReplayExperience
from demograft.learning.off_policy.settings import SamplerSettings
from demograft.learning.off_policy.value_bias import value_bias
from demograft.learning.rewards.compose import make_reward
from demograft.learning.run import Run
from demograft.learning.starts import make_starts
from demograft.policies.policy import Choice, Policy

STEPS_PER_ROUND = 256  # simulator steps, after which the observation statistics are renewed
UPDATES_PER_REWARD_UPDATE = 8  # a reward that learns is updated this much less often than the agent


class Exploring(Policy):
    """Acts as `policy` does, but uniformly at random in a `share` of the steps."""

    def __init__(self, policy: Policy, share: float) -> None:
        super().__init__(policy.task, policy.architecture, {})
        self._policy, self._share, self._bounds = policy, share, spaces.bounds(self.output_space)

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        assert rng is not None
        if not self._share:
            return self._policy.act(window, rng)
        low, high = self._bounds
        output = rng.uniform(low, high, (len(window), len(low))).astype(np.float32)
        if self._share < 1:
            own = rng.random(len(window)) >= self._share
            output[own] = self._policy.act(window, rng).output[own]
        return Choice(output, output, self.to_actions(output, window))


def learn(algorithm: type[Agent[Any]], run: Run, settings: SamplerSettings) -> Policy:
    agent = algorithm(run.task, settings, run.rng, run.inputs.policy)
    return improve(ReplayExperience(run, agent, make_reward(run, settings, agent.policy)))


def improve(experience: Experience, updates_together: int = 1) -> Policy:
    """Train the experience's agent. Its updates come in multiples of `updates_together`."""
    run, agent, settings = experience.run, experience.agent, experience.settings
    policy, starts = agent.policy, make_starts(run, settings, agent.policy)
    torch.set_num_threads(settings.update_threads)  # `train` sets this back
    # A tick is one step of every simulation, including any scouts.
    size = settings.simulations + starts.scouts
    ticks, per_round = max(1, settings.steps // size), max(1, STEPS_PER_ROUND // size)
    warmup = -(-max(0, settings.warmup - experience.filled) // size)
    if warmup >= ticks:
        log.warning("All steps are warmup_steps, so nothing is learned. Raise steps.")

    def updates_before(tick: int) -> int:
        due = int(max(0, tick - warmup) * size * settings.ratio)
        return due - due % updates_together

    collector = Collector(starts, experience.reward, policy, ticks)
    if isinstance(experience, ReplayExperience):
        collector.every_state, collector.lump_sums = bool(experience.states), False
    total, exploring = -(-ticks // per_round), Exploring(policy, settings.random_actions)
    warming = exploring if run.inputs.policy else Exploring(policy, 1)
    for number in run.rounds("off-policy", total, [agent, experience, collector]):
        agent.sync()  # in case a checkpoint has been restored
        if run.inputs.policy is None:
            policy.set_statistics(*experience.statistics())
        before, own_ticks = policy.copy(), range(ticks)[number * per_round :][:per_round]
        if number == 0 and settings.curve_points:
            run.measure(policy)
        starts.scout(len(own_ticks))
        for tick in own_ticks:
            step, rows = collector.step(warming if tick < warmup else exploring, run.rng)
            experience.add(step, rows)
            collector.restart(step, rows)
            run.simulator_steps += size
            updates, loss = range(updates_before(tick), updates_before(tick + 1)), None
            for update in updates if experience.reward.learned else ():
                if update % UPDATES_PER_REWARD_UPDATE == 0:
                    experience.update_reward()
            for update, batch in enumerate(experience.batches(updates), updates.start):
                loss = agent.update(batch, update, 1 - update / updates_before(ticks))
            if loss is not None:
                agent.sync()
                run.metrics |= {"value_loss": loss.item(), **agent.metrics()}
        run.last_good = before
        run.board.add("train", run.simulator_steps, run.metrics)
        if is_curve_point(number, total, settings.curve_points):
            run.measure(policy, None, **value_bias(experience))
    if warmup < ticks and not agent.critic.optimiser_steps:
        log.warning("The run ended before its first update, so nothing is learned. Raise steps.")
    agent.sync()
    return policy
