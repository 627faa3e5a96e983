"""Giving every row of a file a state of the simulator, an episode at a time.

The replay first follows the file's own observations. Where it cannot, because the physics differ a
little or part of the state is hidden, an open-loop replay that stays near the recording takes its
place, so that the table holds true transitions. Failing that too, the file's observations are kept
with the nearest states that can be found, and the rows that do not replay are marked as inexact.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.progress import progress
from demograft.demonstrations.columns import WideColumn
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection, Simulated
from demograft.demonstrations.recovery.environment import Environment, running
from demograft.demonstrations.recovery.fitting import Fitter
from demograft.demonstrations.recovery.replaying import CLOSE, Recorded, Replay, replay
from demograft.demonstrations.recovery.starts import (
    FITTED,
    IN_WORDS,
    NEAR,
    NONE,
    Start,
    as_seed,
    find_start,
)
from demograft.demonstrations.recovery.stored import StoredStates
from demograft.demonstrations.repairs import Repair
from demograft.demonstrations.trials import Transform
from demograft.formats.source import SCENE
from demograft.simulation.verification import restore_fault
from demograft.trajectories.schema import STATE_COLUMNS

MOST_DRIFT = 0.5  # standard deviations, on average, for a replay to stand in for its recording
MOST_UNORDERED = 20_000  # rows without stored states, each of which needs a fit of its own
TRIED_EPISODES, TRIED_STEPS, TRIED_ROWS = 8, 12, 96
# Observations are whole states if a step from a fitted one misses by under this share of a step.
SHOWN = 0.05
PROBED_ROWS = 12  # of a recording, to see whether it succeeded


class EpisodeRecovery(NamedTuple):
    first: int  # the `position` of its first row
    origin: str  # of its start state
    drift: float | None  # of an open-loop replay: the mean distance from the recording
    replaced: bool  # whether the table holds that replay


class ReplayTrials:
    """Short open-loop replays from some rows' states."""

    def __init__(
        self, file: Inspection, env: Environment, runs: list[tuple[Start, np.ndarray]], clean: float
    ) -> None:
        self._file, self._env, self._runs, self.clean_error = file, env, runs, clean
        self._rows = np.concatenate([np.zeros(0, int), *(rows for _, rows in runs)])
        target = file.next_observations(self._rows)
        self._known = np.isfinite(target).all(axis=1)
        # Predicting no change over several steps means predicting the first observation.
        firsts = np.concatenate([np.zeros(0, int), *(0 * rows + rows[0] for _, rows in runs)])
        self.observation = file.recording.fetch("observation", firsts)[self._known]
        self.target = target[self._known]

    def predict(self, lag: int = 0, transform: Transform | None = None) -> np.ndarray:
        action = np.nan_to_num(self._file.actions(self._rows, lag))
        actions = iter(self._file.recording.clipped(transform(action) if transform else action))
        seen = np.zeros((len(self._rows), self.target.shape[1]))
        with running(self._file.task):
            steps = ((start, row == rows[0]) for start, rows in self._runs for row in rows)
            for place, (start, is_first) in enumerate(steps):
                if is_first:
                    start.enter(self._env)
                seen[place] = self._env.step(next(actions)).observation
        return np.asarray(seen[self._known])

    def fewer(self) -> "ReplayTrials":
        return self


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
        self._starts: dict[tuple[int, int | None], Start] = {}  # by `position` and episode
        self.episodes: list[EpisodeRecovery] = []
        file.is_random = env.is_random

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

    def _clean_error(self, first: int, steps: int) -> float:
        """The error of `steps` steps from a fit to row `first` of each clean episode."""
        errors, nothing = [], np.full(self._env.size, np.nan)
        for episode in self._env.control_episodes:
            row = min(first, len(episode.actions) - 1)
            start = find_start(
                self._env, self._fitter, episode.observations[row], nothing, None, not first
            )
            self._env.restore(start.state)
            seen = [self._env.step(each).observation for each in episode.actions[row : row + steps]]
            due = episode.observations[row + 1 : row + 1 + steps]
            errors.append(self._file.distance(np.array(seen), due) + (start.origin == NONE) * 1e3)
        return float(np.quantile(np.nan_to_num(np.concatenate(errors), nan=1e3), 0.75))

    @cached_property
    def _shown_error(self) -> float:
        return max(self._clean_error(row, 1) for row in (5, 17))

    @cached_property
    def _gap(self) -> float:
        """The mean distance between consecutive observations of clean episodes."""
        seen = [each.observations for each in self._env.control_episodes]
        return float(np.mean([self._file.distance(each[1:], each[:-1]).mean() for each in seen]))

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
            return not self._env.is_random and (whole or self._shown_error < SHOWN * self._gap)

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
                clean = 0.0 if is_known else self._shown_error
            else:
                chosen = np.unique(np.linspace(0, len(firsts) - 1, TRIED_EPISODES).astype(int))
                chosen = chosen[file.scan.usable[firsts[chosen]]]
                runs = [
                    (self._start(firsts[n], n), np.arange(firsts[n], lasts[n] + 1)[:TRIED_STEPS])
                    for n in chosen
                ]
                # An episode that begins in mid-motion may hide more than a reset does.
                at_rest = file.looks_initial(firsts[chosen]).sum() >= len(chosen) / 2
                clean = self._clean_error(0 if at_rest else 10, TRIED_STEPS)
        self._tried, self._clean = [start for start, _ in runs], clean
        return ReplayTrials(file, self._env, runs, clean)

    def fits_no_state(self) -> bool:
        """Whether most of the observations that were tried are of no state, unlike clean ones."""
        failed = sum(start.origin == NONE for start in self._tried)
        enough = self._recording.rows >= FEWEST_ROWS
        return enough and failed > len(self._tried) / 2 and self._clean < 1e3

    def recover_states(self) -> Iterator[Repair]:
        """Replace the recording's state columns, and its observations where a replay stands in."""
        file, recording, size = self._file, self._recording, self._recording.rows
        width, folder = file.task.spec.observation_size, recording.request.temporary_folder()
        states, seen, after = (
            np.memmap(folder / str(number), np.float64, "w+", shape=(size, each))
            for number, each in enumerate((self._env.size, width, width))
        )
        outcomes = Simulated(after, *np.full((3, size), np.nan))
        replaced, nothing = np.zeros(size, bool), Simulated.unknown(1, width)
        with (
            progress(f"Replaying {recording.name} (rows)", size) as advance,
            running(file.task),
        ):
            for number, (first, last) in enumerate(zip(*self._spans())):
                rows, span = np.arange(first, last + 1), slice(first, last + 1)
                episode = self._recorded(rows)
                found, report = self._recover(episode, self._start(first, number), first)
                seen[span], states[span] = episode.observation, found.states if found else np.nan
                outcomes.put(span, found.outcomes if found else nothing)
                recording.inexact[span] = ~found.exact if found else True
                if found and report.replaced:
                    seen[first + 1 : last + 1], replaced[span] = (
                        found.outcomes.observation[:-1],
                        True,
                    )
                self.episodes.append(report)
                advance(len(rows))
        for role in [
            role for role in recording.wide if role in STATE_COLUMNS or role.startswith(SCENE)
        ]:
            del recording.wide[role]
        recording.wide |= {k: WideColumn(states, place) for k, place in self._env.columns.items()}
        if replaced.any():
            seen += spaces.first_choices(file.task.spec.observations)
            recording.wide["observation"] = WideColumn(seen, slice(None))
            recording.labels["observation_simulated"] = replaced
            recording.forget_next(replaced)
        positions = recording.position
        file.replayed = lambda places: outcomes.at(np.searchsorted(positions, places))
        yield from self._repairs(int(replaced.sum()))

    def trust_last_rows(self) -> None:
        """A row that missed the next one only because its episode ended there is exact."""
        inexact, ends = self._recording.inexact, self._recording.ends
        rows = np.flatnonzero(ends & ~np.roll(ends, 1))
        inexact[rows] &= inexact[rows - 1]

    def _recorded(self, rows: np.ndarray) -> Recorded:
        recording = self._recording
        observation, following = recording.fetch("observation", rows), recording.stored_next(rows)
        if self._consecutive:  # a stored final observation may be false, and is judged later
            following = np.vstack([observation[1:], np.nan * observation[:1]])
        return Recorded(observation, recording.actions(rows), following, self._stored.read(rows))

    def _recover(
        self, episode: Recorded, start: Start, first: int
    ) -> tuple[Replay | None, EpisodeRecovery]:
        env, fitter, position = self._env, self._fitter, int(self._recording.position[first])

        def run(correct_beyond: float, gives_up: bool = False) -> Replay | None:
            start.enter(env)
            return replay(env, fitter, episode, correct_beyond, gives_up)

        def drift(found: Replay | None) -> float | None:
            assert found is not None
            known = np.isfinite(episode.next_observation[:, 0])
            errors = self._file.distance(found.outcomes.observation, episode.next_observation)[
                known
            ]
            return float(errors.mean()) if len(errors) and np.isfinite(errors).all() else None

        if start.origin == NONE:
            return None, EpisodeRecovery(position, NONE, None, False)
        if found := run(1, gives_up=not self.judges_rows):
            if len(episode.action) == 1 and np.isnan(episode.next_observation[0, 0]):
                found.exact[0] = self.judges_rows or start.origin != FITTED
            return found, EpisodeRecovery(position, start.origin, drift(found), False)
        if env.is_random and self._stores_rows and self._stored.whole:
            found = run(CLOSE)
            assert (
                found is not None
            )  # its steps differ by chance, and its states are the file's own
            found.exact[:] = np.isfinite(episode.stored).all(axis=1)
            return found, EpisodeRecovery(position, start.origin, drift(found), False)
        free = run(np.inf)
        assert free is not None
        size = drift(free)
        is_near = size is not None and size <= MOST_DRIFT and not env.is_random
        if is_near and self._consecutive and not self._loses_success(episode, free):
            free.exact[:] = True
            return free, EpisodeRecovery(position, start.origin, size, True)
        return run(NEAR), EpisodeRecovery(position, start.origin, size, False)

    def _loses_success(self, episode: Recorded, free: Replay) -> bool:
        """Whether the replay fails where the recording held its goal, and so is no stand-in."""
        if not np.isfinite(free.outcomes.success).any() or (free.outcomes.success == 1).any():
            return False
        successes = 0
        for row in np.unique(np.linspace(0, len(free.states) - 1, PROBED_ROWS).astype(int)):
            stored, state = episode.stored[row], free.states[row]
            if self._stores_rows:
                state = np.where(np.isnan(stored) | self._fitter.scene, state, stored)
            else:
                state = self._fitter.fit(state, episode.observation[row], self._fitter.scene)[0]
            self._env.restore(state)
            successes += self._env.step(episode.action[row]).success == 1
        return successes > 1

    def _repairs(self, replaced: int) -> Iterator[Repair]:
        recording, what = self._recording, "episodes" if self._consecutive else "rows"
        origins = Counter(each.origin for each in self.episodes)
        text = " ".join(
            f"For {count:,} of {len(self.episodes):,} {what}, {IN_WORDS[origin]}."
            for origin, count in origins.items()
        )
        yield Repair("recover_states", recording.rows, text, "warning" if origins[NONE] else "note")
        if replaced:
            drifts = [each.drift or 0.0 for each in self.episodes if each.replaced]
            text = (
                f"Episodes that this simulator repeats closely but not exactly: {len(drifts):,}, "
                f"with a drift of up to {max(drifts):.2g} standard deviations. The table holds "
                f"their replays, and marks those {replaced:,} rows with observation_simulated."
            )
            yield Repair("adopt_replays", replaced, text)
