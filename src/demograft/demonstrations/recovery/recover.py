"""Giving every row of a file a state of the simulator, an episode at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.progress import progress
from demograft.demonstrations.columns import WideColumn
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection, Simulated
from demograft.demonstrations.recovery.control import FAILED, Control, ReplayTrials
from demograft.demonstrations.recovery.environment import Environment, running
from demograft.demonstrations.recovery.fitting import Fitter
from demograft.demonstrations.recovery.following import Follower
from demograft.demonstrations.recovery.replaying import Recorded
from demograft.demonstrations.recovery.starts import (
    IN_WORDS,
    NONE,
    Start,
    as_seed,
    find_start,
)
from demograft.demonstrations.recovery.stored import StoredStates
from demograft.demonstrations.repairs import Repair
from demograft.simulation.verification import restore_fault

MOST_UNORDERED = 20_000  # rows without stored states, each of which needs a fit of its own
TRIED_EPISODES, TRIED_STEPS, TRIED_ROWS = 8, 12, 96


class EpisodeReport(NamedTuple):
    first: int  # the `position` of its first row
    origin: str  # of its start state
    drift: float | None
    replaced: bool  # whether the table holds its replay in the place of its recording
    seed: int | None  # of a reset that is known to give its start


@dataclass(frozen=True)
class Recovered:
    """What replaying a file gave. Arrays have one entry for each row that it then had."""

    positions: np.ndarray  # the `position` of each row
    states: dict[str, WideColumn]  # the task's state columns, NaN where unknown
    outcomes: Simulated
    exact: np.ndarray
    replaced: np.ndarray  # whether the row is of a replay that stands in for its recording
    observation: WideColumn  # the replay's in those rows, and the file's in the others
    episodes: tuple[EpisodeReport, ...]
    state_layout: list[dict[str, Any]] | None  # of the `states`, for the table's metadata
    repairs: tuple[Repair, ...]
    is_random: bool  # whether the same state and action can lead to different rows

    def outcomes_at(self, positions: np.ndarray) -> Simulated:
        return self.outcomes.at(np.searchsorted(self.positions, positions))


def start_recovery(file: Inspection) -> tuple["Recovery | None", str | None]:
    """A recovery for the file, or else why there can be none."""
    task, recording = file.task, file.recording
    rows = file.sample(2)
    rows = rows[file.scan.usable[rows]]
    if not (task.installed and task.restores and len(rows)):
        return None, None
    if not file.consecutive and recording.rows > MOST_UNORDERED and not file.scan.counts["stored"]:
        return None, f"States are fitted to at most {MOST_UNORDERED:,} unordered rows in a file."
    try:
        if fault := restore_fault(task):
            return None, fault
        with running(task):
            return Recovery(file, Environment(task, recording.actions(rows))), None
    except DemograftError as error:  # the file can still be cloned
        return None, str(error)


class Recovery:
    def __init__(self, file: Inspection, env: Environment) -> None:
        self._file, self._recording, self._env = file, file.recording, env
        self._consecutive = file.consecutive
        self._fitter = Fitter(env, 2e-5 + file.rounding / 10)
        self._stored = StoredStates(file, env, self._fitter)
        self._control = Control(file, env, self._fitter)
        self._starts: dict[tuple[int, int | None], Start] = {}  # by `position` and episode
        self.is_random = env.is_random

    def _spans(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last row of each episode."""
        rows = np.arange(self._recording.rows)
        lasts = rows[self._recording.ends] if self._consecutive else rows
        return np.append(0, lasts[:-1] + 1), lasts

    def find_stored_states(self) -> list[Repair]:
        firsts, lasts = self._spans()
        usable = self._file.scan.usable[firsts]
        with running(self._file.task):
            return list(self._stored.find(firsts[usable], lasts[usable])) if usable.any() else []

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
        with running(self._file.task):
            whole = self._stores_rows and self._stored.whole
            return not self._env.is_random and (whole or self._control.shows_states)

    def trials(self) -> ReplayTrials:
        file, (firsts, lasts) = self._file, self._spans()
        with running(file.task):
            if self.judges_rows or not self._consecutive:
                rows = np.unique(np.linspace(0, self._recording.rows - 1, TRIED_ROWS).astype(int))
                runs = [
                    (self._start(row, None), np.array([row]))
                    for row in rows
                    if file.scan.usable[row]
                ]
                is_known = self._stores_rows and self._stored.whole and not self._env.is_random
                clean = 0.0 if is_known else self._control.row_error
            else:
                chosen = np.unique(np.linspace(0, len(firsts) - 1, TRIED_EPISODES).astype(int))
                chosen = chosen[file.scan.usable[firsts[chosen]]]
                runs = [
                    (self._start(firsts[n], n), np.arange(firsts[n], lasts[n] + 1)[:TRIED_STEPS])
                    for n in chosen
                ]
                # An episode that begins in mid-motion may hide more than a reset does.
                at_rest = file.looks_initial(firsts[chosen]).sum() >= len(chosen) / 2
                clean = self._control.error(0 if at_rest else 10, TRIED_STEPS)
        self._tried, self._clean = [start for start, _ in runs], clean
        return ReplayTrials(file, self._env, runs, clean)

    def fits_no_state(self) -> bool:
        """Whether most of the observations that were tried are of no state, unlike clean ones."""
        failed = sum(start.origin == NONE for start in self._tried)
        enough = self._recording.rows >= FEWEST_ROWS
        return enough and failed > len(self._tried) / 2 and self._clean < FAILED

    def recover_states(self, may_replace: bool) -> Recovered:
        """Replay every episode. If it `may_replace` them, a close replay stands in for one."""
        file, recording, size = self._file, self._recording, self._recording.rows
        width, folder = file.task.spec.observation_size, recording.request.temporary_folder()
        states, seen, after = (
            np.memmap(folder / str(number), np.float64, "w+", shape=(size, each))
            for number, each in enumerate((self._env.size, width, width))
        )
        outcomes, replaced = Simulated(after, *np.full((3, size), np.nan)), np.zeros(size, bool)
        exact, episodes = np.zeros(size, bool), []
        follower = Follower(
            file,
            self._env,
            self._fitter,
            judges_rows=self.judges_rows,
            stores_rows=self._stores_rows,
            may_replace=may_replace and self._consecutive,
        )
        with progress(f"Replaying {recording.name} (rows)", size) as advance, running(file.task):
            for number, (first, last) in enumerate(zip(*self._spans())):
                rows = np.arange(first, last + 1)
                episode, start = self._recorded(rows), self._start(first, number)
                found, drift, replaced[rows] = follower.follow(episode, start)
                seen[rows], states[rows] = episode.observation, found.states
                outcomes.put(rows, found.outcomes)
                exact[rows] = found.exact
                if replaced[first]:
                    seen[rows[1:]] = found.outcomes.observation[:-1]
                position = int(recording.position[first])
                episodes.append(
                    EpisodeReport(position, start.origin, drift, bool(replaced[first]), start.seed)
                )
                advance(len(rows))
        seen += spaces.first_choices(file.task.spec.observations)
        return Recovered(
            positions=recording.position,
            states={name: WideColumn(states, place) for name, place in self._env.columns.items()},
            outcomes=outcomes,
            exact=exact,
            replaced=replaced,
            observation=WideColumn(seen, slice(None)),
            episodes=tuple(episodes),
            state_layout=file.task.state_layout,
            repairs=tuple(self._repairs(episodes, int(replaced.sum()))),
            is_random=self.is_random,
        )

    def _recorded(self, rows: np.ndarray) -> Recorded:
        recording = self._recording
        observation, following = recording.fetch("observation", rows), recording.stored_next(rows)
        if self._consecutive:  # a stored final observation may be false, and is judged later
            following = np.vstack([observation[1:], np.nan * observation[:1]])
        return Recorded(observation, recording.actions(rows), following, self._stored.read(rows))

    def _repairs(self, episodes: list[EpisodeReport], replaced: int) -> Iterator[Repair]:
        recording, what = self._recording, "episodes" if self._consecutive else "rows"
        origins = Counter(each.origin for each in episodes)
        text = " ".join(
            f"For {count:,} of {len(episodes):,} {what}, {IN_WORDS[origin]}."
            for origin, count in origins.items()
        )
        yield Repair("recover_states", recording.rows, text, "warning" if origins[NONE] else "note")
        if replaced:
            drifts = [each.drift or 0.0 for each in episodes if each.replaced]
            text = (
                f"Episodes that this simulator repeats closely but not exactly: {len(drifts):,}, "
                f"with a drift of up to {max(drifts):.2g} standard deviations. The table holds "
                f"their replays, and marks those {replaced:,} rows with observation_simulated."
            )
            yield Repair("adopt_replays", replaced, text)
