"""What replaying a file gave, and that in words."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from demograft.demonstrations.columns import WideColumn
from demograft.demonstrations.recovery.starts import IN_WORDS, NONE
from demograft.demonstrations.repairs import Repair
from demograft.demonstrations.stepping import Simulated
from demograft.simulation.restoring.exactness import Verified


class EpisodeReport(NamedTuple):
    first: int  # the `position` of its first row
    origin: str  # of its start state
    drift: float | None
    replaced: bool  # whether the table holds its replay in the place of its recording
    seed: int | None  # of a reset that is known to give its start


@dataclass(frozen=True)
class Recovered:
    """What replaying a file gave. Arrays have one entry for each row that it then had."""

    positions: np.ndarray  # the `position` of each row
    states: dict[str, WideColumn]  # the task's state columns, NaN where unknown
    outcomes: Simulated
    exact: np.ndarray
    paid_alike: np.ndarray  # whether its reward and success are as recorded, as an exact row's are
    replaced: np.ndarray  # whether the row is of a replay that stands in for its recording
    observation: WideColumn  # the replay's in those rows, and the file's in the others
    episodes: tuple[EpisodeReport, ...]
    state_layout: list[dict[str, Any]] | None  # of the `states`, for the table's metadata
    repairs: tuple[Repair, ...]

    def outcomes_at(self, positions: np.ndarray) -> Simulated:
        return self.outcomes.at(np.searchsorted(self.positions, positions))


def as_repairs(
    episodes: list[EpisodeReport],
    what: str,
    marks: np.ndarray,
    doubts: list[str],
    verified: Verified,
) -> Iterator[Repair]:
    """`what` is the word for the `episodes`, and `marks` says which rows were replaced."""
    size, replaced = len(marks), int(marks.sum())
    origins = Counter(each.origin for each in episodes)
    texts = [
        f"For {count:,} of {len(episodes):,} {what}, {IN_WORDS[origin]}."
        for origin, count in origins.items()
    ]
    if doubts:
        texts.append(
            f"The file does not show all of their starts, as with a hidden goal: {doubts[0]}. "
            "Store seeds that decide the scene, or the states, as `demograft record` does."
        )
    if verified.fault:
        texts.append(verified.fault)
    elif verified.miss:
        texts.append(f"Rows are restored by replay, since {verified.miss}.")
    yield Repair("recover_states", size, " ".join(texts), "warning" if origins[NONE] else "note")
    if replaced:
        drifts = [each.drift or 0.0 for each in episodes if each.replaced]
        text = (
            f"Episodes that this simulator repeats closely but not exactly: {len(drifts):,}, "
            f"with a drift of up to {max(drifts):.2g} standard deviations. The table holds "
            f"their replays, and marks those {replaced:,} rows with observation_simulated."
        )
        yield Repair("adopt_replays", replaced, text)
