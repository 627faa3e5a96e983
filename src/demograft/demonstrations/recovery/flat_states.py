"""Playing a file that has robosuite's own state on every row.

Those states are the truth, and one step is taken from each, so no error adds up over an episode.
That step gives the row's reward and success, and the next row's observation. So a row is exact in
this simulator even where the file's next state is a little off, as under another version.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import progress
from demograft.demonstrations.check import NOT_JUDGED, Verdict
from demograft.demonstrations.columns import WideColumn, mapped_array
from demograft.demonstrations.continuity import CLEARLY
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.recovery.environment import running
from demograft.demonstrations.recovery.recovered import EpisodeReport, Recovered
from demograft.demonstrations.recovery.starts import STORED
from demograft.demonstrations.repairs import Repair
from demograft.demonstrations.settings import LAGS
from demograft.demonstrations.stepping import Simulated
from demograft.formats.source import FLAT_STATES
from demograft.simulation.restoring.outcomes import ROUNDING, distance
from demograft.simulation.robosuite.recordings import Recorded, read_episode
from demograft.simulation.task import Task
from demograft.trajectories.models import MODEL_FILE, read_model

NEAR = 0.01  # metres or radians, within which a step has to end at the file's next state
MOST_MISSED = 0.5  # of the joints' way, on average. The files of robosuite 1.4 have up to 0.1.
LEAST_SPREAD = 0.05  # that a joint is taken to have, though it may hardly move
FAR_AWAY = 5  # metres
FREE = int(mujoco.mjtJoint.mjJNT_FREE)
TRIED_EPISODES, TRIED_ROWS = 2, 64  # on which the actions are tried at each lag


def _episodes(recording: Recording) -> list[np.ndarray]:
    return np.split(np.arange(recording.rows), recording.firsts[1:])


def _positions(recording: Recording, rows: np.ndarray) -> np.ndarray:
    return recording.fetch(FLAT_STATES, rows)[:, 1 : 1 + recording.task.state_widths["qpos"]]


def _is_finite(recording: Recording, rows: np.ndarray) -> np.ndarray:
    values = np.hstack([recording.fetch(role, rows) for role in (FLAT_STATES, "action")])
    return np.asarray(np.isfinite(values).all(axis=1))


def _model(recording: Recording, row: int) -> str | None:
    names, carried = recording.labels.get(MODEL_FILE), recording.source.carried
    name = None if names is None else names[row]
    if carried is not None and MODEL_FILE in carried.column_names:  # one of our own tables
        name = carried[MODEL_FILE][recording.source_row[row]].as_py()
    model = recording.source.models.get(name or "")
    return read_model(model) if model else None


def _play(recording: Recording, rows: np.ndarray, lag: int = 0) -> Recorded:
    states, actions = recording.fetch(FLAT_STATES, rows), recording.actions(rows + lag)
    try:
        with running(recording.task):
            return read_episode(recording.task, states, actions, _model(recording, rows[0]))
    except DemograftError as error:
        raise recording.refuse(f"from {recording.place(rows[0])}, {error}") from None


def _objects(task: Task) -> np.ndarray:
    """The seven columns of `qpos` that each free body has."""
    model: Any = task.model
    return np.asarray(model.jnt_qposadr[model.jnt_type == FREE][:, None] + np.arange(7))


def _errors(task: Task, drift: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Of each step, in standard deviations. Only the joints count, since those show what an action
    means, while objects' contacts differ between versions of MuJoCo."""
    spread = np.maximum(positions.std(axis=0), LEAST_SPREAD)
    spread[_objects(task)] = 0
    return distance(drift, 0 * drift, spread)


def _apart(task: Task, drift: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Each step's largest difference, but for the objects that the task has put far away."""
    objects = _objects(task)
    unused = objects[np.abs(first[objects[:, 0]]) > FAR_AWAY]
    return np.asarray(np.delete(drift, unused, axis=1).max(axis=1))


def best_lag(recording: Recording) -> tuple[int, float | None]:
    """The n for which row i + n holds the action of row i, and the error as stored if n is not 0.

    Means are compared, since a person at a keyboard repeats most actions.
    """
    margin = max(map(abs, LAGS))
    whole = (k for k in _episodes(recording) if _is_finite(recording, k).all())
    runs = [k[margin:-margin][:TRIED_ROWS] for k in whole if len(k) > FEWEST_ROWS + 2 * margin]

    def error(lag: int) -> float:
        drifts = ((_play(recording, k, lag).drift, k) for k in runs[:TRIED_EPISODES])
        errors = [_errors(recording.task, drift, _positions(recording, k)) for drift, k in drifts]
        return float(np.concatenate(errors).mean())

    if not runs or (as_stored := error(0)) < 10 * ROUNDING:
        return 0, None
    least, lag = min((error(lag), lag) for lag in LAGS if lag)
    return (lag, as_stored) if least < CLEARLY * as_stored else (0, None)


def play_states(file: Inspection) -> tuple[Inspection, Verdict, Recovered]:
    """The file with the simulator's observations and outcomes, and with the task's states."""
    recording, task, size = file.recording, file.task, file.recording.rows
    widths = task.state_widths | dict.fromkeys(("observation", "next"), task.spec.observation_size)
    found = {
        name: np.asarray(mapped_array(recording.request.temporary_folder() / "rows", (size, each)))
        for name, each in widths.items()
    }
    reward, success, error, gap, apart = np.full((5, size), np.nan)
    reports = []
    with progress(f"Playing {recording.name} (rows)", size) as advance:
        for rows in _episodes(recording):
            if not (is_finite := _is_finite(recording, rows)).all():
                found["observation"][rows[~is_finite]] = np.nan  # which the audit goes on to name
                continue
            played, positions = _play(recording, rows), _positions(recording, rows)
            seen = {"observation": played.observations[:-1], "next": played.observations[1:]}
            for name, values in (played.states | seen).items():
                found[name][rows] = values
            reward[rows], success[rows], later = played.rewards, played.successes, rows[1:]
            error[later] = _errors(task, played.drift, positions)
            gap[later] = _errors(task, np.diff(positions, axis=0), positions)
            apart[later] = _apart(task, played.drift, positions[0])
            drift = float(error[later].mean()) if len(later) else None
            reports.append(EpisodeReport(recording.position[rows[0]], STORED, drift, True, None))
            advance(len(rows))
    verdict, everywhere = _verdict(file, error, gap), np.ones(size, bool)
    outcomes = Simulated(found.pop("next"), reward, np.zeros(size), success)
    wide = {name: WideColumn(values, slice(None)) for name, values in found.items()}
    recovered = Recovered(
        positions=recording.position,
        states={name: wide[name] for name in task.state_widths},
        outcomes=outcomes,
        exact=~(apart > NEAR) & (verdict.mismatch is None),
        paid_alike=everywhere,
        replaced=everywhere,
        observation=wide["observation"],
        episodes=tuple(reports),
        state_layout=task.state_layout,
        repairs=(Repair("play_states", size, " ".join(_in_words(recording, apart)), "note"),),
    )
    if lacking := sum(_model(recording, row) is None for row in recording.firsts):
        text = f"Episodes with no {MODEL_FILE}, whose objects' sizes and places are a guess"
        file = file.repaired(recording, Repair("guess_scenes", lacking, f"{text}: {lacking:,}."))
    recording = replace(
        recording.with_mark("observation_simulated", everywhere),
        wide=wide | {"action": recording.wide["action"]},
        inexact=~recovered.exact,
    )
    changes = {"replayed": recovered.outcomes_at, "states_are_true": True}
    return file.repaired(recording, *recovered.repairs, **changes), verdict, recovered


def _verdict(file: Inspection, error: np.ndarray, gap: np.ndarray) -> Verdict:
    """`gap` is the error of predicting that nothing moves."""
    if (rows := int(np.isfinite(error).sum())) < FEWEST_ROWS:
        return NOT_JUDGED
    share = np.nansum(error) / (np.nansum(gap) + rows * ROUNDING)
    mismatch = (
        f"its rows do not replay. A step of {file.task.spec.env} misses the next state by "
        f"{share:.0%} of the way there. It may be of another controller or control_freq, or have "
        "rows left out: check --env-arg."
    )
    return Verdict(float(np.nanmedian(error)), rows, mismatch if share > MOST_MISSED else None)


def _in_words(recording: Recording, apart: np.ndarray) -> Iterator[str]:
    yield "Observations, rewards and success are the simulator's, from a step at each stored state."
    if (known := apart[np.isfinite(apart)]).size:
        yield (
            f"Those steps end a median of {np.median(known):.1g} and at most {known.max():.1g} "
            "metres or radians from the next state."
        )
    if recording.mapped_from:
        yield f"recorded_observation keeps the file's {recording.mapped_from} values."
