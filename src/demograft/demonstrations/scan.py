"""One pass over every row of a file, for what needs no simulation."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from gymnasium import Space

from demograft.base import spaces
from demograft.base.hashing import hash_rows
from demograft.base.progress import progress
from demograft.demonstrations.recording import Recording, agree

LARGEST = float(np.finfo(np.float32).max)


@dataclass
class Scan:
    hashes: np.ndarray  # of each row's observation and action
    usable: np.ndarray  # finite, and with whole numbers where there is a choice
    looks_initial: np.ndarray  # known only where observations hold the state, as is `terminal`
    terminal: np.ndarray  # the row's own observation would have ended the episode
    stored: np.ndarray  # its state is the file's own
    exact: np.ndarray  # as far as the row itself tells
    links: np.ndarray  # 1 where the stored next observation is the next row's, 0 if not, -1 if none
    counts: Counter[str]  # of source rows, repeats included
    std: np.ndarray  # of each observation column
    whole_numbers: bool = True  # every observation is of whole numbers, so equal rows are common
    fault: str | None = None  # what is wrong with the first row that is not usable


def scan(recording: Recording) -> Scan:
    size, spec, robot = recording.rows, recording.task.spec, recording.task.observed_state
    usable, looks_initial, terminal, stored, exact = np.zeros((5, size), bool)
    result = Scan(
        np.zeros(size, np.uint64), usable, looks_initial, terminal, stored, exact,
        np.full(size, -1, np.int8), Counter(), np.zeros(spec.observation_size),
    )  # fmt: skip
    low, high = spaces.bounds(spec.actions)
    moments, origin = np.zeros((2, spec.observation_size)), None
    with (
        progress(f"Reading {recording.name} (rows)", size) as advance,
        np.errstate(invalid="ignore"),
    ):
        for rows in recording.blocks():
            both = recording.fetch("observation", np.arange(rows[0], min(rows[-1] + 2, size)))
            observation, action = both[: len(rows)], recording.fetch("action", rows)
            result.hashes[rows] = hash_rows(observation, action)
            usable = result.usable[rows] = _usable(recording, rows, observation, action, result)
            rounded = action.clip(-LARGEST, LARGEST).astype(np.float32)
            found = {
                "unusable": ~usable,
                "out_of_bounds": ((rounded < low) | (rounded > high)).any(axis=1),
            }
            result.whole_numbers = result.whole_numbers and not (observation[usable] % 1).any()
            states = recording.states(rows, observation)
            found |= {"stored": states.stored, "disagreeing": states.disagrees}
            stored[rows], exact[rows] = states.stored & ~states.disagrees, states.exact
            found["restorable"] = usable & states.known
            if robot is not None:
                velocity = observation[:, robot.position_size : robot.state_size]
                found["clipped"] = (np.abs(velocity) >= robot.velocity_limit).any(axis=1)
                found["inexact"] = ~states.exact
                result.looks_initial[rows] = robot.looks_initial(observation)
                result.terminal[rows] = usable & robot.terminated(states.starts)
            for name, mask in found.items():
                result.counts[name] += int(recording.count[rows][mask].sum())
            if recording.has("next_observation"):
                result.links[rows[: len(both) - 1]] = _links(
                    recording, rows[: len(both) - 1], both[1:]
                )
            if usable.any():
                # Measured from a real row, a constant column's variance is exactly zero.
                origin = observation[usable][0] if origin is None else origin
                centred = observation[usable] - origin
                moments += [centred.sum(axis=0), np.square(centred).sum(axis=0)]
            advance(len(rows))
    mean, square = moments / max(1, int(result.usable.sum()))
    result.std = np.sqrt((square - mean**2).clip(0))
    return result


def _usable(
    recording: Recording,
    rows: np.ndarray,
    observation: np.ndarray,
    action: np.ndarray,
    result: Scan,
) -> np.ndarray:
    spec = recording.task.spec
    faults = {
        "has an observation that is NaN, empty or infinite": ~(np.abs(observation) <= LARGEST),
        "has an action that is NaN, empty or infinite": ~(np.abs(action) <= LARGEST),
        "has an infinite reward": np.isinf(recording.reward[rows, None]),
        f"has an action that is no choice in {spec.actions}": _no_choice(spec.actions, action),
        "has an observation that is none of its space's choices": _no_choice(
            spec.observations, observation
        ),
    }
    for fault, mask in faults.items():
        if result.fault is None and mask.any():
            result.fault = f"{recording.place(rows[mask.any(axis=1).argmax()])} {fault}"
    return np.logical_not(np.column_stack(list(faults.values())).any(axis=1))


def _no_choice(space: Space, values: np.ndarray) -> np.ndarray:
    choices = spaces.discrete_columns(space)
    chosen = values[:, choices]
    return np.asarray(
        (chosen % 1 != 0) | (chosen < 0) | (chosen > spaces.bounds(space)[1][choices])
    )


def _links(recording: Recording, rows: np.ndarray, following: np.ndarray) -> np.ndarray:
    stored = recording.stored_next(rows)
    return np.where(np.isnan(stored[:, 0]), -1, agree(stored, following))
