"""Which rows of the repaired files become rows of the table."""

from dataclasses import dataclass

import numpy as np

from demograft.demonstrations.inspection import Inspection


@dataclass(frozen=True)
class RowSelection:
    """The table rows of one file. Each array has an entry for each of them."""

    rows: np.ndarray  # of the recording
    last: np.ndarray  # of its episode
    count: np.ndarray
    confidence: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        """The place of each episode's first row."""
        return np.flatnonzero(np.roll(self.last, 1))


def all_rows(file: Inspection) -> RowSelection:
    recording = file.recording
    rows = np.arange(recording.rows, dtype=np.int32)
    return RowSelection(rows, recording.ends, recording.count, recording.confidence)


def distinct_rows(files: list[Inspection]) -> list[RowSelection]:
    """One row for each distinct row of all these files, at its first place, with its mean label."""
    if not files:
        return []
    recordings = [each.recording for each in files]
    hashes = np.concatenate([each.scan.hashes for each in files])
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    count = np.concatenate([each.count for each in recordings])
    label = np.concatenate([each.confidence for each in recordings])
    labelled = np.bincount(group, count * ~np.isnan(label))
    total = np.bincount(group, count * np.nan_to_num(label).astype(np.float64))
    confidence = np.divide(total, labelled, out=np.full(len(first), np.nan), where=labelled > 0)
    counts, first = np.bincount(group, count), np.sort(first)
    selections, offset = [], 0
    for recording in recordings:
        own = first[(offset <= first) & (first < offset + recording.rows)]
        selections.append(
            RowSelection(
                own - offset, np.ones(len(own), bool), counts[group[own]], confidence[group[own]]
            )
        )
        offset += recording.rows
    return selections
