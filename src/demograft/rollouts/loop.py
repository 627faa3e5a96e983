"""The rollout loop, and its steps as table rows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from demograft.policies.policy import Policy
from demograft.simulation.simulator import Outcome, Simulator
from demograft.trajectories.schema import Rows, concatenate, take


class Step(NamedTuple):
    """One step of the simulations `ids`."""

    ids: np.ndarray
    observation: np.ndarray
    state: Rows  # before the action, where asked for
    sample: np.ndarray
    action: np.ndarray
    outcome: Outcome


def one_blas_thread() -> threadpool_limits:
    """Matrix products round differently on other thread counts, and physics needs the cores."""
    return threadpool_limits(1, "blas")


def roll_out(
    simulator: Simulator,
    policy: Policy,
    rng: np.random.Generator | None,
    first_action: np.ndarray | None = None,
    every_state: bool = False,
) -> Iterator[Step]:
    """Step every running simulation until none is left. The caller may restart some in between.

    Without `rng` the policy is deterministic. States are kept for the first step or for all.
    """
    first = True
    while (ids := simulator.running()).size:
        observation = simulator.observation[ids]
        state = simulator.states(ids) if first or every_state else {}
        if first and first_action is not None:
            sample, action = policy.to_samples(first_action), first_action
        else:
            sample, action = policy.act(observation, rng)
        yield Step(ids, observation, state, sample, action, simulator.step(ids, action))
        first = False


def to_rows(steps: Iterable[Step]) -> Rows:
    """One episode per simulation, in episode order. `episode_id` is the simulation's index."""
    batches, widths = [], {"qpos": 0, "qvel": 0}
    for number, (ids, observation, state, _, action, outcome) in enumerate(steps):
        ended = outcome.terminated | outcome.truncated
        widths |= {name: values.shape[1] for name, values in state.items()}
        unknown = {name: np.full((len(ids), size), np.nan) for name, size in widths.items()}
        final = np.where(ended[:, None], outcome.observation, np.nan)
        batch = {
            "episode_id": ids,
            "step": np.full(len(ids), number),
            "observation": observation.astype(np.float32),
            "action": action,
            "reward": outcome.reward,
            "terminated": outcome.terminated,
            "truncated": outcome.truncated,
            "final_observation": final.astype(np.float32),
            "diverged": outcome.diverged,
            **({} if outcome.success is None else {"success": outcome.success}),
        }
        batches.append(batch | unknown | state)
    rows = concatenate(batches)
    return take(rows, np.argsort(rows["episode_id"], kind="stable"))


def episode_totals(rows: Rows) -> Rows:
    """The return, length and ending of each episode in `rows`, which holds whole episodes."""
    starts = np.flatnonzero(rows["step"] == 0)
    ends = np.append(starts[1:], len(rows["step"])) - 1
    return {
        "return": np.add.reduceat(rows["reward"].astype(np.float32), starts, dtype=np.float64),
        "length": ends - starts + 1,
        "terminated": rows["terminated"][ends],
        "diverged": rows["diverged"][ends],
        "success": rows["success"][ends] if "success" in rows else np.full(len(ends), np.nan),
    }
