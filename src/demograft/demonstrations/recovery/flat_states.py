"""Playing a file that has robosuite's own state on every row.

Those states are the truth, and one step is taken from each, so no error adds up over an episode.
That step gives the row's reward and success, and the next row's observation. So a row is exact in
this simulator even where the file's next state is a little off, as under another version.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import progress
from demograft.demonstrations.check import NOT_JUDGED, OTHER_VERSION_SHARE, Verdict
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
from demograft.trajectories.models import MODEL_FILE, read_model

NEAR = 0.01  # metres or radians, within which a step has to end at the file's next state
TRIED_EPISODES, TRIED_ROWS = 2, 64  # on which the actions are tried at each lag


def _episodes(recording: Recording) -> list[np.ndarray]:
    return np.split(np.arange(recording.rows), recording.firsts[1:])


def _positions(recording: Recording, rows: np.ndarray) -> np.ndarray:
    return recording.fetch(FLAT_STATES, rows)[:, 1 : 1 + recording.task.state_widths["qpos"]]


def _is_finite(recording: Recording, rows: np.ndarray) -> np.ndarray:
    values = np.hstack([recording.fetch(role, rows) for role in (FLAT_STATES, "action")])
    return np.asarray(np.isfinite(values).all(axis=1))


def _play(recording: Recording, rows: np.ndarray, lag: int = 0) -> Recorded:
    name = recording.labels[MODEL_FILE][rows[0]] if MODEL_FILE in recording.labels else None
    model = recording.source.models.get(name or "")
    states, actions = recording.fetch(FLAT_STATES, rows), recording.actions(rows + lag)
    try:
        with running(recording.task):
            return read_episode(recording.task, states, actions, model and read_model(model))
    except DemograftError as error:
        raise recording.refuse(f"from {recording.place(rows[0])}, {error}") from None


def _errors(drift: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Of each step, in standard deviations of the `positions`, some of which hardly move."""
    return distance(drift, 0 * drift, np.maximum(positions.std(axis=0), NEAR))


def best_lag(recording: Recording) -> tuple[int, float | None]:
    """The n for which row i + n holds the action of row i, and the error as stored if n is not 0.

    Means are compared, since a person at a keyboard repeats most actions.
    """
    margin = max(map(abs, LAGS))
    whole = (k for k in _episodes(recording) if _is_finite(recording, k).all())
    runs = [k[margin:-margin][:TRIED_ROWS] for k in whole if len(k) > FEWEST_ROWS + 2 * margin]

    def error(lag: int) -> float:
        drifts = ((_play(recording, k, lag).drift, k) for k in runs[:TRIED_EPISODES])
        return float(np.mean([_errors(d, _positions(recording, k)).mean() for d, k in drifts]))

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
            error[later], apart[later] = _errors(played.drift, positions), played.drift.max(axis=1)
            gap[later] = _errors(np.diff(positions, axis=0), positions)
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
    is_wrong = share > OTHER_VERSION_SHARE
    return Verdict(float(np.nanmedian(error)), rows, mismatch if is_wrong else None)


def _in_words(recording: Recording, apart: np.ndarray) -> Iterator[str]:
    yield "Observations, rewards and success are the simulator's, from a step at each stored state."
    if (known := apart[np.isfinite(apart)]).size:
        yield (
            f"Those steps end a median of {np.median(known):.1g} and at most {known.max():.1g} "
            "metres or radians from the next state."
        )
    if recording.mapped_from:
        yield f"recorded_observation keeps the file's {recording.mapped_from} values."
