"""What the report says of the demonstrations: how good they are, and what became of each."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from demograft.base.errors import reading
from demograft.curation.listing import LOW, Listing
from demograft.curation.select import IS_HELD_OUT
from demograft.rollouts.success import demonstrated_rates
from demograft.trajectories.naming import first_rows
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import SELECTION, read_scores, scores_know_nothing

MOST_EPISODES = 1000  # in the table of episodes; of more, it shows the worst
POINTS = 60  # of the plot along an episode


class Level(NamedTuple):
    """A return of the demonstrators, to draw beside the learners'."""

    name: str
    value: float
    method: str

    @property
    def called(self) -> str:
        return f"the {self.name.removeprefix('all ')}"


class Demonstrations:
    """Those in a project's folder `prepared`, with their scores and the named `selections`."""

    def __init__(self, prepared: Path, selections: list[str]) -> None:
        self.table = Table(prepared / "demos", "demonstrations")
        self.rows = self.table.read(["step", "reward", "count", "confidence"])
        self.success = demonstrated_rates(self.table)
        # The scores of each row, and the reason if they know nothing, or else their file.
        self.confidence = self.scores_know_nothing = self.scores = None
        if (path := prepared / "scores/scores.parquet").exists():
            self.confidence = read_scores(path, self.table)
            self.scores_know_nothing = scores_know_nothing(path)
            self.scores = None if self.scores_know_nothing else path
        self.selections: dict[str, dict[str, Any]] = {}  # the notes of each
        for name in selections:
            with reading(notes := prepared / f"demos.{name}" / SELECTION, "JSON"):
                self.selections[name] = json.loads(notes.read_bytes())

    @property
    def count(self) -> int:
        """Of episodes. Unordered rows have none."""
        return int((self.rows["step"] == 0).sum()) if self.rows["step"].any() else 0

    @property
    def overlong(self) -> int:
        """How many go on beyond the time limit that the policies have."""
        return int((self.rows["step"] == self.table.task.max_episode_steps).sum())

    def levels(self) -> list[Level]:
        """The best level and the average one, as far as the rows tell them."""
        reward, limit = self.rows["reward"].astype(np.float64), self.table.task.max_episode_steps
        if np.isnan(reward).any():
            return []
        if self.rows["step"].any():
            return self._of_episodes(reward)
        if limit is None:
            return []

        def level(name: str, chosen: np.ndarray | slice, which: str) -> Level:
            mean = np.average(reward[chosen], weights=self.rows["count"][chosen])
            return Level(name, limit * mean, f"{limit:,} × the mean one-step reward of {which}")

        average = level("all demonstrations", slice(None), "all rows")
        for source, values in (("label", self.rows["confidence"]), ("confidence", self.confidence)):
            if values is not None and (values > 0.5).any():
                which = f"the rows with a {source} above 0.5"
                return [level("best demonstrator", values > 0.5, which), average]
        return [average]

    def _of_episodes(self, reward: np.ndarray) -> list[Level]:
        returns = np.add.reduceat(reward, np.flatnonzero(self.rows["step"] == 0))
        files = first_rows(self.table, ["source_file"])["source_file"]
        names, file = np.unique(files, return_inverse=True)
        best = Level("best demonstration", returns.max(), "the highest return of an episode")
        if len(names) > 1:
            means = np.bincount(file, returns) / np.bincount(file)
            method = f"the mean return of {names[means.argmax()]}"
            best = Level("best demonstrator", means.max(), method)
        average = Level("all demonstrations", returns.mean(), "the mean return of all episodes")
        only = Level("demonstration", returns[0], "the sum of its rewards")
        return [best, average] if len(returns) > 1 else [only]

    def episodes(self) -> dict[str, Any] | None:
        """The table of episodes: its `rows`, the `total` of episodes, and how many of them have a
        `low` quality. It takes two episodes to compare them."""
        if self.count < 2:
            return None
        listing, rows = Listing(self.table, self.scores), []
        shown = set(np.argsort(listing.quality, kind="stable")[:MOST_EPISODES].tolist())
        dropped = {
            name: {each["episode_id"]: each["reason"] for each in notes["dropped"]}
            for name, notes in self.selections.items()
        }
        for place, each in enumerate(listing.records()):
            if place in shown:
                along = _along(listing.confidence[listing.spans.first[place] :][: each["length"]])
                rows.append(each | {"along": along, "fate": _fate(each["episode_id"], dropped)})
        low = int((listing.quality < LOW).sum())
        return {"rows": rows, "total": len(listing.spans), "low": low}


def _fate(episode: int, dropped: dict[str, dict[int, str]]) -> str:
    """What the selections did with an episode, or nothing if all of them kept it."""
    reasons = {name: found[episode] for name, found in dropped.items() if episode in found}
    if set(reasons.values()) == {IS_HELD_OUT}:
        return "held out"
    return f"dropped from {', '.join(reasons)}" if reasons else ""


def _along(confidence: np.ndarray) -> str:
    """An SVG polygon's points in a box of 100 × 100: the area under the episode's confidence."""
    means = [each.mean() for each in np.array_split(confidence, min(POINTS, len(confidence)))]
    heights = np.interp(np.linspace(0, 1, POINTS), np.linspace(0, 1, len(means)), means)
    line = (f"{x:.0f},{100 * (1 - y):.0f}" for x, y in zip(np.linspace(0, 100, POINTS), heights))
    return f"0,100 {' '.join(line)} 100,100"
