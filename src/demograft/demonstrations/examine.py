"""Repairing one file and checking it against the simulator: what `audit` and `load` share.

Each repair takes an `Inspection` and returns another, and each check only reads one.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from demograft.base.rounding import one_blas_thread
from demograft.demonstrations import check
from demograft.demonstrations.check import NOT_JUDGED, Verdict
from demograft.demonstrations.inspection import WINDOW_ROWS, Inspection, inspect
from demograft.demonstrations.marks import read_marks
from demograft.demonstrations.recording import RECORDED_OBSERVATION, Recording
from demograft.demonstrations.recovery.flat_states import best_lag, play_states
from demograft.demonstrations.recovery.recover import Recovered, Started, start_recovery
from demograft.demonstrations.repairs import (
    ends,
    final_rows,
    flags,
    layout,
    padding,
    resets,
    rewards,
    units,
    values,
)
from demograft.demonstrations.scan import Scan
from demograft.demonstrations.stepping import REMEMBERED_ROWS
from demograft.demonstrations.trials import (
    RowTrials,
    Trials,
    best_action_lag,
    better_version,
    error_of,
    is_consecutive,
    stated_order,
)
from demograft.demonstrations.velocities import estimate_last_velocities
from demograft.formats.source import FLAT_STATES
from demograft.simulation.simulator import Outcome
from demograft.simulation.success import FunctionSuccess, judge_rows, load_success


class ActionShift(NamedTuple):
    best: int = 0  # row i + best holds the action of row i
    error_as_stored: float | None = None  # the replay error without that shift
    applied: int = 0
    unshifted: Scan | None = None  # of the rows before the shift dropped some
    is_proved: bool = False  # Each first observation is where its action leads from a reset.


class Checked(NamedTuple):
    """A file beside what the simulator made of its transitions."""

    file: Inspection
    verdict: Verdict = NOT_JUDGED
    judges_rows: bool = False  # whether each row was simulated from a state of its own
    better_env: str | None = None  # of v4 and v5, where their physics tell them apart
    recovered: Recovered | None = None  # the states, where the rows did not have them
    not_replayed: str | None = None  # why no row could be simulated


@dataclass(frozen=True)
class AuditResult:
    """A file after its repairs, and what was found on the way."""

    file: Inspection
    shift: ActionShift
    verdict: Verdict = NOT_JUDGED
    better_env: str | None = None
    recovered: Recovered | None = None
    not_replayed: str | None = None
    reward_fit: rewards.RewardFit | None = None
    stored_rows: int = 0  # that had a state in the file, before any was recovered
    unexplained_rows: int = 0

    @cached_property
    def knows_success(self) -> bool:
        """Whether the task reports success, and every row is simulated to find it."""
        file, size = self.file, self.file.recording.rows
        if self._judge:
            return True
        is_affordable = size <= REMEMBERED_ROWS or file.task.spec.success
        if not (file.replayed or (file.steps_rows and is_affordable)):
            return False
        rows = np.union1d(file.sample(1), np.flatnonzero(file.recording.ends)[:WINDOW_ROWS])
        return bool(np.isfinite(file.simulate(rows).success).any())

    def recorded_success(self, rows: np.ndarray) -> np.ndarray | None:
        """1 where the file says that a row's step succeeds, and NaN where it does not say."""
        if (own := self.file.recording.labels.get("success")) is None:
            return None
        return np.where(np.isnan(own[rows]), np.nan, own[rows] > 0)

    def success(self, rows: np.ndarray) -> np.ndarray | None:
        """The same as the simulator says it. Where a row is not exact, the file knows better,
        unless the user has defined success."""
        recorded = None if self.file.task.defined_success else self.recorded_success(rows)
        if not self.knows_success:
            return recorded
        simulated = self.file.outcomes(rows).success.copy()
        if self._judge and (unknown := np.isnan(simulated)).any():
            simulated[unknown] = self._as_recorded(self._judge, rows[unknown])
        return simulated if recorded is None else np.where(np.isnan(simulated), recorded, simulated)

    @cached_property
    def _judge(self) -> FunctionSuccess | None:
        """The user's function, if it asks for no more than a file holds."""
        name = self.file.task.defined_success
        judge = load_success(name) if name else None
        return judge if isinstance(judge, FunctionSuccess) and not judge.needs_gymnasium else None

    def _as_recorded(self, judge: FunctionSuccess, rows: np.ndarray) -> np.ndarray:
        recording, after = self.file.recording, self.file.next_observations(rows)
        reward, ends = recording.reward[rows], recording.flag("terminated")[rows]
        unknown = np.isnan(after).any(axis=1) | (np.isnan(reward) & ("reward" in judge.wanted))
        outcome = Outcome(after, reward, ends, ends, unknown, None)
        verdicts = judge_rows(judge, self.file.task.spec, recording.actions(rows), outcome)
        return np.where(unknown, np.nan, verdicts)

    def at_limit(self, lengths: np.ndarray) -> np.ndarray:
        """Which episodes of these lengths had reached the time limit in the file."""
        limit = self.file.task.spec.max_episode_steps
        return np.asarray(lengths + abs(self.shift.applied) == limit)


@one_blas_thread()
def examine(
    recording: Recording, threads: int, shift: int | None = None, accept_mismatch: bool = False
) -> AuditResult:
    """Repair a file and check it. Its actions are moved by `shift` rows, or else as fits best."""
    if recording.has(FLAT_STATES):
        return _examine_states(inspect(read_marks(recording), threads), shift, accept_mismatch)
    file = layout.sort_own_rows(values.split_joined_states(inspect(recording, threads)))
    file = replace(file, steps_rows=file.has_row_states())
    if recording.source.is_own and not recording.task.installed and not shift:
        marked = read_marks(file.recording)  # it was repaired when it was made
        return AuditResult(file.repaired(marked, consecutive=not marked.ends.all()), ActionShift())
    file, found = _find_episodes(_repair_layout(file))
    stored_rows = file.scan.counts["stored"]
    file, error_as_stored = resets.replay_from_resets(file)
    if error_as_stored is not None:
        found = ActionShift(1, error_as_stored, is_proved=True)
    file, found, recovery = _align_actions(file, found, shift)
    checked = _check_transitions(file, recovery, accept_mismatch)
    if checked.recovered and (cut := padding.drop_replayed_copies(file, checked.file)) is not file:
        checked = _check_transitions(cut, start_recovery(cut), accept_mismatch)
    checked = _check_episodes(checked)
    file, fit = _repair_outcomes(checked.file, checked.verdict, accept_mismatch)
    unexplained = np.zeros(0, int)
    if file.consecutive and file.steps_rows and not checked.verdict.mismatch:
        unexplained = check.unexplained_rows(file)
    return AuditResult(
        _with_inexact(file, file.recording.mask(unexplained)),
        found,
        checked.verdict,
        checked.better_env,
        checked.recovered,
        checked.not_replayed,
        fit,
        stored_rows,
        len(unexplained),
    )


def _examine_states(file: Inspection, shift: int | None, accept_mismatch: bool) -> AuditResult:
    """Such a file names its episodes, and all but its states and actions comes from those."""
    best, error_as_stored = best_lag(file.recording)
    found = ActionShift(best, error_as_stored, best if shift is None else shift)
    file, verdict, recovered = play_states(values.shift_actions(file, found.applied))
    fit = rewards.fit_rewards(file)
    if accept_mismatch and fit and not fit.same_function:
        file = _with_inexact(file, np.isfinite(file.recording.reward))
    else:
        file = rewards.replace_rewards(file, fit)
    return AuditResult(
        file, found, verdict, recovered=recovered, reward_fit=fit, stored_rows=file.recording.rows
    )


def _repair_layout(file: Inspection) -> Inspection:
    file = layout.separate_environments(values.undo_rescaled_actions(file))
    file = padding.drop_padding(file.repaired(read_marks(file.recording)))
    return values.forget_false_next_column(values.realign_states(file))


def _find_episodes(file: Inspection) -> tuple[Inspection, ActionShift]:
    """Rows that can be simulated show a shift of the actions at once, which helps to find ends."""
    trials, found = RowTrials(file, 8) if file.steps_rows else None, ActionShift()
    if trials and stated_order(file) is not False:
        found = _best_shift(file, trials)
    file = replace(file, action_lag=found.best)
    if not is_consecutive(file, trials):
        return replace(file, consecutive=False), found
    return _repair_ends(values.forget_counts(file)), found


def _repair_ends(file: Inspection) -> Inspection:
    return ends.find_unmarked_ends(flags.clear_false_flags(flags.realign_flags(file)))


def _best_shift(file: Inspection, trials: Trials) -> ActionShift:
    lag = best_action_lag(file, trials)
    return ActionShift(lag, error_of(file, trials) if lag else None)


def _align_actions(
    file: Inspection, found: ActionShift, shift: int | None
) -> tuple[Inspection, ActionShift, Started]:
    started = Started() if found.is_proved else start_recovery(file)
    if (converted := _convert_actions(file, started)) is not file:
        file, started = converted, start_recovery(converted)
        found = _best_shift(file, RowTrials(file, 8)) if file.steps_rows else found
    if not file.consecutive:
        return file, found, started
    if recovery := started.recovery:
        found = _best_shift(file, recovery.trials())
    applied = found.best if shift is None else shift
    found = found._replace(applied=applied, unshifted=file.scan if applied else None)
    if found.is_proved and applied == found.best:
        file = resets.move_outcomes(file)
    aligned = values.shift_actions(file, applied)
    if applied <= 0:  # a later action has taken that row away already
        aligned = final_rows.drop_final_rows(aligned)
    if found.is_proved or (recovery and aligned.recording is not file.recording):
        started = start_recovery(aligned)
    return aligned, found, started


def _convert_actions(file: Inspection, started: Started) -> Inspection:
    if not (started.recovery or file.steps_rows):
        return file

    @cache
    def trials() -> Trials:
        return started.recovery.trials() if started.recovery else RowTrials(file, 8)

    def error_with(scale: np.ndarray) -> float:
        return min(error_of(file, trials(), lag, partial(np.multiply, scale)) for lag in (0, 1))

    return units.convert_actions(file, error_with)


def _check_transitions(file: Inspection, started: Started, accept_mismatch: bool) -> Checked:
    recovery, not_replayed = started
    if recovery is None:
        trials = RowTrials(file, 32) if file.steps_rows else None
        verdict, better = check.check_transitions(file, trials), None
        if trials and file.task.observed_state and verdict.error is not None:
            better = better_version(file, trials)
        return Checked(file, verdict, file.steps_rows, better, not_replayed=not_replayed)
    file = file.repaired(file.recording, *recovery.repairs, is_random=recovery.is_random)
    verdict = check.check_transitions(file, recovery.trials())
    if not file.scan.fault and recovery.fits_no_state():
        verdict = verdict._replace(mismatch=check.no_state(file))
    if file.scan.fault or (verdict.mismatch and not accept_mismatch):
        return Checked(file, verdict)
    recovered = recovery.recover_states(may_replace=not verdict.mismatch)
    return Checked(_adopt(file, recovered), verdict, recovery.judges_rows, recovered=recovered)


def _adopt(file: Inspection, recovered: Recovered) -> Inspection:
    """Give the rows their states, and the observations of the replays that stand in for them."""
    recording = file.recording
    wide = {k: v for k, v in recording.wide.items() if k.endswith(("observation", "action"))}
    if recovered.replaced.any():
        wide |= {RECORDED_OBSERVATION: wide["observation"], "observation": recovered.observation}
        recording = recording.with_mark("observation_simulated", recovered.replaced)
        recording = recording.with_mark("next_set_aside", recovered.replaced)
    recording = replace(recording, wide=wide | recovered.states, inexact=~recovered.exact)
    return file.repaired(recording, *recovered.repairs, replayed=recovered.outcomes_at)


def _check_episodes(checked: Checked) -> Checked:
    file, verdict = checked.file, checked.verdict
    if verdict.mismatch:
        return checked
    mismatch = check.check_precision(file)
    if file.consecutive:
        if checked.recovered and checked.judges_rows:  # which sees what the linear model could not
            file = _trust_last_rows(_repair_ends(file), checked.recovered)
        file = final_rows.drop_rows_after_the_end(file)
        mismatch = mismatch or check.check_endings(file) or ends.unknown_ends(file)
    if checked.judges_rows and verdict.error is not None:
        mismatch = mismatch or check.check_stretches(file, verdict)
    return checked._replace(file=file, verdict=verdict._replace(mismatch=mismatch))


def _trust_last_rows(file: Inspection, recovered: Recovered) -> Inspection:
    """A row that missed the next one only because its episode ended there is exact."""
    recording = file.recording
    last = recording.ends & ~np.roll(recording.ends, 1)
    last &= recovered.paid_alike[np.searchsorted(recovered.positions, recording.position)]
    inexact = recording.inexact & (np.roll(recording.inexact, 1) | ~last)
    return file.repaired(replace(recording, inexact=inexact))


def _repair_outcomes(
    file: Inspection, verdict: Verdict, accept_mismatch: bool
) -> tuple[Inspection, rewards.RewardFit | None]:
    if file.consecutive:
        file = values.forget_false_final_observations(estimate_last_velocities(file))
    elif verdict.error is not None:
        file = values.forget_false_outcomes(file, verdict.error)
    fit, every_row = rewards.fit_rewards(file), np.ones(file.recording.rows, bool)
    if verdict.mismatch:
        if not file.task.observed_state:  # so that nothing is filled in from such states
            file = replace(file, steps_rows=False, replayed=None)
        return _with_inexact(file, every_row), fit
    file = rewards.realign_rewards(file, fit) if fit else file
    if not accept_mismatch:
        return rewards.replace_rewards(file, fit), fit
    if fit and not fit.same_function:  # a branch would not be paid what its episode was
        file = _with_inexact(file, np.isfinite(file.recording.reward))
    return file, fit


def _with_inexact(file: Inspection, mask: np.ndarray) -> Inspection:
    return file.repaired(replace(file.recording, inexact=file.recording.inexact | mask))
