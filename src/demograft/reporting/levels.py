"""How well the demonstrators did, to draw beside the learners."""

from typing import NamedTuple

import numpy as np

from demograft.trajectories.naming import first_rows
from demograft.trajectories.reader import Table


class Level(NamedTuple):
    name: str
    value: float
    method: str


def demonstrator_levels(demos: Table, confidence: np.ndarray | None) -> list[Level]:
    """The best level and the average one, as far as the rows tell them."""
    rows = demos.read(["step", "reward", "count", "confidence"])
    reward, limit = rows["reward"].astype(np.float64), demos.task.max_episode_steps
    if np.isnan(reward).any():
        return []
    if rows["step"].any():
        return _of_episodes(demos, rows["step"], reward)
    if limit is None:
        return []

    def level(name: str, chosen: np.ndarray, which: str) -> Level:
        mean = np.average(reward[chosen], weights=rows["count"][chosen])
        return Level(name, limit * mean, f"{limit:,} × the mean one-step reward of {which}")

    levels = [level("all demonstrations", np.ones(len(reward), bool), "all rows")]
    for source, values in (("label", rows["confidence"]), ("confidence", confidence)):
        if values is not None and (values > 0.5).any():
            return [
                level("best demonstrator", values > 0.5, f"the rows with a {source} above 0.5"),
                *levels,
            ]
    return levels


def _of_episodes(demos: Table, step: np.ndarray, reward: np.ndarray) -> list[Level]:
    returns = np.add.reduceat(reward, np.flatnonzero(step == 0))
    names, source = np.unique(
        first_rows(demos, ["source_file"])["source_file"], return_inverse=True
    )
    best = Level("best demonstration", returns.max(), "the highest return of an episode")
    if len(names) > 1:
        means = np.bincount(source, returns) / np.bincount(source)
        best = Level(
            "best demonstrator", means.max(), f"the mean return of {names[means.argmax()]}"
        )
    return [best, Level("all demonstrations", returns.mean(), "the mean return of all episodes")]
