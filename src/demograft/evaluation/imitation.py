"""The imitation error: how far a policy's actions are from those of held-out demonstrations."""

from collections.abc import Iterator

import numpy as np

from demograft.base import spaces
from demograft.policies.heads import GaussianHead
from demograft.policies.policy import Policy
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows


def imitation_metrics(policy: Policy, demos: Table) -> dict[str, float | int]:
    """The root mean square error of the most likely actions, in units where the bounds are ±1.

    A wrong discrete choice counts as 1, and an unbounded action keeps its own unit.
    """
    _, half = GaussianHead(*spaces.bounds(demos.task.actions, np.float64), "clip").scale
    discrete, total, episodes = spaces.discrete_columns(demos.task.actions), 0.0, 0
    for batch, windows in _windows(policy, demos):
        error = policy.act(windows, None).action - batch["action"]
        total += float((np.where(discrete, error != 0, error / half) ** 2).mean(axis=1).sum())
        episodes += int((batch["step"] == 0).sum())
    return {"imitation_error": (total / demos.rows) ** 0.5, "held_out_episodes": episodes}


def _windows(policy: Policy, demos: Table) -> Iterator[tuple[Rows, np.ndarray]]:
    """Each batch with what the policy knows at its rows, had it acted as the demonstrator did."""
    window, action = policy.new_state(1), np.zeros((1, demos.task.action_size))
    for batch in demos.batches(["step", "observation", "action"]):
        if policy.window_size == demos.task.observation_size:
            yield batch, batch["observation"]
            continue
        windows = []
        for step, seen, acted in zip(batch["step"], batch["observation"], batch["action"]):
            window = policy.remember(window, action, seen[None], np.array([step == 0]))
            windows.append(window)
            action = acted[None]
        yield batch, np.vstack(windows)
