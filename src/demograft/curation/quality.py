"""Quality with no reward and no labels: how well an episode agrees with the others.

Each measure of a fault is compared with its usual value among the better episodes. An episode's
quality falls with the number of standard deviations by which it is worse than that. So it
is no measure of skill: a rare good strategy can score low, and a shared mistake is missed.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from demograft.base.temporary import temporary_folder
from demograft.curation.activity import Activity, measure_activity
from demograft.curation.consensus import consensus
from demograft.curation.duplicates import find_duplicates
from demograft.curation.features import Features
from demograft.curation.residuals import residuals
from demograft.curation.spans import SHORTEST, Spans
from demograft.trajectories.reader import Table

# Measures are logarithms. Their spread counts as at least this, so that a tenth more is no fault.
SMALLEST_SPREAD = 0.12
MOST_GRADED_SPREAD = 0.22  # so that three times the noise of the calmer episodes is always a fault
HALF_AT = 5.0  # standard deviations, at which the quality is 0.5
USUAL_UP_TO = 4.0  # standard deviations, within which an episode joins the better half
ROUNDS = 4  # of choosing the better episodes
FEWEST_COMPARED = 3  # distinct episodes, below which a fault counts half
DUPLICATE_SHARE = 0.05  # of its quality, which a duplicate keeps
FAULTS = {
    "jitter": "its actions are erratic",
    "mismatch": "its actions do not fit its motion",
    "jumps": "its observations jump or shake",
    "disagreement": "it acts unlike the others in similar states",
    "novelty": "it goes where the others do not",
    "pauses": "it pauses for long",
    "start": "it starts unlike the others",
    "ending": "it ends unlike the others",
    "short": "it is much shorter than the others",
    "long": "it is much longer than the others",
}
SHARED_WITHIN = 0.1  # of an episode: how near in stage the ends are, if the task has a common one
MOST_RADIUS = 25  # rows on each side of a row, over which its measures are averaged


class Measure(NamedTuple):
    fault: str  # a key of FAULTS
    values: np.ndarray  # logarithms, of which more is worse; NaN where it does not apply
    graded: bool = False  # less is better however much the episodes differ, as with noise


class Assessment(NamedTuple):
    spans: Spans
    activity: Activity
    duplicate_of: np.ndarray  # for each episode, the place of the one that it repeats, or -1
    faults: dict[str, np.ndarray]  # by key of FAULTS: each episode's standard deviations
    confidence: np.ndarray  # of each row; an episode's quality is the mean of its rows'


def assess(table: Table) -> Assessment:
    """Judge the episodes of `table` from their observations and actions alone."""
    # One thread, so that the last digits do not depend on the number of cores.
    with temporary_folder() as folder, threadpool_limits(1, "blas"):
        return _assess(Features(table, folder / "rows"))


def _assess(features: Features) -> Assessment:
    spans, activity = features.spans, measure_activity(features)
    duplicate_of = find_duplicates(features)
    better = distinct = duplicate_of < 0
    radius = int(np.clip(np.median(spans.length) // 20, 2, MOST_RADIUS))
    of_episodes, of_rows = _measure(features, activity, distinct, radius)
    for turn in range(ROUNDS):
        faults: dict[str, np.ndarray] = {}
        for each in of_episodes:
            excess = _excess(each, better, wary=turn == 0)
            faults[each.fault] = np.maximum(faults.get(each.fault, excess), excess)
        badness = _badness(faults.values())
        better = distinct & (badness <= max(np.median(badness[distinct]), USUAL_UP_TO * (turn > 0)))

    if distinct.sum() < FEWEST_COMPARED:  # two episodes do not show how much sound ones differ
        badness = badness / 2
    whole = (_quality(badness) * np.where(distinct, 1, DUPLICATE_SHARE))[spans.episode]
    usual = better[spans.episode]
    stretch = _quality(_badness(_excess(each, usual) for each in of_rows))
    stretch = stretch * (1 - spans.smoothed(activity.paused, radius) / 2)
    # A hard stretch of a sound episode is part of the task, so it counts against its rows only as
    # far as the episode is in doubt.
    confidence = whole * (1 - (1 - stretch) * np.sqrt(1 - whole))
    return Assessment(spans, activity, duplicate_of, faults, confidence.astype(np.float32))


def _excess(each: Measure, usual: np.ndarray, wary: bool = False) -> np.ndarray:
    """By how many robust standard deviations each value exceeds the `usual` ones. NaN is −∞.

    If `wary`, up to half of the usual ones may be bad, so only the lower half of them is used.
    """
    known = each.values[usual & ~np.isnan(each.values)]
    if not len(known):
        return np.full(len(usual), -np.inf, np.float32)
    # In a normal distribution, the outer two of these quantiles are one standard deviation apart.
    low, centre, high = np.quantile(known, [0.1, 0.39, 0.39] if wary else [0.31, 0.5, 0.69])
    spread = np.hypot(high - low, SMALLEST_SPREAD)
    if each.graded:
        centre, spread = low, min(spread, MOST_GRADED_SPREAD)
    excess = (each.values - centre) / spread
    return np.where(np.isnan(excess), -np.inf, excess).astype(np.float32)


def _badness(faults: Iterable[np.ndarray]) -> np.ndarray:
    """A norm of the faults, which the worst one leads. A merit hardly makes up for a fault."""
    return np.float_power(sum(np.float_power(np.logaddexp(0, each), 3) for each in faults), 1 / 3)


def _quality(badness: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.float_power(badness / HALF_AT, 4))


def _measure(
    features: Features, activity: Activity, distinct: np.ndarray, radius: int
) -> tuple[list[Measure], list[Measure]]:
    """What can be wrong with each episode, and with the rows within `radius` of each row.

    `distinct` marks the episodes that repeat no earlier one.
    """
    spans = features.spans
    by_row = residuals(features, ~activity.idle) | consensus(features, distinct)
    stage = by_row.pop("stage", None)
    local = {name: spans.smoothed(values, radius) for name, values in by_row.items()}

    # Where some episodes fall and others last to the time limit, lasting is no fault.
    lasted, length = ~spans.terminated & spans.terminated.any(), _log(spans.length, 0)
    course = [(name, _log(spans.highest(values))) for name, values in local.items()] + [
        ("pauses", _log(spans.mean(activity.idle), 0.1)),
        ("pauses", _log(spans.mean(activity.paused), 0.15)),
        ("short", -length),
        ("long", np.where(lasted, np.nan, length)),
    ]
    if "jumps" in by_row:
        course.append(("jumps", _log(spans.highest(by_row["jumps"]))))
    if stage is not None:
        for name, rows, due in (("start", spans.first, 0), ("ending", spans.last, 1)):
            course.append((name, _log(local["novelty"][rows], 0.2)))
            # A gait ends in any phase of its stride, which is no fault.
            if np.quantile(astray := np.abs(stage[rows] - due), 0.25) < SHARED_WITHIN:
                course.append((name, _log(astray, 0.2)))

    episodes = [Measure(name, _log(spans.mean(x)), name == "jitter") for name, x in by_row.items()]
    episodes += [Measure(name, np.where(spans.length < SHORTEST, np.nan, x)) for name, x in course]
    return episodes, [Measure(name, _log(values)) for name, values in local.items()]


def _log(values: np.ndarray, added: float = 0.02) -> np.ndarray:
    """What is `added` keeps two small values from making a large ratio."""
    return np.log(values + added, dtype=np.float32)
