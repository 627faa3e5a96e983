"""The parts of a state that a file stores, and where they go in the task's own.

Files name their scenes as they please, so an array's place is found by trying it in each part of
the right size. It stays where it brings the observation closer to the file's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from demograft.base.errors import DemograftError, reading
from demograft.demonstrations.columns import wrong_state_width
from demograft.demonstrations.inspection import Inspection
from demograft.demonstrations.recovery.environment import Environment
from demograft.demonstrations.recovery.fitting import Fitter
from demograft.demonstrations.repairs import Repair, rows_out
from demograft.demonstrations.settings import LAGS
from demograft.formats.names import quoted
from demograft.formats.source import SCENE
from demograft.simulation.robosuite import arguments as robosuite

JOINED = "simulator_state"
JUDGED_EPISODES, JUDGED_ROWS = 3, 24
MOST_JOINED = 1000  # values in a simulator_state whose parts are looked for


class Placement(NamedTuple):
    role: str
    first: int  # of the role's values
    entries: np.ndarray  # of the state vector


class StoredStates:
    def __init__(self, file: Inspection, env: Environment, fitter: Fitter) -> None:
        self.file, self.env, self.fitter = file, env, fitter
        self.placements: list[Placement] = []
        self.whole = False  # whether the simulator_state is in a layout that the task knows
        wide = file.recording.wide  # It keeps its own columns, so that it can realign them.
        self._columns = {k: v for k, v in wide.items() if not k.endswith(("observation", "action"))}

    def _fetch(self, role: str, rows: np.ndarray) -> np.ndarray:
        with reading(self.file.recording.path, self.file.recording.source.format):
            return self._columns[role].fetch(rows)

    def read(self, rows: np.ndarray, placements: list[Placement] | None = None) -> np.ndarray:
        """State vectors that are NaN wherever the file has no value."""
        states = np.full((len(rows), self.env.size), np.nan)
        if self.whole:
            states[:, self.env.columns[JOINED]] = self._adapted(rows)
        for role, first, entries in self.placements if placements is None else placements:
            states[:, entries] = self._fetch(role, rows)[:, first : first + len(entries)]
        return np.where(np.isfinite(states), states, np.nan)

    def _adapted(self, rows: np.ndarray) -> np.ndarray:
        layout = self.file.recording.source.state_layout
        return self.env.task.adapt_state(self._fetch(JOINED, rows), layout)

    def find(self, firsts: np.ndarray, lasts: np.ndarray) -> Iterator[Repair]:
        """Place what the file stores, given the first and last rows of its episodes."""
        recording, task = self.file.recording, self.env.task
        for name in ("qpos", "qvel"):
            if name in self._columns and name in self.env.parts:
                self.placements.append(Placement(name, 0, self.env.parts[name]))
        if JOINED in self._columns and JOINED in task.state_widths:
            try:
                self.whole = self._adapted(firsts[:1]) is not None
            except DemograftError:
                if task.has_state_methods:
                    width, due = self._columns[JOINED].width, task.state_widths[JOINED]
                    raise wrong_state_width(recording.request, task, JOINED, width, due) from None
        if self.whole and robosuite.is_named(task.spec.env):
            self.env.observes = False  # It observes accelerations, so only steps can judge a state.
        runs = [
            np.unique(np.linspace(first, last, JUDGED_ROWS).astype(int))
            for first, last in zip(firsts[:JUDGED_EPISODES], lasts)
        ]
        if JOINED in self._columns and not (self.whole or self.placements) and self.env.observes:
            self._place_joined(runs)
        yield from self._verify(runs)
        if self.env.observes and (names := self._place_scene(firsts[:JUDGED_EPISODES])):
            text = f"The scene is read from {', '.join(names)}."
            yield Repair("read_scene", len(firsts), text, "note")
        if (
            JOINED in self._columns
            and not self.whole
            and JOINED not in (p.role for p in self.placements)
        ):
            text = f"The {JOINED} does not give the observations, and is not used."
            yield Repair("forget_states", recording.rows, text)

    def _place_joined(self, runs: list[np.ndarray]) -> None:
        """Find qpos and then qvel in a joined state, which may start with the time or a scene."""
        width, parts = self._columns[JOINED].width, self.env.parts
        if "qpos" not in parts or width > MOST_JOINED:
            return
        qpos, qvel = parts["qpos"], parts["qvel"]
        both, short = len(qpos) + len(qvel), [runs[0][:: max(1, len(runs[0]) // 6)]]
        options = [
            [Placement(JOINED, first + at[0], qpos), Placement(JOINED, first + at[1], qvel)]
            for first in range(width - both + 1)
            for at in ((0, len(qpos)), (len(qvel), 0))
        ] or [[Placement(JOINED, first, qpos)] for first in range(width - len(qpos) + 1)]
        self.placements = min(
            options, key=lambda each: min(self._errors(short, each).values()), default=[]
        )

    def _verify(self, runs: list[np.ndarray]) -> Iterator[Repair]:
        """Realign states that are rows out, and leave out those that give other observations."""
        if not (self.placements or self.whole):
            return
        errors = self._errors(runs, self.placements)
        lag = min(errors, key=errors.__getitem__)
        if lag and errors[lag] < 0.3 * errors[0]:
            at = self.file.recording.in_episode(lag)
            self._columns = {role: each.taking(at) for role, each in self._columns.items()}
            count = int((at >= 0).sum())
            text = f"The stored states are {rows_out(lag)}, and are realigned for {count:,} rows."
            yield Repair("realign_states", count, text)
        elif 0.5 < errors[0] < np.inf and not self.env.is_random:
            self.placements, self.whole = [], False
            self._columns.pop(JOINED, None)
            text = "The stored states do not give the observations, and are not used."
            yield Repair("forget_states", self.file.recording.rows, text)

    def _errors(self, runs: list[np.ndarray], placements: list[Placement]) -> dict[int, float]:
        """For each lag, the share of the observations' change that the states fail to give.

        An unknown scene moves a whole episode's observations alike, so means are taken out.
        """
        file, recording = self.file, self.file.recording
        found: dict[int, list[float]] = {lag: [] for lag in LAGS}
        for run in runs:
            stored = self.read(run, placements)
            known = np.isfinite(stored).any(axis=1) & file.scan.usable[run]
            if known.sum() < 3:
                continue
            guess = self.fitter.nearest(recording.fetch("observation", run[:1])[0])[0]
            states = np.where(np.isnan(stored), guess, stored)[known]
            shown = np.array([self.env.observe(each) for each in states if self.env.observes])
            for lag in LAGS:
                rows = run[known] - lag  # whose states these would then be
                inside = (run[0] <= rows) & (rows <= run[-1])
                if self.env.observes:
                    seen, due = shown[inside], recording.fetch("observation", rows[inside])
                else:
                    seen = np.array(
                        [self._step(*each) for each in zip(states[inside], rows[inside])]
                    )
                    due = file.next_observations(rows[inside])
                if (valid := np.isfinite(due).all(axis=1)).sum() > 1:
                    error, change = (self._spread(each[valid]) for each in (seen - due, due))
                    found[lag].append(error / max(change, 1e-9))
        return {lag: float(np.mean(each)) if each else np.inf for lag, each in found.items()}

    def _spread(self, rows: np.ndarray) -> float:
        return float(
            self.file.distance(rows, np.broadcast_to(rows.mean(axis=0), rows.shape)).mean()
        )

    def _step(self, state: np.ndarray, row: int) -> np.ndarray:
        self.env.restore(state)
        return self.env.step(
            np.nan_to_num(self.file.recording.actions(np.array([row]))[0])
        ).observation

    def _place_scene(self, firsts: np.ndarray) -> list[str]:
        """Place arrays one at a time, the most helpful first, and return their names."""
        recording, names = self.file.recording, list[str]()
        observations = recording.fetch("observation", firsts)
        guesses = np.array([self.fitter.nearest(each)[0] for each in observations])

        def error(placements: list[Placement]) -> float:
            stored = self.read(firsts, placements)
            seen = [self.env.observe(each) for each in np.where(np.isnan(stored), guesses, stored)]
            return float(np.nan_to_num(np.abs(seen - observations), nan=1e9).sum())

        while options := list(self._scene_options()):
            errors = [error([*self.placements, each]) for each in options]
            if min(errors) > 0.9 * error(self.placements) - 1e-6:
                break
            self.placements.append(best := options[int(np.argmin(errors))])
            names.append(quoted(best.role.removeprefix(SCENE)))
        return list(dict.fromkeys(names))

    def _scene_options(self) -> Iterator[Placement]:
        if self.whole:
            return
        placed = {int(entry) for each in self.placements for entry in each.entries}
        for entries in self.env.parts.values():
            if placed & set(entries.tolist()) or not self.fitter.free[entries].any():
                continue
            for role, column in self._columns.items():
                if role.startswith(SCENE) and column.width == len(entries):
                    yield Placement(role, 0, entries)
                elif role == JOINED and column.width <= MOST_JOINED:
                    used = np.zeros(column.width, bool)
                    for each in (each for each in self.placements if each.role == JOINED):
                        used[each.first : each.first + len(each.entries)] = True
                    for first in range(column.width - len(entries) + 1):
                        if not used[first : first + len(entries)].any():
                            yield Placement(role, first, entries)
