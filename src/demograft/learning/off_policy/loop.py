"""The one off-policy loop: step the simulations, store what happened, update from the store."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import torch

from demograft.base.progress import log
from demograft.learning.off_policy.agent import Agent
from demograft.learning.off_policy.experience import Experience, Source
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.off_policy.simulations import Exploring
from demograft.learning.off_policy.value_bias import value_bias
from demograft.learning.run import Memory, Run, is_curve_point
from demograft.policies.policy import Policy

STEPS_PER_ROUND = 256  # simulator steps, after which the observation statistics are renewed

Diagnosis = Callable[[], dict[str, float]]


def learn(algorithm: Callable[..., Agent[Any]], run: Run, settings: OffPolicySettings) -> Policy:
    agent = algorithm(run.task, settings, run.rng, run.start)
    experience = Experience(run, settings, agent.policy)
    bias = partial(value_bias, run, agent, experience)
    return improve(run, agent, experience, bias if settings.value_bias_states else dict)


def improve(run: Run, agent: Agent[Any], experience: Source, diagnose: Diagnosis) -> Policy:
    """`diagnose` gives further figures for each point of the learning curve."""
    policy, settings, size = agent.policy, agent.settings, agent.settings.simulations
    torch.set_num_threads(settings.update_threads)  # which `train` sets back
    # A tick is one step of every simulation.
    ticks, per_round = max(1, settings.steps // size), max(1, STEPS_PER_ROUND // size)
    warmup = -(-max(0, settings.warmup - experience.filled) // size)
    if warmup >= ticks:
        log.warning("All steps are warmup_steps, so nothing is learned. Raise steps.")

    def updates_before(tick: int) -> int:
        due = int(max(0, tick - warmup) * size * settings.ratio)
        return due - due % settings.updates_together

    def memory() -> Memory:
        return {**agent.memory(), **experience.memory(), **policy.statistics()}

    total, exploring = -(-ticks // per_round), Exploring(policy, settings.random_actions)
    warming = exploring if run.start else Exploring(policy, 1)
    for number in run.rounds("off-policy", total, memory):
        figures: dict[str, float] = {}
        agent.sync()  # with a restored checkpoint
        if run.start is None:
            policy.set_statistics(*experience.statistics())
        before = policy.copy()
        if number == 0 and settings.curve_points:
            run.measure(policy, 0)
        for tick in islice(range(number * per_round, ticks), per_round):
            experience.step(warming if tick < warmup else exploring)
            run.simulator_steps += size
            updates, loss = range(updates_before(tick), updates_before(tick + 1)), None
            for update, batch in enumerate(experience.batches(agent, updates), updates.start):
                loss = agent.update(batch, update, 1 - update / updates_before(ticks))
            if loss is not None:
                agent.sync()
                figures = {"value_loss": loss.item(), **agent.figures()}
        run.last_good = before
        run.note(run.simulator_steps, figures)
        if is_curve_point(number, total, settings.curve_points):
            run.measure(policy, run.simulator_steps, **figures, **diagnose())
    if warmup < ticks and not agent.critic.descents:
        log.warning("The run ended before its first update, so nothing is learned. Raise steps.")
    agent.sync()
    return policy
