"""The one off-policy loop: step the simulations, store what happened, update from the store."""

from typing import Any

import torch

from demograft.base.progress import log
from demograft.learning.collector import Collector
from demograft.learning.curve import is_curve_point
from demograft.learning.off_policy.agent import Agent
from demograft.learning.off_policy.experience import Experience
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.off_policy.value_bias import value_bias
from demograft.learning.rewards.compose import make_reward
from demograft.learning.run import Run
from demograft.learning.starts import Starts
from demograft.policies.exploring import Exploring
from demograft.policies.policy import Policy

STEPS_PER_ROUND = 256  # simulator steps, after which the observation statistics are renewed
UPDATES_PER_REWARD_UPDATE = 8  # a reward that learns is updated this much less often than the agent


def learn(algorithm: type[Agent[Any]], run: Run, settings: OffPolicySettings) -> Policy:
    agent = algorithm(run.task, settings, run.rng, run.inputs.policy)
    return improve(Experience(run, agent, make_reward(run, settings, agent.policy)))


def improve(experience: Experience) -> Policy:
    """Train the experience's agent."""
    run, agent, settings = experience.run, experience.agent, experience.settings
    policy, starts = agent.policy, Starts(run, settings, agent.policy)
    torch.set_num_threads(settings.update_threads)  # `train` sets this back
    # A tick is one step of every simulation, including any scouts.
    size = settings.simulations + starts.scouts
    ticks, per_round = max(1, settings.steps // size), max(1, STEPS_PER_ROUND // size)
    warmup = -(-max(0, settings.warmup - experience.filled) // size)
    if warmup >= ticks:
        log.warning("All steps are warmup_steps, so nothing is learned. Raise steps.")

    def updates_before(tick: int) -> int:
        due = int(max(0, tick - warmup) * size * settings.ratio)
        return due - due % experience.updates_together

    collector = Collector(starts, experience.reward, policy, ticks)
    collector.every_state, collector.lump_sums = bool(experience.states), bool(experience.open)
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
            updates = range(updates_before(tick), updates_before(tick + 1))
            if not (updates and len(experience.buffer)):
                continue
            for update in updates:
                if update % UPDATES_PER_REWARD_UPDATE == 0:
                    experience.reward.update(experience.sampler, experience.demos)
            for update, batch in enumerate(experience.batches(len(updates)), updates.start):
                loss = agent.update(batch, update, 1 - update / updates_before(ticks))
            agent.sync()
            run.metrics |= {"value_loss": loss.item(), **agent.metrics()}
        run.last_good = before
        run.board.add("train", run.simulator_steps, run.metrics)
        if is_curve_point(number, total, settings.curve_points):
            run.measure(policy, None, **(value_bias(experience) if experience.states else {}))
    if warmup < ticks and not agent.critic.optimiser_steps:
        log.warning("The run ended before its first update, so nothing is learned. Raise steps.")
    agent.sync()
    return policy
