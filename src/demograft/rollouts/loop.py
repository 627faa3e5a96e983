"""The rollout loop, and its steps as table rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from demograft.policies.policy import Choice, Policy
from demograft.rollouts.windows import Windows
from demograft.simulation.simulator import Outcome, Simulator
from demograft.trajectories.schema import Rows, concatenate, take


class Step(NamedTuple):
    """One step of the simulations `ids`."""

    ids: np.ndarray
    age: np.ndarray  # the steps that each episode had before this one
    observation: np.ndarray
    window: np.ndarray  # what the policy saw
    state: Rows  # before the action, where asked for
    choice: Choice
    outcome: Outcome


def one_blas_thread() -> threadpool_limits:
    """Limit BLAS to one thread, since matrix products round differently on other counts."""
    return threadpool_limits(1, "blas")


def roll_out(
    simulator: Simulator,
    policy: Policy,
    rng: np.random.Generator | None,
    first_action: np.ndarray | None = None,
    every_state: bool = False,
    windows: Windows | None = None,
) -> Iterator[Step]:
    """Step every running simulation until none is left. The caller may restart some in between.

    Without `rng` the policy is deterministic. States are kept for the first step or for all.
    Episodes that are under way need the `windows` that have followed them.
    """
    first, windows = True, windows or Windows(simulator, policy)
    while (ids := simulator.running()).size:
        before = simulator.age[ids], simulator.observation[ids], windows.look(ids)
        state = simulator.states(ids) if first or every_state else {}
        if first and first_action is not None:
            unknown = np.full((len(ids), policy.slots[-1].columns.stop), np.nan)
            choice = Choice(unknown, unknown, first_action)
        else:
            choice = policy.act(before[-1], rng)
        yield Step(ids, *before, state, choice, simulator.step(ids, choice.action))
        first = False


def to_rows(
    steps: Iterable[Step],
    noisy: bool = False,
    context_of: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Rows:
    """One episode per simulation, in episode order. `episode_id` is the simulation's index."""
    batches, widths = [], {"qpos": 0, "qvel": 0}
    for ids, age, observation, window, state, (_, output, action), outcome in steps:
        ended = outcome.terminated | outcome.truncated
        widths |= {name: values.shape[1] for name, values in state.items()}
        unknown = {name: np.full((len(ids), size), np.nan) for name, size in widths.items()}
        final = np.where(ended[:, None], outcome.observation, np.nan)
        batch = {
            "episode_id": ids,
            "step": age,
            "observation": observation.astype(np.float32),
            "action": action,
            "reward": outcome.reward,
            "terminated": outcome.terminated,
            "truncated": outcome.truncated,
            "final_observation": final.astype(np.float32),
            "diverged": outcome.diverged,
            **({} if outcome.success is None else {"success": outcome.success}),
        }
        if output.shape != action.shape:
            batch["policy_output"] = output
        if noisy:
            batch["noisy_observation"] = window[:, -observation.shape[1] :]
        if context_of:
            batch["context"] = np.where(ended[:, None], context_of(window), np.nan)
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
