"""A table of demonstrations that is on disk while its episodes are still being played."""

from pathlib import Path

import numpy as np

from demograft.base.outputs import add_file
from demograft.base.progress import log
from demograft.simulation.restoring.exactness import verify
from demograft.simulation.restoring.replays import Episode
from demograft.simulation.snapshots.layout import COLUMN
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table, list_parts
from demograft.trajectories.schema import Metadata, Rows, concatenate, take
from demograft.trajectories.writer import encode


class GrowingTable:
    """Each `add` writes a part, with states that are checked to restore its rows. The table is the
    folder `within` the output `out`, whose lock the caller holds.

    An episode may show more of what the task's state consists of, as at its first grasp. The
    earlier parts are then written anew, one by one, and `align` finishes that if it was cut short.
    """

    def __init__(self, task: Task, about: Metadata, out: Path, kind: str, within: str = "") -> None:
        self.folder, self._about, self._task = out / within, about, task
        self._out, self._kind, self._within = out, kind, within

    def add(self, rows: Rows) -> None:
        """`rows` are whole episodes, numbered after all others, with states as `about` says."""
        before = self._task
        self._write(f"part-{rows['episode_id'][0]:06d}.parquet", rows, self._about)
        if self._task is not before:
            self.align()

    def align(self) -> None:
        """Give every part the latest layout of states."""
        for part in map(Table, list_parts(self.folder)):
            if part.metadata.state_layout != (before := self._task).state_layout:
                self._write(part.path.name, part.read(part.columns), part.metadata)
                if self._task is not before:
                    return self.align()
        return None

    def _write(self, name: str, rows: Rows, made_with: Metadata) -> None:
        if not self._task.state_is_whole:
            rows = self._verified(rows, made_with)
        about = self._about.model_copy(update={"state_layout": self._task.state_layout})
        add_file(self._out, self._kind, Path(self._within, name), encode(rows, about.encode()))

    def _verified(self, rows: Rows, made_with: Metadata) -> Rows:
        task, size = self._task, len(rows["step"])
        if COLUMN in rows and rows[COLUMN].size:
            rows = rows | {COLUMN: task.adapt_state(rows[COLUMN], made_with.state_layout)}
        missing = [name for name in task.state_widths if not np.size(rows.get(name, ()))]
        rows = rows | {name: np.full((size, task.state_widths[name]), np.nan) for name in missing}
        spans = np.split(np.arange(size), np.flatnonzero(rows["step"] == 0)[1:])
        episodes = [take(rows, span) for span in spans]
        found = verify(task, [_episode(task, each) for each in episodes])
        if found.fault:
            log.warning("%s: nothing can branch from some episodes. %s", task.spec.env, found.fault)
        if found.task.state_layout != task.state_layout:
            self._task = found.task
        for each, states in zip(episodes, found.states):
            size, widths = len(each["step"]), found.task.state_widths.items()
            each |= states or {name: np.full((size, width), np.nan) for name, width in widths}
            each["state_exact"] = np.full(size, states is not None)
        return concatenate(episodes)


def as_demonstrations(rows: Rows, task: Task, seeds: np.ndarray, source: str, first: int) -> Rows:
    """Played rows, less what only some policies give, since one table holds them all. `seeds` has
    each row's, and `first` is the number of the rows that this `source` has given before."""
    size = len(rows["step"])
    return {k: each for k, each in rows.items() if k not in ("context", "policy_output")} | {
        "seed": np.array([str(task.gymnasium_seed(each)) for each in seeds.tolist()], object),
        "confidence": np.full(size, np.nan),
        "count": np.ones(size, np.int32),
        "source_file": np.full(size, source, object),
        "source_row": first + np.arange(size),
        "reward_simulated": np.zeros(size, bool),
        "final_observation_simulated": np.zeros(size, bool),
        "state_exact": np.ones(size, bool),
    }


def _episode(task: Task, rows: Rows) -> Episode:
    following = np.vstack([rows["observation"][1:], rows["final_observation"][-1:]])
    ended = rows["reward"], rows["terminated"], rows["success"] == 1
    outcomes = np.where(rows["diverged"][:, None], np.nan, np.column_stack([following, *ended]))
    states = {name: rows[name] for name in task.state_widths}
    return Episode(int(rows["seed"][0]), rows["action"], states, outcomes)
