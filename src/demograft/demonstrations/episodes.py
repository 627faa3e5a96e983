"""Which source rows become table rows, where episodes end, and how."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demograft.demonstrations.recording import Recording
from demograft.demonstrations.replay import Replay, state_std
from demograft.demonstrations.scan import Scan
from demograft.formats.source import BLOCK_ROWS
from demograft.simulation.restoring import distance, step_once
from demograft.trajectories.schema import take

SEARCHED_WHOLE = 100_000  # rows; in a longer file, ends are looked for only before a reset state
JUMP = 0.25  # standard deviations of position that no single step is off by
STEPS_TO_FALL = 4  # another MuJoCo may cross the limit of health a few steps sooner than ours


@dataclass
class Plan:
    """The table rows of one file. Each array has an entry for each of them."""

    rows: np.ndarray  # in the source
    last: np.ndarray  # of its episode
    count: np.ndarray
    confidence: np.ndarray
    shift: int = 0
    reward_shift: int = 0


class Endings(NamedTuple):
    final_observation: np.ndarray  # NaN where unknown
    simulated: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    marked: np.ndarray  # as terminated, by the file


def find_ends(recording: Recording, scan: Scan, replay: Replay, threads: int) -> np.ndarray:
    """The last row of each episode of a consecutive file: those marked, and those it hides."""
    ends = recording.ends | (scan.links == 0)
    robot = recording.task.robot
    if robot is None or replay.error is None:
        return ends
    suspect = ~ends & (scan.links < 0) & scan.usable & np.roll(scan.usable, -1)
    resets = np.roll(scan.looks_initial, -1) & ~scan.looks_initial
    if recording.marks_every_end or recording.rows > SEARCHED_WHOLE:
        suspect &= resets
    limit = max(JUMP, 5 * replay.error)
    std, candidates = state_std(recording, scan), np.flatnonzero(suspect)
    for start in range(0, len(candidates), BLOCK_ROWS):
        rows = candidates[start : start + BLOCK_ROWS]
        states = recording.states(rows, recording.fetch("observation", rows))
        action = np.nan_to_num(recording.actions((rows + replay.shift).clip(0, recording.rows - 1)))
        after = step_once(recording.task, states.starts, action, threads).observation
        following = recording.fetch("observation", rows + 1)
        # Positions move little in one step even under a wrong action or a clipped velocity.
        jumps = distance(after, following, std[: robot.position_size]) > limit
        ends[rows] = jumps | (resets[rows] & (distance(after, following, std) > limit))
    return ends


def consecutive_plan(recording: Recording, ends: np.ndarray, shift: int, reward_shift: int) -> Plan:
    """A row whose action would come from another episode is dropped."""
    episode = np.cumsum(ends, dtype=np.int32) - ends
    rows = np.arange(max(0, -shift), recording.rows - max(0, shift), dtype=np.int32)
    rows = rows[episode[rows] == episode[rows + shift]]
    last = np.diff(episode[rows], append=-1) != 0
    return Plan(rows, last, recording.count[rows], recording.confidence[rows], shift, reward_shift)


def unordered_plans(recordings: list[Recording], scans: list[Scan]) -> list[Plan]:
    """One row for each distinct row of all these files, at its first place, with its mean label."""
    if not recordings:
        return []
    hashes = np.concatenate([each.hashes for each in scans])
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    count = np.concatenate([each.count for each in recordings])
    label = np.concatenate([each.confidence for each in recordings])
    labelled = np.bincount(group, count * ~np.isnan(label))
    total = np.bincount(group, count * np.nan_to_num(label).astype(np.float64))
    confidence = np.divide(total, labelled, out=np.full(len(first), np.nan), where=labelled > 0)
    counts, first = np.bincount(group, count), np.sort(first)
    plans, offset = [], 0
    for recording in recordings:
        own = first[(offset <= first) & (first < offset + recording.rows)]
        plans.append(
            Plan(own - offset, np.ones(len(own), bool), counts[group[own]], confidence[group[own]])
        )
        offset += recording.rows
    return plans


def endings(
    recording: Recording, shift: int, rows: np.ndarray, lengths: np.ndarray, threads: int
) -> Endings:
    """How the episodes end whose last source rows are `rows`, after `lengths` steps."""
    task, robot = recording.task, recording.task.robot
    final = np.full((len(rows), task.spec.observation_size), np.nan)
    if shift > 0:
        final = recording.fetch("observation", rows + 1)
    elif recording.has("next_observation"):
        final = recording.fetch("next_observation", rows)
    unknown = ~np.isfinite(final).all(axis=1)
    final[unknown] = np.nan
    marked_rows = rows + max(0, shift)
    marked, cut = recording.terminated[marked_rows], recording.truncated[marked_rows]
    at_limit = lengths + abs(shift) == task.spec.max_episode_steps

    if robot is None:
        # With no word on time-outs, a termination at the time limit is taken for one.
        tells_apart = "truncated" in recording.source.columns
        terminated = marked & (tells_apart | ~at_limit)
        simulated = unknown & False
        if recording.replays:
            states = recording.states(rows, recording.fetch("observation", rows))
            simulated = unknown & states.known
        if simulated.any():
            action = recording.actions(rows[simulated] + shift)
            after = step_once(task, take(states.starts, simulated), action, threads)
            final[simulated] = after.observation
            if "terminated" not in recording.source.columns:
                terminated[simulated] = after.terminated
        return Endings(final, simulated, terminated, cut | ~terminated, marked)

    falls = robot.terminated(dict(zip(("qpos", "qvel"), robot.recover(final)))) & ~unknown
    falls_soon = np.zeros(len(rows), bool)
    if unknown.any():
        final[unknown], falls[unknown], falls_soon[unknown] = _simulate_end(
            recording, rows[unknown], shift, marked[unknown] & ~at_limit[unknown], threads
        )
    terminated = falls | falls_soon
    return Endings(final, unknown, terminated, ~terminated | (cut & marked), marked)


def _simulate_end(
    recording: Recording, rows: np.ndarray, shift: int, marked: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The next observation, whether it terminates, and whether a `marked` row is about to."""
    states = recording.states(rows, recording.fetch("observation", rows))
    action, ids = recording.actions(rows + shift), np.arange(len(rows))
    simulator = recording.task.simulator(len(rows), threads)
    simulator.restore(ids, states.starts, STEPS_TO_FALL, np.random.default_rng(0))
    first = simulator.step(ids, action)
    simulator.steps_left[~marked] = 0
    soon = np.zeros(len(rows), bool)
    while (ids := simulator.running()).size:
        soon[ids] = simulator.step(ids, action[ids]).terminated
    return first.observation, first.terminated, soon
