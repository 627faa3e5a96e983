"""Proving, before a long job, that a restored state continues the same episode."""

import math
from typing import NamedTuple

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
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
# After a step, MuJoCo's body positions lag the state by a substep, and a restore brings them up to
# date. That shows in a first reward for speed, and now and then in a contact.
MUJOCO_WRONG_SHARE, MUJOCO_REWARD_TOLERANCE = 0.1, 1.0
ADD_THE_PAIR = "Give the environment save_state and restore_state methods"
MOST_NAMED = 5  # of the attributes that snapshots miss, in a message
ONE = np.arange(1)


class PlayedStep(NamedTuple):
    """One step of random play, with the state that it was taken from."""

    start: Rows
    action: np.ndarray
    outcome: Outcome


def missing_states(task: Task, demos: Table | None = None) -> str | None:
    """Why there are no states to start from, if there are none."""
    if not task.restores:
        return f"{task.spec.env}: its state cannot be restored. {_unsaved(task)}{ADD_THE_PAIR}."
    # Failing snapshots mean that the task cannot be restored, which is no mistake of the user's.
    if task.takes_snapshots and task.layout.data is None and (fault := restore_fault(task)):
        return fault
    if demos and not any(is_known(task, each).any() for each in stored_starts(task, demos)):
        return (
            f"{demos.path}: has no {' and '.join(task.needed_columns)} to restore {task.spec.env} "
            "from. `demograft audit` says why. Save the state with each row, as `record` does."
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
    """Why a restored copy of the task does not continue as the original does, if it does not."""
    if task.batched:  # its methods see nothing but the state
        return None
    if "restoring" not in task.verdicts:
        task.verdicts["restoring"] = fault = _find_fault(task)
        if not fault and task.takes_snapshots and (names := task.layout.doubtful):
            log.warning(
                "%s: its code can change %s, which snapshots do not hold and random play did not "
                "change. If `step` depends on that, %s.",
                task.spec.env, ", ".join(names[:MOST_NAMED]), ADD_THE_PAIR.lower(),
            )  # fmt: skip
    return task.verdicts["restoring"]


def _find_fault(task: Task) -> str | None:
    """Play at random, and from every state take the next two steps again in another copy."""
    first, second = (GymnasiumSimulator(task.factory, 1) for _ in range(2))
    trials, rng = _play(first), np.random.default_rng(0)
    expected = np.array([_compared(each.outcome) for each in trials])
    allowed = np.tile(STEP_TOLERANCE * expected.std(axis=0), (2, 1))
    physical = task.layout.data is not None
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
    fix = "Make save_state cover" if task.has_pair else f"{ADD_THE_PAIR} that cover"
    return (
        f"{task.spec.env}: a restored copy does not continue as the original does: "
        f"{names[wrong.sum(axis=0).argmax()]} differs after {wrong.sum(axis=0).max()} of "
        f"{len(trials)} restores. {_unsaved(task)}{fix} all that `step` reads, and draw from "
        "self.np_random alone."
    )


def _unsaved(task: Task) -> str:
    """A sentence on what was seen to change and is in no snapshot, if anything was."""
    names = task.layout.unsaved
    if not names or task.has_pair:
        return ""
    listed = ", ".join(names[:MOST_NAMED]) + " and more" * (len(names) > MOST_NAMED)
    return f"A snapshot holds numbers of a bounded size, so it misses the changes in {listed}. "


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
        log.warning("%s: has no exact states with next observations to check them by.", demos.path)
        return
    std = np.vstack([rows["observation"], rows["next"]]).std(axis=0, dtype=np.float64)

    def apart(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.median(distance(first, second, std)))

    once = step_once(task, rows, rows["action"], 1).observation
    # States that are a row out of step miss by about the gap between neighbouring rows.
    allowed = ROUNDING + min(POOR_REPLAY, apart(rows["observation"], rows["next"]) / 2)
    if (error := apart(once, rows["next"])) <= allowed:
        return
    chance = apart(once, step_once(task, rows, rows["action"], 1, seed=1).observation)
    if error > allowed + 2 * chance:
        raise DemograftError(
            f"{demos.path}: its states do not lead to its next observations in {task.spec.env}: "
            f"the median error is {error:.2g} standard deviations. Save each row's whole state "
            "before its action, and check the environment's arguments."
        )


def _rows_with_next_observation(task: Task, demos: Table) -> Rows:
    columns = ["observation", "action", "step", "final_observation", "final_observation_simulated"]
    found = []
    for batch in stored_starts(task, demos, [*columns, "state_exact"]):
        continues = np.append(batch["step"][1:] > 0, False)[:, None]
        following = np.roll(batch["observation"], -1, axis=0)
        batch["next"] = np.where(continues, following, batch["final_observation"])
        given = ~np.isnan(batch["next"][:, 0]) & ~batch["final_observation_simulated"]
        if task.takes_snapshots:  # which `load` may have fitted, and marked as approximate
            given &= batch.get("state_exact", True)
        usable = np.flatnonzero(given & is_known(task, batch))
        found.append(take(batch, usable[:: math.ceil(demos.rows / TRIAL_ROWS)]))
    return concatenate(found)
