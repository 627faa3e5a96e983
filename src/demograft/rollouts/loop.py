"""The rollout loop, and its steps as table rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from demograft.policies.controller import Choice, Controller
from demograft.rollouts.windows import Windows
from demograft.simulation.simulator import Outcome, Simulator
from demograft.trajectories.schema import Rows, concatenate, take


class Step(NamedTuple):
    """One step of the simulations `ids`."""

    ids: np.ndarray
    age: np.ndarray  # the steps that each episode had before this one
    observation: np.ndarray
    window: np.ndarray  # the controller's state when it chose
    state: Rows  # before the action, where asked for
    choice: Choice
    outcome: Outcome
    sensed: Any  # what the controller was given in the place of `observation`


def roll_out(
    simulator: Simulator,
    policy: Controller,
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
        before = simulator.age[ids], simulator.observation[ids]
        window, sensed = windows.look(ids)
        state = simulator.states(ids) if first or every_state else {}
        if first and first_action is not None:
            unknown = np.full((len(ids), policy.output_size), np.nan)
            choice = Choice(unknown, unknown, first_action)
        else:
            choice = policy.act(window, rng)
        if choice.state is not None:
            windows.seen[ids] = choice.state
        if windows.sent.size:
            choice = choice._replace(action=windows.send(ids, choice.action))
        yield Step(ids, *before, window, state, choice, simulator.step(ids, choice.action), sensed)
        first = False


def to_rows(steps: Iterable[Step], further: Callable[[Step], Rows] | None = None) -> Rows:
    """One episode per simulation, in episode order. `episode_id` is the simulation's index.

    `further` gives more columns for each step.
    """
    batches, widths = [], {"qpos": 0, "qvel": 0}
    for step in steps:
        ids, age, observation, _, state, (_, output, action, _), outcome, _ = step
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
        batches.append(batch | (further(step) if further else {}) | unknown | state)
    rows = concatenate(batches)
    return take(rows, np.argsort(rows["episode_id"], kind="stable"))
