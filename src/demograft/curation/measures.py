"""Measures of what can be wrong with an episode. Each is a logarithm, and more is worse."""

from typing import NamedTuple

import numpy as np

from demograft.curation.activity import Activity
from demograft.curation.consensus import consensus
from demograft.curation.features import Features
from demograft.curation.residuals import residuals
from demograft.curation.spans import SHORTEST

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
    values: np.ndarray  # by episode; NaN where it does not apply
    graded: bool = False  # less is better however much the episodes differ, as with noise


class Measures(NamedTuple):
    episodes: list[Measure]
    rows: list[np.ndarray]  # each averaged over a short stretch
    paused: np.ndarray  # the share of the rows in that stretch


def measure(features: Features, activity: Activity, distinct: np.ndarray) -> Measures:
    """`distinct` marks the episodes that repeat no earlier one."""
    spans = features.spans
    by_row = residuals(features, ~activity.idle) | consensus(features, distinct)
    stage = by_row.pop("stage", None)
    radius = int(np.clip(np.median(spans.length) // 20, 2, MOST_RADIUS))
    local = {name: spans.smoothed(values, radius) for name, values in by_row.items()}

    # Where some episodes fall and others last to the time limit, lasting is no fault.
    lasted, length = ~spans.terminated & spans.terminated.any(), np.log(spans.length)
    # What is added before a logarithm keeps two small values from making a large ratio.
    course = [(name, _log(spans.highest(values))) for name, values in local.items()] + [
        ("pauses", np.log(spans.mean(activity.idle) + 0.1)),
        ("pauses", np.log(spans.mean(activity.paused) + 0.15)),
        ("short", -length),
        ("long", np.where(lasted, np.nan, length)),
    ]
    if "jumps" in by_row:
        course.append(("jumps", _log(spans.highest(by_row["jumps"]))))
    if stage is not None:
        for name, rows, due in (("start", spans.first, 0), ("ending", spans.last, 1)):
            course.append((name, np.log(local["novelty"][rows] + 0.2)))
            # A gait ends in any phase of its stride, which is no fault.
            if np.quantile(astray := np.abs(stage[rows] - due), 0.25) < SHARED_WITHIN:
                course.append((name, np.log(astray + 0.2)))

    episodes = [Measure(name, _log(spans.mean(x)), name == "jitter") for name, x in by_row.items()]
    episodes += [Measure(name, np.where(spans.length < SHORTEST, np.nan, x)) for name, x in course]
    paused = spans.smoothed(activity.paused, radius)
    return Measures(episodes, [_log(each) for each in local.values()], paused)


def _log(distances: np.ndarray) -> np.ndarray:
    return np.log(distances + 0.02)
