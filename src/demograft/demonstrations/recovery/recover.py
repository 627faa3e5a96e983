"""Giving every row of a file a state of the simulator, an episode at a time."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.progress import progress
from demograft.demonstrations.columns import WideColumn, mapped_array
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection, Simulated
from demograft.demonstrations.recovery.control import FAILED, SHOWN, Control, ReplayTrials
from demograft.demonstrations.recovery.environment import Environment, running
from demograft.demonstrations.recovery.fitting import Fitter
from demograft.demonstrations.recovery.following import Follower
from demograft.demonstrations.recovery.hidden import find_hidden
from demograft.demonstrations.recovery.recovered import EpisodeReport, Recovered, as_repairs
from demograft.demonstrations.recovery.replaying import Recorded
from demograft.demonstrations.recovery.starts import (
    NONE,
    REPLAYED_START,
    STORED,
    Start,
    as_seed,
    confirmed,
    find_start,
)
from demograft.demonstrations.recovery.stored import StoredStates
from demograft.demonstrations.settings import LAGS
from demograft.demonstrations.trials import error_of, gap_of
from demograft.simulation.restoring.exactness import verify
from demograft.simulation.restoring.outcomes import OBSERVATION, REWARD, ROUNDING, SUCCESS
from demograft.simulation.restoring.replays import Episode
from demograft.simulation.restoring.verification import restore_fault

MOST_UNORDERED = 20_000  # rows without stored states, each of which needs a fit of its own
TRIED_EPISODES, TRIED_STEPS, TRIED_ROWS = 8, 12, 96
GUESSED_EPISODES = 3  # that are replayed with other guesses at what their starts hide


class Started(NamedTuple):
    """A recovery of the rows' states, or else why there can be none, if they need one."""

    recovery: "Recovery | None" = None
    not_replayed: str | None = None


def start_recovery(file: Inspection) -> Started:
    task, recording = file.task, file.recording
    rows = file.sample(2)
    rows = rows[file.scan.usable[rows]]
    if file.steps_rows or not (task.installed and len(rows)):
        return Started()
    if not file.consecutive and recording.rows > MOST_UNORDERED and not file.scan.counts["stored"]:
        return Started(None, f"States are fitted to at most {MOST_UNORDERED:,} unordered rows.")
    try:
        if fault := restore_fault(task):
            return Started(None, fault)
        with running(task):
            return Started(Recovery(file, Environment(task, recording.actions(rows))))
    except DemograftError as error:  # the file can still be cloned
        return Started(None, str(error))


class Recovery:
    def __init__(self, file: Inspection, env: Environment) -> None:
        self._file, self._recording, self._env = file, file.recording, env
        self._consecutive = file.consecutive
        self._fitter = Fitter(env, 2e-5 + file.rounding / 10)
        self._stored = StoredStates(file, env, self._fitter)
        self._control = Control(file, env, self._fitter)
        self._starts: dict[tuple[int, int | None], Start] = {}  # by `position` and episode
        self.is_random = env.is_random  # whether one step can have different outcomes
        firsts, lasts = self._spans()
        usable = file.scan.usable[firsts]
        self.repairs = tuple(
            self._stored.find(firsts[usable], lasts[usable]) if usable.any() else ()
        )

    def _spans(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last row of each episode."""
        rows = np.arange(self._recording.rows)
        lasts = rows[self._recording.ends] if self._consecutive else rows
        return np.append(0, lasts[:-1] + 1), lasts

    def _start(self, row: int, episode: int | None) -> Start:
        """`episode` is the number of the episode that begins at this row, if one does."""
        recording, rows = self._recording, np.array([row])
        if (key := (int(recording.position[row]), episode)) in self._starts:
            return self._starts[key]
        seeds, seed = recording.source.episode_seeds, None
        if episode is not None and "seed" in recording.labels:
            seed = as_seed(recording.labels["seed"][row])
        elif episode is not None and seeds is not None and episode < len(seeds):
            seed = as_seed(seeds[episode])
        observation, stored = recording.fetch("observation", rows)[0], self._stored.read(rows)[0]
        is_reset = episode is not None and self._consecutive
        start = find_start(self._env, self._fitter, observation, stored, seed, is_reset)
        if start.origin == STORED and recording.marked(REPLAYED_START)[row]:
            start = start._replace(origin=REPLAYED_START)
        if is_reset and not recording.ends[row]:
            start = confirmed(self._env, self._fitter, start, self._recorded(row + np.arange(2)))
        if len(self._starts) < 4 * TRIED_ROWS:
            self._starts[key] = start
        return start

    @cached_property
    def _stores_rows(self) -> bool:
        """Whether the file has a state for most rows, and not only for the first of an episode."""
        stored = self._stored.read(self._file.sample(4))
        motion = self._fitter.motion
        return bool(np.isfinite(stored[:, motion] if motion.any() else stored).any(1).mean() > 0.5)

    @property
    def judges_rows(self) -> bool:
        """Whether any row's state can be had without the rows before it."""
        if self._env.only_replays and self._consecutive:
            return False
        with running(self._file.task):
            whole = self._stores_rows and self._stored.whole
            return not self._env.is_random and (whole or self._control.shows_states)

    def trials(self) -> ReplayTrials:
        """Single steps from all over the file where they can be had, or else episodes' first."""
        with running(self._file.task):
            if not self._consecutive:
                found = self._row_trials()
            elif not self.judges_rows:
                found = self._episode_trials()
            else:
                # Later phases may have state that random play does not show, such as a grasp.
                found = self._row_trials()
                error, is_unfitted = self._least_error(found), _is_unfitted(found)
                if is_unfitted or error > SHOWN * gap_of(self._file, found):
                    firsts = self._episode_trials()
                    least = self._least_error(firsts)
                    # Rows at rest have no error, even from a state that does not fit them.
                    is_better = least < SHOWN * error or (
                        is_unfitted and not _is_unfitted(firsts) and least <= max(error, ROUNDING)
                    )
                    found = firsts if is_better else found
        self._tried = found
        return found

    def _least_error(self, trials: ReplayTrials) -> float:
        return min(error_of(self._file, trials, lag) for lag in LAGS)

    def _row_trials(self) -> ReplayTrials:
        rows = _spread(self._recording.rows, TRIED_ROWS)
        runs = [(self._start(row, None), row[None]) for row in rows[self._file.scan.usable[rows]]]
        is_known = self._stores_rows and self._stored.whole and not self._env.is_random
        return ReplayTrials(self._file, self._env, runs, 0 if is_known else self._control.row_error)

    def _episode_trials(self) -> ReplayTrials:
        file, (firsts, lasts) = self._file, self._spans()
        chosen = _spread(len(firsts), TRIED_EPISODES)
        chosen = chosen[file.scan.usable[firsts[chosen]]]
        runs = [
            (self._start(firsts[n], n), np.arange(firsts[n], lasts[n] + 1)[:TRIED_STEPS])
            for n in chosen
        ]
        # An episode that begins in mid-motion may hide more than a reset does.
        at_rest = file.looks_initial(firsts[chosen]).sum() >= len(chosen) / 2
        clean = self._control.error(0 if at_rest else 10, TRIED_STEPS)
        return ReplayTrials(file, self._env, runs, clean)

    def fits_no_state(self) -> bool:
        """Whether most of the observations that were tried are of no state, unlike clean ones."""
        enough = self._recording.rows >= FEWEST_ROWS
        return enough and _is_unfitted(self._tried) and self._tried.clean_error < FAILED

    def recover_states(self, may_replace: bool) -> Recovered:
        """Replay every episode. If it `may_replace` them, a close replay stands in for one."""
        file, recording, size = self._file, self._recording, self._recording.rows
        width, env = file.task.spec.observation_size, self._env
        states, seen, outcomes = (self._matrix(each) for each in (env.size, width, width + 3))
        (exact, paid_alike, replaced), doubts = np.zeros((3, size), bool), list[str]()
        spans = [np.arange(first, last + 1) for first, last in zip(*self._spans())]
        reports, played = list[EpisodeReport](), dict[int, Episode]()
        with progress(f"Replaying {recording.name} (rows)", size) as advance, running(file.task):
            follower = self._follower(spans, may_replace and self._consecutive)
            for number, rows in enumerate(spans):
                episode, start = self._recorded(rows), self._start(rows[0], number)
                start = follower.best_start(episode, start)
                found, drift, replaces, doubt, paid_alike[rows] = follower.follow(episode, start)
                span, position = slice(rows[0], rows[-1] + 1), int(recording.position[rows[0]])
                (states[span], outcomes[span], exact[span]), replaced[span] = found, replaces
                origin, seed = (NONE, None) if doubt else (start.origin, start.seed)
                reports.append(EpisodeReport(position, origin, drift, replaces, seed))
                doubts += [doubt] if doubt else []
                if origin != NONE:
                    played[number] = Episode(
                        seed, episode.action, env.split(states[span]), outcomes[span]
                    )
                advance(len(rows))
            verified = verify(file.task, list(played.values()))

        widths = verified.task.state_widths
        columns = {name: self._matrix(each) for name, each in widths.items()}
        restored = dict(zip(played, verified.states))
        for number, rows in enumerate(spans):
            if (own := restored.get(number)) is None:
                outcomes[rows], exact[rows], replaced[rows] = np.nan, False, False
                reports[number] = reports[number]._replace(origin=NONE, replaced=False)
            known = np.isfinite(outcomes[rows, REWARD, None])
            for name, values in columns.items():
                values[rows] = np.where(known, own[name], np.nan) if own else np.nan
            seen[rows] = recording.fetch("observation", rows)
            if replaced[rows[0]]:
                seen[rows[1:]] = outcomes[rows[:-1], OBSERVATION]
        if not self._stores_rows:  # What a fitted state earns counts only where it proved right.
            ends_there = np.roll(exact, 1) & follower.judges_rows  # as an unmarked last row does
            unproven = ~(exact | ends_there)
            outcomes[unproven, REWARD] = outcomes[unproven, SUCCESS] = np.nan
        seen += spaces.first_choices(file.task.spec.observations)
        what = "episodes" if self._consecutive else "rows"
        return Recovered(
            positions=recording.position,
            states={name: WideColumn(values, slice(None)) for name, values in columns.items()},
            outcomes=Simulated(outcomes[:, OBSERVATION], *outcomes[:, REWARD:].T),
            exact=exact & paid_alike,
            paid_alike=paid_alike,
            replaced=replaced,
            observation=WideColumn(seen, slice(None)),
            episodes=tuple(reports),
            state_layout=verified.task.state_layout,
            repairs=tuple(as_repairs(reports, what, replaced, doubts, verified)),
        )

    def _matrix(self, width: int) -> np.ndarray:
        """A vector for each row, on disk."""
        path = self._recording.request.temporary_folder() / "rows"
        return np.asarray(mapped_array(path, (self._recording.rows, width)))

    def _follower(self, spans: list[np.ndarray], may_replace: bool) -> Follower:
        env, fitter = self._env, self._fitter
        chosen = _spread(len(spans), GUESSED_EPISODES if self._consecutive else TRIED_ROWS)
        tried = [(self._recorded(spans[n]), self._start(spans[n][0], n)) for n in chosen]
        hidden = find_hidden(env, fitter, tried)
        rows = self.judges_rows, self._stores_rows
        return Follower(self._file, env, fitter, *rows, may_replace, hidden)

    def _recorded(self, rows: np.ndarray) -> Recorded:
        recording = self._recording
        observation, following = recording.fetch("observation", rows), recording.stored_next(rows)
        if self._consecutive:  # a stored final observation may be false, and is judged later
            following = np.vstack([observation[1:], np.nan * observation[:1]])
        labels = {} if recording.task.spec.success else recording.labels  # by another definition
        success = labels.get("success", np.broadcast_to(np.nan, recording.rows))
        known = self._stored.read(rows), recording.reward[rows], success[rows]
        is_terminated = "terminated" in recording.flags and recording.flags["terminated"][rows[-1]]
        return Recorded(observation, recording.actions(rows), following, *known, is_terminated)


def _is_unfitted(trials: ReplayTrials) -> bool:
    """Whether no state was found for most of their starts."""
    return sum(start.origin == NONE for start, _ in trials.runs) > len(trials.runs) / 2


def _spread(size: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, size - 1, most).astype(int))
