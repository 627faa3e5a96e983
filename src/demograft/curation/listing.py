"""`episodes`: a row for each episode of a table, with its quality and the reasons for it."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError, reading
from demograft.base.progress import log
from demograft.curation.quality import FAULTS, FEWEST_COMPARED, assess
from demograft.formats.ratings import read_ratings
from demograft.formats.source import Request
from demograft.rollouts.success import row_success, stored_success
from demograft.trajectories.naming import first_rows
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import RECORDED, Rows
from demograft.trajectories.sidecars import read_scores, scores_know_nothing, scores_origin

LOW = 0.5  # a quality below this is poor
EXPLAINED_BELOW = 0.75  # a reward-free quality below this gets its reasons
NAMED_FROM, MOST_REASONS = 3.0, 3  # standard deviations, from which a further fault is named
AT_ONCE = 10_000


def episodes(table: Path | str, *, scores: Path | str | None = None) -> list[dict[str, Any]]:
    """A dict for each episode of `table`, in order. What is unknown is None.

    `return` is that of the rewards that learners get. Where the file recorded others, their sum is
    `recorded_return`. `success` is at any step, and first at `success_step`.

    `quality` is the mean confidence in `scores`, which is from `score` or is a CSV of ratings.
    Without it, and for an episode that is not rated, it needs no reward and no labels.
    """
    return list(Listing(Table(table), scores).records())


class Listing:
    """The episodes of a table. `confidence` is by row, and the other arrays are by episode."""

    def __init__(self, table: Table, scores: Path | str | None = None) -> None:
        self.table, self.given = table, list[str]()
        wanted = "episode_id", "source_file", "source_episode", "replay_drift"
        self.names = first_rows(table, wanted)
        scored = None if scores is None else self._read(Path(scores))
        self.assessment = assess(table)
        self.spans, self.confidence = self.assessment.spans, self.assessment.confidence
        self._own_quality = self.spans.mean(self.confidence)
        if scored is not None:
            scored = scored if len(scored) == table.rows else scored[self.spans.episode]
            self.confidence = np.where(np.isnan(scored), self.confidence, scored).astype(np.float32)
        elif (self.assessment.duplicate_of < 0).sum() < FEWEST_COMPARED:
            log.warning("%s: has too few episodes to compare, so quality says little.", table.path)
        self.quality = self.spans.mean(self.confidence).round(6)

    def _read(self, path: Path) -> np.ndarray:
        """A confidence for each row or, from ratings, for each episode."""
        with reading(path, "scores"), ExitStack() as resources:
            if path.is_file() and (ratings := read_ratings(Request(path, {}, resources))):
                self.given = ["labels"]
                return ratings.of(self.names["episode_id"], self.names.get("source_episode", ()))
            if path.suffix.lower() in (".csv", ".tsv", ".txt"):
                raise DemograftError(
                    f"{path}: rates no whole episodes. Head its columns episode_id and rating."
                )
        confidence, self.given = read_scores(path, self.table), scores_origin(path)[0]
        if reason := scores_know_nothing(path):
            log.warning("%s: these scores know nothing: %s. Leave them out.", path, reason)
        return confidence

    @cached_property
    def success_step(self) -> np.ndarray:
        """The step at which each episode first succeeds, or -1."""
        return self.spans.first_step(row_success(self.table) == 1)

    def _recorded_returns(self) -> np.ndarray:
        """The file's own return of each episode for which learners get other rewards, or NaN."""
        if (column := RECORDED["reward"]) not in self.table.columns:
            return np.full(len(self.spans), np.nan)
        rows = self.table.read([column, "reward", "reward_simulated"])
        replaced = ~np.isnan(rows[column])
        own = np.where(rows["reward_simulated"] == 1, np.nan, rows["reward"])
        returns = self.spans.total(np.where(replaced, rows[column], own))
        return np.where(self.spans.total(replaced) > 0, returns, np.nan)

    def _columns(self) -> Rows:
        spans, found, unknown = self.spans, self.assessment, np.full(len(self.spans), np.nan)
        success, original = stored_success(self.table)["success_any_step"], found.duplicate_of
        return {
            "episode_id": spans.ids,
            "source_file": self.names.get("source_file", unknown),
            "source_episode": self.names.get("source_episode", unknown),
            "length": spans.length,
            "return": spans.total(self.table.read(["reward"])["reward"]),
            "recorded_return": self._recorded_returns(),
            "success": np.ma.masked_where(np.isnan(success), success > 0),
            "success_step": np.ma.masked_less(self.success_step, 0),
            "replay_drift": self.names.get("replay_drift", unknown),
            "idle_share": spans.mean(found.activity.idle).round(6),
            "saturated_share": spans.mean(found.activity.saturated).round(6),
            "duplicate_of": np.ma.masked_where(original < 0, spans.ids[original]),
            "quality": self.quality,
        }

    def records(self) -> Iterator[dict[str, Any]]:
        """Made a few at a time, since a table of unordered rows has as many episodes as rows."""
        columns = {
            name: np.ma.masked_invalid(each) if each.dtype.kind == "f" else each
            for name, each in self._columns().items()
        }
        for start in range(0, len(self.spans), AT_ONCE):
            lists = (each[start : start + AT_ONCE].tolist() for each in columns.values())
            for place, values in enumerate(zip(*lists), start):
                yield dict(zip(columns, values), reasons=self.reasons(place))

    def reasons(self, place: int) -> list[str]:
        """What is wrong with an episode, worst first."""
        if (original := self.assessment.duplicate_of[place]) >= 0:
            return [f"it repeats episode {self.spans.ids[original]}"]
        found = []
        if self._own_quality[place] < EXPLAINED_BELOW:
            faults = {name: each[place] for name, each in self.assessment.faults.items()}
            worst = sorted(faults, key=faults.__getitem__, reverse=True)[:MOST_REASONS]
            found = [FAULTS[k] for k in worst if k == worst[0] or faults[k] >= NAMED_FROM]
        if self.quality[place] < LOW <= self._own_quality[place]:
            found.insert(0, "its scores are low")
        return found
