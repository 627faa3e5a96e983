"""Proving, before a long job, that a restored state continues the same episode."""

import math
from typing import NamedTuple

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.simulation.env_state import has_pair, mujoco_data
from demograft.simulation.restoring import (
    POOR_REPLAY,
    ROUNDING,
    distance,
    is_known,
    step_once,
    stored_starts,
)
from demograft.simulation.simulator import Outcome, random_actions
from demograft.simulation.task import Task
from demograft.simulation.vector import GymnasiumSimulator
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, concatenate, take

TRIAL_STEPS, TRIAL_ROWS = 300, 256
# Errors are in standard deviations.
STEP_TOLERANCE = 0.05
# MuJoCo's solver starts cold after a restore, which shows in some steps with contacts. And body
# positions lag by a substep until they are restored, which shows in a first reward for speed.
MUJOCO_WRONG_SHARE, MUJOCO_REWARD_TOLERANCE = 0.1, 1.0
ADD_THE_PAIR = "Give the environment save_state and restore_state methods"
ONE = np.arange(1)


class PlayedStep(NamedTuple):
    """One step of random play, with the state that it was taken from."""

    start: Rows
    action: np.ndarray
    outcome: Outcome


def missing_states(task: Task, demos: Table | None = None) -> str | None:
    """Why there are no states to start from, if there are none."""
    if not task.restores:
        return f"{task.spec.env}: its state cannot be restored. {ADD_THE_PAIR}."
    if demos and not any(is_known(task, each).any() for each in stored_starts(task, demos)):
        return (
            f"{demos.path}: has no {' and '.join(task.needed_columns)} to restore {task.spec.env} "
            "from. Save the state with each row, as `demograft record` does."
        )
    return None


def require_restoring(task: Task, demos: Table | None = None) -> None:
    """Refuse a task, or its `demos`, from whose states the episodes would not continue."""
    task.require_installed()
    if fault := missing_states(task, demos) or restore_fault(task):
        raise DemograftError(fault)
    # States that come from the observations were audited, and mended, as they were loaded.
    if demos and not task.observed_state:
        _replay_rows(task, demos)


def restore_fault(task: Task) -> str | None:
    """Play at random, and from every state take the next two steps again in another copy."""
    if task.batched:  # its methods see nothing but the state
        return None
    assert task.source is not None
    first, second = (GymnasiumSimulator(task.spec, task.source, 1) for _ in range(2))
    trials, rng = _play(first), np.random.default_rng(0)
    expected = np.array([_compared(each.outcome) for each in trials])
    allowed = np.tile(STEP_TOLERANCE * expected.std(axis=0), (2, 1))
    physical = mujoco_data(first.copies[0]) is not None
    allowed[0, -2] *= MUJOCO_REWARD_TOLERANCE / STEP_TOLERANCE if physical else 1
    wrong = np.zeros_like(expected, bool)
    for number, trial in enumerate(trials):
        second.restore(ONE, trial.start, 2, rng)
        for later, (_, action, outcome) in enumerate(trials[number : number + 2]):
            second.reseed(number + later)
            found, due = _compared(second.step(ONE, action)), expected[number + later]
            wrong[number] |= ~np.isclose(found, due, rtol=1e-5, atol=allowed[later] + 1e-8)
            if outcome.terminated[0] or outcome.truncated[0] or not second.running().size:
                break
    if wrong.any(axis=1).mean() <= MUJOCO_WRONG_SHARE * physical:
        return None
    names = [
        *(f"observation {i}" for i in range(task.spec.observation_size)),
        "the reward",
        "terminated",
    ]
    fix = "Make save_state cover" if has_pair(first.copies[0]) else f"{ADD_THE_PAIR} that cover"
    return (
        f"{task.spec.env}: a restored copy does not continue as the original does: "
        f"{names[wrong.sum(axis=0).argmax()]} differs after {wrong.sum(axis=0).max()} of "
        f"{len(trials)} restores. {fix} all that `step` reads, and draw from self.np_random alone."
    )


def _play(simulator: GymnasiumSimulator) -> list[PlayedStep]:
    trials = []
    for number, action in zip(range(TRIAL_STEPS), random_actions(simulator.spec)):
        if not simulator.running().size:
            simulator.reset(ONE, [number])
        start = simulator.states(ONE) | {"observation": simulator.observation.copy()}
        simulator.reseed(number)
        trials.append(PlayedStep(start, action, simulator.step(ONE, action)))
    return trials


def _compared(outcome: Outcome) -> np.ndarray:
    return np.concatenate([outcome.observation[0], outcome.reward, outcome.terminated])


def _replay_rows(task: Task, demos: Table) -> None:
    rows = _rows_with_next_observation(task, demos)
    if not len(rows["row"]):
        log.warning("%s: has no next observations to check its states against.", demos.path)
        return
    std = np.vstack([rows["observation"], rows["next"]]).std(axis=0, dtype=np.float64)
    once, again = (step_once(task, rows, rows["action"], 1, seed).observation for seed in (0, 1))
    error, chance, gap = (
        float(np.median(distance(*pair, std)))
        for pair in ((once, rows["next"]), (once, again), (rows["observation"], rows["next"]))
    )
    # States that are a row out of step miss by about the gap between neighbouring rows.
    if error > ROUNDING + 2 * chance + min(POOR_REPLAY, gap / 2):
        raise DemograftError(
            f"{demos.path}: its states do not lead to its next observations in {task.spec.env}: "
            f"the median error is {error:.2g} standard deviations. Save each row's whole state "
            "before its action, and check the environment's arguments."
        )


def _rows_with_next_observation(task: Task, demos: Table) -> Rows:
    columns = ["observation", "action", "step", "final_observation", "final_observation_simulated"]
    found = []
    for batch in stored_starts(task, demos, columns):
        continues = np.append(batch["step"][1:] > 0, False)[:, None]
        following = np.roll(batch["observation"], -1, axis=0)
        batch["next"] = np.where(continues, following, batch["final_observation"])
        given = ~np.isnan(batch["next"][:, 0]) & ~batch["final_observation_simulated"]
        usable = np.flatnonzero(given & is_known(task, batch))
        found.append(take(batch, usable[:: math.ceil(demos.rows / TRIAL_ROWS)]))
    return concatenate(found)
