"""The value-bias diagnostic: what the critics say of replayed pairs, and what those really earn."""

import math
from typing import Any

import numpy as np

from demograft.learning.off_policy.agent import Agent
from demograft.learning.off_policy.experience import Experience
from demograft.learning.run import CURVE_SEED, Run
from demograft.rollouts.loop import roll_out
from demograft.rollouts.windows import Windows
from demograft.trajectories.schema import concatenate, take

TOLERANCE = 1e-3  # in any column of the observations before and after the stored step
TAIL = 0.005  # the discount at which a return is cut
MOST_EPISODES = 10  # the longest horizon, in time limits


def value_bias(run: Run, agent: Agent[Any], experience: Experience) -> dict[str, float]:
    """For the learning curve. It has a random stream of its own, so it changes no training."""
    settings, replay = agent.settings, experience.replay
    rng = np.random.default_rng([CURVE_SEED, run.simulator_steps])
    oldest = max(experience.filled, replay.added - len(replay))
    slots = rng.integers(oldest, replay.added, settings.value_bias_states) % replay.capacity
    earned = true_returns(run, agent, experience, slots, rng)
    restored = np.isfinite(earned)
    skipped = {"value_skipped": int((~restored).sum())}
    if not restored.any():
        return {**skipped}
    rows = replay[slots[restored]]
    values = agent.critic.values(*agent.inputs(rows.observation, rows.action), agent.critic.both)
    estimate, truth = values.mean().item() / settings.reward_scale, float(earned[restored].mean())
    error = {"value_error": (estimate - truth) / abs(truth)} if truth else {}
    return {"value_estimate": estimate, "value_true": truth, **error, **skipped}


def true_returns(
    run: Run, agent: Agent[Any], experience: Experience, slots: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The discounted training reward of each stored action and then the policy, from its restored
    state; NaN where that does not restore. The critics ignore the time limit, so this does too."""
    task, policy, settings = run.task, agent.policy, agent.settings
    replay, width, ids = experience.replay, task.spec.observation_size, np.arange(len(slots))
    rows, horizon = replay[slots], MOST_EPISODES * task.spec.step_limit
    if settings.gamma < 1:
        horizon = min(horizon, math.ceil(math.log(TAIL, max(settings.gamma, TAIL))))
    simulator = task.simulator(len(slots), run.threads)
    starts = take(experience.states, slots) | {"observation": rows.observation[:, -width:]}
    simulator.restore(ids, starts, horizon, rng)
    before = np.abs(simulator.observation - starts["observation"])
    first = simulator.step(ids, policy.to_actions(rows.action, rows.observation))
    after = np.abs(first.observation - rows.next_observation[:, -width:])
    restored = np.maximum(before, after).max(axis=1) <= TOLERANCE
    simulator.steps_left[~restored] = 0

    windows = Windows(simulator, policy)
    windows.seen[:] = rows.observation
    immediate = experience.reward.immediate
    steps = [{"id": ids, "reward": immediate(first.reward), "seen": first.observation}]
    for step in roll_out(simulator, policy, rng if agent.stochastic else None, windows=windows):
        bonus = agent.bonus(step.window, step.choice.sample) / settings.reward_scale
        reward = immediate(step.outcome.reward) + bonus
        steps.append({"id": step.ids, "reward": reward, "seen": step.outcome.observation})

    played, returns = concatenate(steps), np.full(len(slots), np.nan)
    episodes = np.split(played["id"].argsort(kind="stable"), np.bincount(played["id"]).cumsum())
    for place in ids[restored]:
        reward, seen = (played[name][episodes[place]] for name in ("reward", "seen"))
        if experience.reward.terms:  # which depend on the episode so far
            past = replay.arrays.next_observation[replay.history(slots[place]), -width:]
            terms = experience.reward.afterwards(np.concatenate([past, seen]))[len(past) :]
            reward = reward[: len(terms)] + terms
        returns[place] = reward @ settings.gamma ** np.arange(len(reward))
    return returns
