"""Estimating the velocities that an observation clips, at the ends of episodes.

A falling robot moves fastest in its last rows, which are the ones whose final observation and
termination often have to be simulated. The steps before them show what was clipped.
"""

from dataclasses import replace

import numpy as np

from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.settings import MAX_SHIFT
from demograft.formats.source import BLOCK_ROWS

RUN_UP = 32  # rows before an episode's last, over which the velocities are carried along


def estimate_last_velocities(file: Inspection) -> Inspection:
    """The inspection that simulates the last rows of each episode from estimated velocities."""
    recording, robot = file.recording, file.task.observed_state
    if robot is None or file.scan.fault or file.scan.exact.all():
        return file
    lasts = np.flatnonzero(recording.ends)
    firsts = np.append(0, lasts[:-1] + 1)
    doubtful = ~file.scan.exact[(lasts[:, None] - np.arange(MAX_SHIFT)).clip(0)].all(axis=1)
    lasts, firsts = lasts[doubtful][:BLOCK_ROWS], firsts[doubtful][:BLOCK_ROWS]
    if not len(lasts):
        return file
    simulator, rng = file.task.simulator(len(lasts), file.stepper.threads), np.random.default_rng(0)
    carried = np.zeros((len(lasts), file.task.state_widths["qvel"]))
    estimated: dict[int, np.ndarray] = {}
    for back in range(RUN_UP, -1, -1):
        ids = np.flatnonzero(lasts - back >= firsts)
        if not len(ids):
            continue
        rows = lasts[ids] - back
        starts = file.starts(rows)
        clipped = np.abs(starts["qvel"]) == robot.velocity_limit
        beyond = clipped & (carried[ids] * np.sign(starts["qvel"]) > robot.velocity_limit)
        starts["qvel"] = np.where(beyond, carried[ids], starts["qvel"])
        simulator.restore(ids, starts, 1, rng)
        simulator.step(ids, recording.actions(rows))
        carried[ids] = simulator.states(ids)["qvel"]
        if back < MAX_SHIFT:
            estimated.update(zip(recording.position[rows].tolist(), starts["qvel"]))
    return replace(file, velocities=estimated)
