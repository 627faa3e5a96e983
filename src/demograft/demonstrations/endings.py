"""How episodes end: their final observation, and whether they terminated or were cut off."""

from typing import NamedTuple

import numpy as np

from demograft.demonstrations.inspection import Inspection
from demograft.trajectories.schema import take

STEPS_TO_FALL = 4  # another MuJoCo may cross the limit of health a few steps sooner than ours


class Endings(NamedTuple):
    final_observation: np.ndarray  # NaN where unknown
    simulated: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    marked: np.ndarray  # as terminated, by the file


def endings(file: Inspection, rows: np.ndarray, at_limit: np.ndarray) -> Endings:
    """How the episodes end whose last rows are `rows`. Some may be `at_limit`, the time limit."""
    recording, robot = file.recording, file.task.observed_state
    final, marked = recording.stored_next(rows), recording.flag("terminated")[rows]
    cut, unknown = recording.flag("truncated")[rows], np.isnan(final[:, 0])
    tells_apart = "truncated" in recording.flags
    # A robot's final observation shows whether it fell, so only the missing ones are simulated.
    tried = unknown if robot else np.ones(len(rows), bool)
    after = file.outcomes(rows[tried])
    final[unknown] = after.observation[unknown[tried]]
    simulated = unknown & np.isfinite(final[:, 0])

    if robot is None:
        if "terminated" not in recording.flags and tells_apart:  # as in Stable-Baselines3's buffers
            marked = recording.flag("end")[rows] & ~cut
        # With no word on time-outs, a termination at the time limit is taken for one.
        terminated = marked & (tells_apart | ~at_limit)
        says_how = "terminated" in recording.flags or tells_apart
        judged = np.isfinite(after.terminated) & (not (file.is_random and says_how))
        terminated = np.where(judged, after.terminated == 1, terminated)
        return Endings(final, simulated, terminated, ~terminated | (cut & marked), marked)

    qpos, qvel = robot.recover(np.nan_to_num(final))
    terminated = robot.terminated({"qpos": qpos, "qvel": qvel}) & np.isfinite(final[:, 0])
    if (doubtful := simulated & marked & ~at_limit & ~terminated).any() and robot.can_terminate:
        terminated[doubtful] = _falls_soon(file, rows[doubtful])
    return Endings(final, simulated, terminated, ~terminated | (cut & marked), marked)


def _falls_soon(file: Inspection, rows: np.ndarray) -> np.ndarray:
    starts, action, ids = file.starts(rows), file.recording.actions(rows), np.arange(len(rows))
    simulator = file.task.simulator(len(rows), file.stepper.threads)
    simulator.restore(ids, take(starts, ids), STEPS_TO_FALL, np.random.default_rng(0))
    falls = np.zeros(len(rows), bool)
    while (ids := simulator.running()).size:
        falls[ids] = simulator.step(ids, action[ids]).terminated
    return falls
