"""Opening files for a task, repairing each and checking it: what `audit` and `load` share."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.paths import short_names
from demograft.base.spec import TaskSpec
from demograft.demonstrations import check
from demograft.demonstrations.columns import OBSERVATIONS
from demograft.demonstrations.inspection import REMEMBERED_ROWS, WINDOW_ROWS, Inspection
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.recovery.recover import Recovered, Recovery, start_recovery
from demograft.demonstrations.repairs import Repair, flags, layout, rewards, values
from demograft.demonstrations.scan import Scan
from demograft.demonstrations.trials import (
    RowTrials,
    Trials,
    best_action_lag,
    better_version,
    error_of,
    is_consecutive,
    stated_order,
)
from demograft.demonstrations.unnamed import task_of_files
from demograft.demonstrations.velocities import estimate_last_velocities
from demograft.formats.registry import read_source
from demograft.formats.source import Request
from demograft.simulation.task import Task
from demograft.simulation.tasks import is_registered, make_task


@dataclass
class Examined:
    """A file after its repairs, and what was found on the way."""

    file: Inspection
    repairs: list[Repair] = field(default_factory=list)
    unshifted: Scan | None = None  # of the rows before a shift of the actions dropped some
    action_shift: int = 0  # the best fit: row i + action_shift holds the action of row i
    shift_applied: int = 0
    error_as_stored: float | None = None  # the replay error before that shift
    verdict: check.Verdict = check.NOT_JUDGED
    better_env: str | None = None  # of v4 and v5, where their physics tell them apart
    reward_fit: rewards.RewardFit | None = None
    unexplained_rows: int = 0
    recoverer: Recovery | None = None  # of the states, where the rows do not have them
    recovery: Recovered | None = None
    not_replayed: str | None = None  # why no row could be simulated
    stored_rows: int = 0  # that had a state in the file, before any was recovered

    @property
    def consecutive(self) -> bool:
        return self.file.consecutive

    @cached_property
    def knows_success(self) -> bool:
        """Whether the task reports success, and every row is simulated to find it."""
        file, size = self.file, self.file.recording.rows
        if not (file.replayed or (file.steps_rows and size <= REMEMBERED_ROWS)):
            return False
        rows = np.union1d(file.sample(1), np.flatnonzero(file.recording.ends)[:WINDOW_ROWS])
        return bool(np.isfinite(file.simulate(rows).success).any())

    def success(self, rows: np.ndarray) -> np.ndarray | None:
        """1 where a row's step succeeds, as the simulator or else the file says; NaN if unknown."""
        if self.knows_success:
            return self.file.simulate(rows).success
        if (own := self.file.recording.labels.get("success")) is None:
            return None
        return np.where(np.isnan(own[rows]), np.nan, own[rows] > 0)

    def at_limit(self, lengths: np.ndarray) -> np.ndarray:
        """Which episodes of these lengths had reached the time limit in the file."""
        return np.asarray(
            lengths + abs(self.shift_applied) == self.file.task.spec.max_episode_steps
        )

    def mend(self, repairs: Iterable[Repair]) -> None:
        if made := list(repairs):
            self.repairs += made
            self.file.rescan()


def open_recordings(
    paths: Sequence[Path],
    env: str | None,
    env_args: Mapping[str, Any] | None,
    keys: Mapping[str, str],
    resources: ExitStack,
) -> list[Recording]:
    """Without `env`, nothing is simulated, whatever environment the files may name."""
    if env is None and env_args:
        raise DemograftError("env_args: these go with --env. Give it too.")
    # An environment that is not installed has to wait for a file that describes it.
    task = make_task(env, env_args) if env is not None and is_registered(env) else None
    spec, scenes = (task.spec, task.takes_snapshots) if task else (None, False)
    if task:  # which decides by itself what succeeds
        keys = {"success": "", **keys}
    requests = [Request(path, keys, resources, spec, scenes) for path in paths]
    sources = [read_source(request) for request in requests]
    if env is None:
        task = Task(task_of_files(list(zip(requests, sources))))
    else:
        described = next((each.task for each in sources if each.task), None)
        task = task or make_task(env, env_args, described)
    for path, source in zip(paths, sources):
        own = source.task
        if env and own and is_registered(own.env) and not _is_same_environment(own, task):
            raise DemograftError(f"{path}: was made for {own.env}, not {env}. Check --env.")
        if own:
            own.require_order(task.spec, path)
    return [Recording(*each, task) for each in zip(requests, short_names(paths), sources)]


def _is_same_environment(own: TaskSpec, task: Task) -> bool:
    """Two ids may name one environment with other arguments, such as another reward."""
    made_on = gymnasium.registry.get(own.env)
    same_code = made_on and task.source and made_on.entry_point == task.source.entry_point
    return own.family == task.spec.family or bool(same_code)


def examine(
    recording: Recording, threads: int, shift: int | None = None, accept_mismatch: bool = False
) -> Examined:
    """Repair a file and check it. Its actions are moved by `shift` rows, or else as fits best."""
    split = list(values.split_joined_states(recording))
    found = Examined(Inspection(recording, threads), split)
    found.mend(layout.sort_own_rows(found.file))
    if recording.source.is_own and not recording.task.installed and not shift:
        recording.read_marks()  # it was repaired when it was made, and is taken as it is
        found.file.consecutive = not recording.ends.all()
        return found
    _mend_layout(found)
    _mend_episodes(found)
    trials = _mend_actions(found, shift)
    _check(found, trials, accept_mismatch)
    _mend_outcomes(found, accept_mismatch)
    return found


def _mend_layout(found: Examined) -> None:
    file = found.file
    found.mend(values.undo_rescaled_actions(file))
    found.mend(layout.separate_environments(file))
    file.recording.read_marks()
    found.mend(layout.drop_padding(file))
    found.mend(values.realign_states(file))
    found.mend(values.forget_false_next_column(file))


def _mend_episodes(found: Examined) -> None:
    file = found.file
    trials = RowTrials(file, 8) if file.steps_rows else None
    if trials and stated_order(file) is not False:
        file.action_lag = found.action_shift = best_action_lag(file, trials)
        if file.action_lag:
            found.error_as_stored = error_of(file, trials)
            file.forget_simulations()
    file.consecutive = is_consecutive(file, trials)
    if found.consecutive:
        found.mend(values.forget_counts(file))
        _mend_ends(found)


def _mend_ends(found: Examined) -> None:
    found.mend(flags.realign_flags(found.file))
    found.mend(flags.clear_false_flags(found.file))
    found.mend(flags.find_unmarked_ends(found.file))


def _mend_actions(found: Examined, shift: int | None) -> Trials | None:
    file = found.file
    if not file.steps_rows:
        found.stored_rows = file.scan.counts["stored"]
        found.recoverer, found.not_replayed = start_recovery(file)
    if recovery := found.recoverer:
        file.is_random = recovery.is_random
        found.mend(recovery.find_stored_states())
        if found.consecutive and (lag := best_action_lag(file, trials := recovery.trials())):
            found.action_shift, found.error_as_stored = lag, error_of(file, trials)
    if found.consecutive:
        found.shift_applied = found.action_shift if shift is None else shift
        found.unshifted = file.scan if found.shift_applied else None
        found.mend(values.shift_actions(file, found.shift_applied))
        if found.shift_applied <= 0:  # a later action has taken that row away already
            found.mend(flags.drop_final_rows(file))
    return recovery.trials() if recovery else RowTrials(file, 32) if file.steps_rows else None


def _check(found: Examined, trials: Trials | None, accept_mismatch: bool) -> None:
    file, recovery = found.file, found.recoverer
    verdict = check.check_transitions(file, trials)
    if isinstance(trials, RowTrials) and file.task.observed_state and verdict.error is not None:
        found.better_env = better_version(file, trials)
    if recovery and not file.scan.fault:
        if recovery.fits_no_state():
            verdict = verdict._replace(mismatch=check.no_state(file))
        if accept_mismatch or not verdict.mismatch:
            _adopt(found, recovery.recover_states(may_replace=not verdict.mismatch))
    judges_rows = file.steps_rows or bool(recovery and recovery.judges_rows and file.replayed)
    if found.consecutive and not verdict.mismatch:
        if recovery and judges_rows:  # the simulator sees what the linear model could not
            _mend_ends(found)
            _trust_last_rows(file.recording)
        found.mend(flags.drop_rows_after_the_end(file))
        verdict = verdict._replace(mismatch=check.check_endings(file))
    if judges_rows and verdict.error is not None and not verdict.mismatch:
        verdict = verdict._replace(mismatch=check.check_stretches(file, verdict))
    found.verdict = verdict


def _adopt(found: Examined, recovered: Recovered) -> None:
    """Give the rows their states, and the observations of the replays that stand in for them."""
    recording = found.file.recording
    kept = {k: v for k, v in recording.wide.items() if k in (*OBSERVATIONS, "action")}
    recording.wide, recording.inexact = kept | recovered.states, ~recovered.exact
    if recovered.replaced.any():
        recording.wide["observation"] = recovered.observation
        recording.labels["observation_simulated"] = recovered.replaced
        recording.forget_next(recovered.replaced)
    found.recovery, found.file.replayed = recovered, recovered.outcomes_at
    found.mend(recovered.repairs)


def _trust_last_rows(recording: Recording) -> None:
    """A row that missed the next one only because its episode ended there is exact."""
    rows = np.flatnonzero(recording.ends & ~np.roll(recording.ends, 1))
    recording.inexact[rows] &= recording.inexact[rows - 1]


def _mend_outcomes(found: Examined, accept_mismatch: bool) -> None:
    file, recording, verdict = found.file, found.file.recording, found.verdict
    if found.consecutive:
        estimate_last_velocities(file)
        found.mend(values.forget_false_final_observations(file))
    elif verdict.error is not None:
        found.mend(values.forget_false_outcomes(file, verdict.error))
    found.reward_fit = fit = rewards.fit_rewards(file)
    if verdict.mismatch:
        recording.inexact[:] = True
        if not file.task.observed_state:  # so that nothing is filled in from such states
            file.steps_rows, file.replayed = False, None
        return
    if fit:
        found.repairs += rewards.realign_rewards(file, fit)
    if fit and not accept_mismatch:
        found.repairs += rewards.replace_rewards(file, fit)
    # The reward of a replayed transition is the simulator's, whatever the file says.
    if (replayed := recording.marked("observation_simulated")).any():
        recording.reward = np.where(replayed, np.float32(np.nan), recording.reward)
    if found.consecutive and file.steps_rows:
        found.unexplained_rows = check.mark_unexplained_rows(file)
