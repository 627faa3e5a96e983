"""A table's rows as the writers take them: whole episodes, with the recorded or the simulated
values, with a mark on whatever is simulated, with any scores as their confidence, and for
imitation with a teacher's action in the place of the noisy one that was executed."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, Literal

import numpy as np
from gymnasium.spaces import Box, Dict

from demograft.base import spaces
from demograft.base.progress import log, progress
from demograft.base.spec import TaskSpec
from demograft.formats.source import EXECUTED, FLAT_STATES, MARKS
from demograft.formats.writers.cameras import Camera
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import (
    RECORDED,
    RECORDED_PARTS,
    RECORDED_SIZE,
    STATE_COLUMNS,
    Rows,
    concatenate,
    take,
)

ALWAYS = ("episode_id", "step", "observation", "action", "terminated", "truncated")
VARIANT = ("variant_set", "variant")
TEACHER = "teacher_action"
# What other formats have no place of their own for, and keep beside their usual arrays.
FURTHER = (
    *STATE_COLUMNS,
    "confidence",
    "count",
    "success",
    "timestamp",
    *VARIANT,
    *MARKS,
    EXECUTED,
    TEACHER,
)
WHERE_KNOWN = ("reward", "final_observation", *FURTHER, "seed")


@dataclass
class Survey:
    """What a writer must know of all the rows before it writes the first."""

    known: Counter[str] = field(default_factory=Counter)  # column → rows in which it says something
    is_complete: bool = True  # every episode has its final observation
    lowest_action: Any = np.inf
    highest_action: Any = -np.inf
    latest: float = 0.0  # timestamp


@dataclass
class Exported:
    table: Table
    values: Literal["recorded", "simulated"] = "recorded"
    scores: np.ndarray | None = None
    kept: np.ndarray | None = None  # a mask of the episodes, unless all are written
    state: list[int] | None = None  # the observation's columns that a robot would know
    # Whether the action is a label to clone. If not, it is the one that leads to the next row.
    imitates: bool = False
    cameras: list[Camera] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.task, self.origin = self.table.task, self.table.metadata.origin
        # Whether the observations are a file's, and laid out as in another version of the task.
        self.has_other_parts = self.values == "recorded" and RECORDED_SIZE in self.origin
        if self.has_other_parts:
            whole = [("", self.origin[RECORDED_SIZE])]
            self.split_observations(self.origin.get(RECORDED_PARTS) or whole)

    def split_observations(self, parts: Iterable[tuple[str, int]]) -> None:
        """Write them in parts of these names and widths. A part with no name is the whole."""
        boxes = [(name, Box(-np.inf, np.inf, (width,))) for name, width in parts]
        space = spaces.to_json(Dict(boxes) if boxes[0][0] else boxes[0][1])
        self.task = TaskSpec.model_validate(self.task.model_dump() | {"observation_space": space})

    @cached_property
    def _edges(self) -> np.ndarray:
        """The first row of each of the table's episodes, and then its number of rows."""
        return np.append(np.flatnonzero(self.table.read(["step"])["step"] == 0), self.table.rows)

    @cached_property
    def episodes(self) -> list[range]:
        """The table's rows in each episode that is written."""
        spans = (range(*each) for each in pairwise(self._edges.tolist()))
        return list(spans if self.kept is None else compress(spans, self.kept))

    @cached_property
    def count(self) -> int:
        """Of the rows that are written."""
        return self.table.rows if self.kept is None else int(np.diff(self._edges)[self.kept].sum())

    @cached_property
    def survey(self) -> Survey:
        survey = Survey()
        for batch in self._chosen(["action", "terminated", "truncated", *WHERE_KNOWN]):
            for name in batch.keys() & WHERE_KNOWN:
                survey.known[name] += int(_says_something(name, batch[name]).sum())
            ends = batch["terminated"] | batch["truncated"]
            survey.is_complete &= not np.isnan(batch["final_observation"][ends]).any()
            survey.lowest_action = np.fmin(survey.lowest_action, batch["action"].min(axis=0))
            survey.highest_action = np.fmax(survey.highest_action, batch["action"].max(axis=0))
            survey.latest = np.nanmax(np.abs(batch.get("timestamp", 0)), initial=survey.latest)
        self._announce(survey.known)
        return survey

    def _announce(self, known: Counter[str]) -> None:
        if known[EXECUTED]:
            log.info("The action is the teacher's. The one that moved the task is %s.", EXECUTED)
        if known["count"]:
            log.info("Repeated rows are written once, with their count.")
        is_replay = known["observation_simulated"] and FLAT_STATES not in self.origin
        if self.values == "recorded" and is_replay:
            log.warning(
                "%s: %s rows are a replay, and the table has not kept the observations and rewards "
                "that it replaced. To export those, load the original files again.",
                self.table.path, f"{known['observation_simulated']:,}",
            )  # fmt: skip
        why = ", since the table has no recorded one" if self.values == "recorded" else ""
        for mark in (mark for mark in MARKS if known[mark]):
            text = f"The {MARKS[mark].replace('_', ' ')} of {known[mark]:,} rows is simulated{why}."
            log.warning("%s They are marked as %s.", text, mark)

    @cached_property
    def columns(self) -> list[str]:
        """Those that say something."""
        unused = {name for name in WHERE_KNOWN if not self.survey.known[name]}
        if self.table.metadata.kind == "rollouts":  # whose states may be on row 0 only
            unused |= {name for name in STATE_COLUMNS if self.survey.known[name] < self.count}
        return [*ALWAYS, *(name for name in WHERE_KNOWN if name not in unused)]

    @property
    def about(self) -> dict[str, Any]:
        """What the arrays cannot say of themselves, for formats that have room for it."""
        said = {name: each for name, each in self.origin.items() if name in ("fps", "value_names")}
        return {"values": self.values, **said}

    def _chosen(self, columns: Sequence[str]) -> Iterator[Rows]:
        """The table's batches with the chosen values, in those of the `columns` that it has."""
        wanted = {*columns, *MARKS, *(RECORDED.values() if self.values == "recorded" else ())}
        wanted |= {TEACHER} if "action" in columns else set()
        stored = [name for name in self.table.columns if name in wanted]
        for batch in self.table.batches(stored, numbered=True):
            if self.kept is not None:
                batch = take(batch, self.kept[self._edges.searchsorted(batch["row"], "right") - 1])
            if not len(rows := batch.pop("row")):
                continue
            if self.scores is not None:
                batch["confidence"] = self.scores[rows]
            batch |= {mark: batch[mark].astype(bool) for mark in batch.keys() & MARKS}
            for name in batch.keys() & {"success", "recorded_success"}:
                batch[name] = batch[name].astype(np.float32)  # so that a null is NaN
            for name in batch.keys() & {*VARIANT, "seed"}:
                batch[name] = np.where(batch[name].astype(bool), batch[name], "")
            if self.values == "recorded":
                self._put_back_recorded(batch)
            if self.imitates and TEACHER in batch:
                executed, meant = batch["action"], batch.pop(TEACHER)
                is_taught = _says_something(TEACHER, meant)  # Rows of other files may be merged in.
                meant = _where(is_taught, meant, executed) if meant.size else executed
                batch |= {"action": meant, EXECUTED: executed}
            yield {name: batch[name] for name in columns if name in batch}

    def _put_back_recorded(self, batch: Rows) -> None:
        replayed, is_recorded = batch.get("observation_simulated"), {}
        if self.has_other_parts:
            # The file has another version's columns, and none of the table's own values fit those.
            unknown = np.full_like(batch["recorded_observation"], np.nan)
            batch |= {"observation": unknown, "final_observation": unknown}
            batch["final_observation_simulated"] = np.zeros(len(unknown), bool)
        for name, column in ((k, v) for k, v in RECORDED.items() if v in batch):
            is_recorded[name] = _says_something(name, batch[column])
            if name in batch:
                batch[name] = _where(is_recorded[name], batch[column], batch[name])
            if (mark := f"{name}_simulated") in batch:
                batch[mark] = batch[mark] & ~is_recorded[name]
        if replayed is None or "observation" not in is_recorded or FLAT_STATES in self.origin:
            return
        replayed = replayed & is_recorded["observation"]
        # The rest of a replay has drifted from the recording, and does not belong beside it.
        stale = dict.fromkeys(STATE_COLUMNS, replayed)
        if "success" not in is_recorded:
            stale["success"] = replayed
        stale["final_observation"] = replayed & batch["final_observation_simulated"]
        batch["final_observation_simulated"] &= ~replayed
        batch |= {k: _where(rows, np.nan, batch[k]) for k, rows in stale.items() if k in batch}

    def batches(self, columns: Sequence[str]) -> Iterator[Rows]:
        """Batches that end where an episode does. `columns` has to include "step"."""
        is_judged = "success" in columns and self.survey.known["success"] == self.count
        pending: list[Rows] = []
        with progress("Exporting (rows)", self.count) as advance:
            for batch in self._chosen(columns):
                batch |= {"success": batch["success"] == 1} if is_judged else {}
                starts = np.flatnonzero(batch["step"] == 0)
                if len(starts) and (pending or starts[-1]):
                    yield concatenate([*pending, take(batch, slice(starts[-1]))])
                    pending = []
                pending.append(take(batch, slice(starts[-1] if len(starts) else 0, None)))
                advance(len(batch["step"]))
        yield concatenate(pending)

    def flat_values(self, *more: str) -> Iterator[Rows]:
        """`batches` for formats that hold a discrete choice as its value, and not as its index."""
        observation, action = map(spaces.first_choices, (self.task.observations, self.task.actions))
        starts = {"observation": observation, "final_observation": observation, "action": action}
        starts |= dict.fromkeys((EXECUTED, TEACHER), action)
        for batch in self.batches([*self.columns, *more]):
            yield batch | {k: batch[k] + np.float32(v) for k, v in starts.items() if k in batch}

    def transitions(self, name: str, *more: str) -> Iterator[Rows]:
        """`flat_values` with each row's "next_observation" in place of the final ones, if all are
        known. `name` is the format's word for those."""
        if not self.survey.is_complete:
            log.warning("%s is left out: some episodes' final observation is unknown.", name)
        for batch in self.flat_values(*more):
            if self.survey.is_complete:
                ends = batch["terminated"] | batch["truncated"]
                following = np.roll(batch["observation"], -1, axis=0)
                batch["next_observation"] = _where(ends, batch.pop("final_observation"), following)
            yield batch


def _says_something(name: str, values: np.ndarray) -> np.ndarray:
    """Which rows of a column differ from what a reader would assume without it."""
    if name == "count":
        return np.asarray(values != 1)
    if values.dtype.kind != "f":  # text or a mark
        return values.astype(bool)
    return ~np.isnan(values.reshape(len(values), -1)[:, :1]).all(axis=1)


def _where(rows: np.ndarray, chosen: Any, others: np.ndarray) -> np.ndarray:
    return np.where(rows[:, None] if others.ndim > 1 else rows, chosen, others)


def by_episode(batches: Iterator[Rows]) -> Generator[Rows]:
    for batch in batches:
        edges = [*np.flatnonzero(batch["step"] == 0), len(batch["step"])]
        yield from (take(batch, slice(start, stop)) for start, stop in pairwise(edges))
