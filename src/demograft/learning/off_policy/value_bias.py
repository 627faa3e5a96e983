"""The value-bias diagnostic: what the critics say of replayed pairs, and what those really earn."""

import math

import numpy as np

from demograft.learning.collector import transitions_of
from demograft.learning.curve import CURVE_SEED
from demograft.learning.off_policy.experience import Experience
from demograft.rollouts.loop import roll_out
from demograft.rollouts.windows import Windows
from demograft.trajectories.schema import concatenate, take

TOLERANCE = 1e-3  # in any column of the observations before and after the stored step
TAIL = 0.005  # a return is cut where its discount falls below this
MOST_EPISODES = 10  # the longest horizon, in time limits


def value_bias(experience: Experience) -> dict[str, float]:
    """Return values for the learning curve. It has its own random stream, so it changes no run."""
    agent, settings, buffer = experience.agent, experience.settings, experience.buffer
    rng = np.random.default_rng([CURVE_SEED, experience.run.simulator_steps])
    oldest = max(experience.first_simulated, buffer.oldest)
    slots = rng.integers(oldest, buffer.added, settings.bias_states) % buffer.capacity
    earned = true_returns(experience, slots, rng)
    restored = np.isfinite(earned)
    skipped: dict[str, float] = {"value_skipped": int((~restored).sum())}
    if not restored.any():
        return skipped
    values = agent.critic.values(*agent.inputs(buffer[slots[restored]]), agent.critic.held)
    estimate, truth = values.mean().item() / settings.reward_scale, float(earned[restored].mean())
    error = {"value_error": (estimate - truth) / abs(truth)} if truth else {}
    return {"value_estimate": estimate, "value_true": truth, **error, **skipped}


def true_returns(experience: Experience, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the discounted training reward of each stored action followed by the policy, or NaN
    where its state does not restore. The critics ignore the time limit, so this does too."""
    agent, buffer, reward = experience.agent, experience.buffer, experience.reward
    task, policy, gamma = experience.run.task, agent.policy, agent.settings.gamma
    rows, width, ids = buffer[slots], task.spec.observation_size, np.arange(len(slots))
    horizon = MOST_EPISODES * task.spec.step_limit
    if gamma < 1:
        horizon = min(horizon, math.ceil(math.log(TAIL, max(gamma, TAIL))))
    simulator = task.simulator(len(slots), experience.run.workers, len(slots) * horizon)
    starts = take(experience.states, slots) | {"observation": rows.observation[:, -width:]}
    simulator.restore(ids, starts, horizon, rng)
    before = np.abs(simulator.observation - starts["observation"])
    first = simulator.step(ids, policy.to_actions(rows.action, rows.observation))
    after = np.abs(first.observation - rows.next_observation[:, -width:])
    restored = np.maximum(before, after).max(axis=1) <= TOLERANCE
    simulator.steps_left[~restored] = 0

    windows = Windows(simulator, policy)
    windows.seen[:] = rows.observation
    paid = reward(rows._replace(reward=first.reward)).reward
    steps = [{"id": ids, "reward": paid, "seen": first.observation}]
    for step in roll_out(simulator, policy, rng if agent.stochastic else None, windows=windows):
        bonus = agent.entropy_bonus(step.window, step.choice.sample) / agent.settings.reward_scale
        paid = reward(transitions_of(step)).reward + bonus
        steps.append({"id": step.ids, "reward": paid, "seen": step.outcome.observation})

    played, returns = concatenate(steps), np.full(len(slots), np.nan)
    episodes = np.split(played["id"].argsort(kind="stable"), np.bincount(played["id"]).cumsum())
    for place in ids[restored]:
        paid, seen = (played[name][episodes[place]] for name in ("reward", "seen"))
        past = buffer.arrays.next_observation[buffer.history(slots[place]), -width:]
        paid = reward.with_gait(paid, np.concatenate([past, seen]))
        returns[place] = paid @ np.float_power(gamma, np.arange(len(paid)))
    return returns
