"""The one off-policy loop: step the simulations, store what happened, update from the store."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch

from demograft.base import spaces
from demograft.base.progress import log
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.experience import Experience
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.off_policy.value_bias import value_bias
from demograft.learning.replay import Replay
from demograft.learning.run import Memory, Run, is_curve_point
from demograft.policies.policy import Choice, Policy

STEPS_PER_ROUND = 256  # simulator steps, after which the observation statistics are renewed
ROWS_AT_ONCE = 2**13  # drawn from the replay together


class Uniform(Policy):
    """The warm-up's policy."""

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        assert rng is not None
        low, high = spaces.bounds(self.output_space)
        output = rng.uniform(low, high, (len(window), len(low))).astype(np.float32)
        return Choice(output, output, self.to_actions(output, window))


def learn(algorithm: Callable[..., Agent[Any]], run: Run, settings: OffPolicySettings) -> Policy:
    torch.set_num_threads(settings.update_threads)  # which `train` sets back
    agent = algorithm(run.task, settings, run.rng)
    policy, size = agent.policy, settings.simulations
    experience = Experience(run, settings, policy)
    # A tick is one step of every simulation.
    ticks, per_round = max(1, settings.steps // size), max(1, STEPS_PER_ROUND // size)
    warmup = -(-max(0, settings.warmup - experience.filled) // size)
    if warmup >= ticks:
        log.warning("All steps are warmup_steps, so nothing is learned. Raise steps.")

    def updates_before(tick: int) -> int:
        return int(max(0, tick - warmup) * size * settings.ratio)

    def memory() -> Memory:
        return agent.memory() | experience.memory() | policy.statistics()

    total, uniform = -(-ticks // per_round), Uniform(policy.task, policy.architecture, {})
    for number in run.rounds("off-policy", total, memory):
        figures: dict[str, float] = {}
        agent.actor.sync()  # with a restored checkpoint
        policy.set_statistics(*experience.statistics())
        before = policy.copy()
        if number == 0 and settings.curve_points:
            run.measure(policy, 0)
        for tick in islice(range(number * per_round, ticks), per_round):
            experience.step(uniform if tick < warmup else policy)
            run.simulator_steps += size
            updates = range(updates_before(tick), updates_before(tick + 1))
            for update, batch in zip(updates, batches(agent, experience.replay, len(updates))):
                loss = agent.update(batch, update, 1 - update / updates_before(ticks))
            if updates:
                agent.actor.sync()
                figures = {"value_loss": loss.item(), **agent.figures()}
        run.last_good = before
        run.note(run.simulator_steps, figures)
        if is_curve_point(number, total, settings.curve_points):
            if settings.value_bias_states:
                figures |= value_bias(run, agent, experience)
            run.measure(policy, run.simulator_steps, **figures)
    agent.actor.sync()
    return policy


def batches(agent: Agent[Any], replay: Replay, count: int) -> Iterator[Batch]:
    """Drawn many at a time, since a NumPy call on one batch costs more than its work."""
    settings, tensor = agent.settings, agent.actor.tensor
    at_once = max(1, ROWS_AT_ONCE // settings.batch_size)
    for first in range(0, count, at_once):
        size = min(at_once, count - first) * settings.batch_size
        slots = agent.rng.integers(len(replay), size=size)
        rows, discount = replay.ahead(slots, settings.n_step, settings.gamma)
        following = agent.policy.normalise(rows.next_observation)
        rest = rows.reward * settings.reward_scale, following, rows.terminated, discount
        columns = *agent.inputs(rows.observation, rows.action), *map(tensor, rest)
        yield from map(Batch, *(each.split(settings.batch_size) for each in columns))
