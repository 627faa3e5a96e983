"""The report's table of the demonstrations' episodes, and what each selection dropped."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import reading
from demograft.curation.listing import LOW, Listing
from demograft.curation.select import IS_HELD_OUT
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import SELECTION

MOST_EPISODES = 1000  # in the table; of more, it shows the worst
POINTS = 60  # of the plot along an episode


@dataclass(frozen=True)
class Curation:
    episodes: list[dict[str, Any]]  # as `episodes` gives them, with `along` and `fate`
    total: int
    low: int  # how many have a poor quality
    is_scored: bool  # whether the quality is that of the project's scores
    selections: dict[str, dict[str, Any]]  # the notes of each


def gather_curation(demos: Table, scores: Path | None, selections: dict[str, Path]) -> Curation:
    """The table is empty for unordered rows, which have no episodes to speak of."""
    notes = {}
    for name, folder in selections.items():
        with reading(folder / SELECTION, "JSON"):
            notes[name] = json.loads((folder / SELECTION).read_bytes())
    if not demos.read(["step"])["step"].any():
        return Curation([], 0, 0, False, notes)
    listing, rows = Listing(demos, scores), []
    shown = set(np.argsort(listing.quality, kind="stable")[:MOST_EPISODES].tolist())
    dropped = {k: {e["episode_id"]: e["reason"] for e in v["dropped"]} for k, v in notes.items()}
    for place, each in enumerate(listing.records()):
        if place in shown:
            own = listing.confidence[listing.spans.first[place] :][: each["length"]]
            rows.append(each | {"along": _along(own), "fate": _fate(each["episode_id"], dropped)})
    low = int((listing.quality < LOW).sum())
    return Curation(rows, len(listing.spans), low, scores is not None, notes)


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
