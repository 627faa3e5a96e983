"""The check that every file must pass after its repairs: the simulator explains its transitions
and its endings as well as it explains clean data. Where it does not, the likeliest cause."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from demograft.base import spaces
from demograft.demonstrations.continuity import Continuity
from demograft.demonstrations.endings import STEPS_TO_FALL
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection
from demograft.demonstrations.trials import Trials, error_of, gap_of
from demograft.simulation.restoring.outcomes import POOR_REPLAY, ROUNDING

CHECKED_WINDOWS = 128
# What is allowed for another version of a simulator: in standard deviations, and as a share of
# how far the observation moves in a step.
OTHER_VERSION, OTHER_VERSION_SHARE = 0.1, 0.25
STRETCH_ROWS = 15  # unexplained rows in a row, by their median, that are no accident
FACTORS = np.geomspace(1 / 64, 64, 13)  # that are tried on the actions, before a finer search
NORMALISING_WRAPPERS = ("NormalizeObservation", "NormalizeObservationV0")


class Verdict(NamedTuple):
    error: float | None  # the median replay error, in standard deviations
    rows: int  # that it was measured on
    mismatch: str | None  # what the simulator cannot explain, and the likeliest cause


NOT_JUDGED = Verdict(None, 0, None)


def check_transitions(file: Inspection, trials: Trials | None) -> Verdict:
    """Judge a sample of the file. Nothing is concluded from fewer than `FEWEST_ROWS` rows."""
    env = file.task.spec.env
    if file.task.installed and file.recording.source.wrappers.keys() & NORMALISING_WRAPPERS:
        text = "was recorded outside a NormalizeObservation wrapper, whose statistics it lacks."
        return Verdict(None, 0, f"{text} Record the raw observations.")
    # Where replays can show nothing, only observations that are plainly not the task's count.
    is_blind = trials is None or len(trials.target) < FEWEST_ROWS or trials.clean_error > 1
    if is_blind and _looks_normalised(file) and _has_no_reset(file):
        return Verdict(None, 0, no_state(file))
    if trials is None or len(trials.target) < FEWEST_ROWS:
        return NOT_JUDGED
    error, rows = error_of(file, trials), len(trials.target)
    if not np.isfinite(error):
        advice = NORMALISED if _looks_normalised(file) else "Check --env and --env-arg."
        return Verdict(None, 0, f"{env} gives NaN or diverges from its rows. {advice}")
    clean = ROUNDING + 3 * (trials.clean_error + _rounding_error(file))
    allowed = clean + min(OTHER_VERSION, OTHER_VERSION_SHARE * gap_of(file, trials))
    # A wrong scale may cost less than another version does, so it is looked for in any case.
    cause = (
        NORMALISED if error > allowed and _looks_normalised(file) and _has_no_reset(file) else None
    )
    if cause is None and error > clean:
        cause = _action_scale(file, trials.fewer(), allowed)
    if cause is None and error <= allowed:
        return Verdict(error, rows, None)
    return Verdict(
        error,
        rows,
        f"its rows do not replay. The median error is {error:.2g} standard deviations, which is "
        f"too much for {env}. {cause or _likeliest_cause(file)}",
    )


NORMALISED = (
    "The observations look normalised, as by VecNormalize or NormalizeObservation. Record the raw "
    "ones, or undo it with the statistics that were used."
)


def no_state(file: Inspection) -> str:
    return f"no state of {file.task.spec.env} gives its observations. {_likeliest_cause(file)}"


def _rounding_error(file: Inspection) -> float:
    return float(file.distance(file.rounding[None], 0 * file.rounding[None])[0])


def _looks_normalised(file: Inspection) -> bool:
    """Whether nearly all columns have a mean near 0 and a deviation near 1, or all span 0 to 1."""
    rows = file.sample()
    observation = file.recording.fetch("observation", rows[file.scan.usable[rows]])
    observation = observation[:, : len(file.std)][:, file.std > 1e-9]
    if len(observation) < FEWEST_ROWS or observation.shape[1] < 2 or file.scan.whole_numbers:
        return False
    mean, std = observation.mean(axis=0), observation.std(axis=0)
    standard = (np.abs(mean) < 0.5) & (std > 0.6) & (std < 1.5)
    in_unit_range = np.abs(observation).max() <= 1 and (observation.max(axis=0) > 0.9).all()
    return bool(standard.mean() >= 0.85 or in_unit_range)


def _has_no_reset(file: Inspection) -> bool:
    """Whether the task is known, and most episodes begin where none of its resets could."""
    if not (file.consecutive or file.task.observed_state):  # its rows need not start anywhere
        return False
    firsts = np.flatnonzero(np.roll(file.recording.ends, 1))[:CHECKED_WINDOWS]
    return file.task.installed and file.looks_initial(firsts).mean() < 0.5


def _action_scale(file: Inspection, trials: Trials, allowed: float) -> str | None:
    """The change of the actions' scale that makes the rows replay, in words, if one does."""
    low, high = spaces.bounds(file.task.spec.actions, np.float64)
    continuous = ~spaces.discrete_columns(file.task.spec.actions)
    if not continuous.any():
        return None

    def error_with(scale: float | np.ndarray, offset: float | np.ndarray = 0.0) -> float:
        return error_of(file, trials, 0, lambda a: np.where(continuous, scale * a + offset, a))

    error = error_with(1)
    if error <= allowed and min(error_with(0.95), error_with(1.05)) > 0.98 * error:
        return None
    factor = min([1.0, *FACTORS, -1.0], key=error_with)
    for ratio in 2 ** (0.5 ** np.arange(1, 11)):
        factor = min((factor, factor * ratio, factor / ratio), key=error_with)
    advice = "as if logged on the other side of a wrapper that scales them"
    found = {f"multiplied by {factor:.3g}, {advice}. Multiply them": error_with(factor)}
    if np.isfinite([low, high]).all():
        for start in (-1, 0):
            scale = (high - low) / (1 - start)
            text = f"mapped from [{start}, 1] to the task's bounds, {advice}. Map them"
            found[text] = 1.5 * error_with(scale, low - scale * start) + ROUNDING
    best = min(found, key=found.__getitem__)
    if found[best] > min(0.3 * error, allowed):
        return None
    return f"They replay with the actions {best} so, and save the file again."


def _likeliest_cause(file: Inspection) -> str:
    if _looks_normalised(file):
        return NORMALISED
    own, spec = file.recording.source.task, file.task.spec
    if own and (own.env, own.env_args) != (spec.env, spec.env_args):
        return f"The file says that it was made on {own.env} with the arguments {own.env_args}."
    if wrappers := file.recording.source.wrappers:
        return f"It was recorded outside the wrappers {', '.join(wrappers)}, which may change it."
    if file.steps_rows and not file.task.observed_state and file.recording.has("qpos"):
        return "Its stored states may be wrong, or it may be of other physics: check --env-arg."
    return (
        "It may be of another task, of other physics or arguments (such as frame_skip), or have "
        "rows left out: check --env and --env-arg."
    )


def check_precision(file: Inspection) -> str | None:
    """A table holds float32, in which a large offset leaves no digits for a column's changes."""
    rows = file.sample(4)
    observation = file.recording.fetch("observation", rows[file.scan.usable[rows]])
    rounded = np.abs(observation - observation.astype(np.float32)).max(axis=0, initial=0)
    if not (lost := np.flatnonzero(rounded > np.maximum(1e-3, 0.01 * file.scan.std))).size:
        return None
    return (
        f"value {lost[0]} of its observations is near {observation[0, lost[0]]:.6g} and changes by "
        f"about {file.scan.std[lost[0]]:.2g}, which float32 cannot hold. Subtract its offset."
    )


def check_stretches(file: Inspection, verdict: Verdict) -> str | None:
    """A median hides a minority, so look for stretches of rows that do not replay."""
    rows = file.sample(CHECKED_WINDOWS)
    rows = rows[file.scan.usable[rows]]
    if file.steps_rows:
        rows = rows[file.starts(rows)["exact"]]
    errors = file.distance(file.simulate(rows).observation, file.next_observations(rows))
    rows, errors = rows[np.isfinite(errors)], errors[np.isfinite(errors)]
    rolling = pd.Series(errors).rolling(STRETCH_ROWS, center=True).median().to_numpy()
    error = verdict.error or 0.0
    # Where the rest of a file replays to rounding, there is no other version to allow for.
    allowed = 10 * error + (OTHER_VERSION if error < 10 * ROUNDING else 2 * POOR_REPLAY)
    if not (bad := rows[rolling > allowed]).size:
        return None
    return (
        f"{len(bad):,} of {len(rows):,} rows that were tried do not replay in "
        f"{file.task.spec.env}, first around {file.recording.place(bad[0])}, though the others do. "
        "The file may mix tasks, arguments or scales: split it, or remove those episodes."
    )


def check_endings(file: Inspection) -> str | None:
    """Episodes must not go on long after the task would have ended them."""
    recording = file.recording
    if file.task.observed_state:
        late = np.flatnonzero(file.scan.terminal)
        advice = "If it was recorded so, pass --env-arg terminate_when_unhealthy=false."
    else:
        rows = file.sample(CHECKED_WINDOWS)
        late = rows[(file.simulate(rows).terminated == 1) & file.starts(rows)["exact"]]
        advice = "Check the arguments that decide when it terminates, with --env-arg."
    last = np.flatnonzero(recording.ends)
    late = late[last[np.searchsorted(last, late)] - late > STEPS_TO_FALL]
    if file.is_random or len(late) <= STEPS_TO_FALL:
        return None
    return (
        f"its episodes go on where {file.task.spec.env} terminates, first at "
        f"{recording.place(late[0])}. {advice}"
    )


def unexplained_rows(file: Inspection) -> np.ndarray:
    """The single rows of a sample whose next one the simulator misses widely."""
    recording, rows = file.recording, file.sample(CHECKED_WINDOWS)
    rows = rows[~recording.ends[rows] & file.scan.usable[rows]]
    rows = rows[file.starts(rows)["exact"]]
    return np.asarray(rows[Continuity(file).breaks(rows)])
