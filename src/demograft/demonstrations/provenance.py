"""What a table remembers of each episode: its id, its name in its file, and its replay drift."""

import numpy as np
import pandas as pd
import pyarrow as pa

from demograft.demonstrations.examine import Examined
from demograft.demonstrations.recording import Recording
from demograft.formats.source import BLOCK_ROWS

DRIFT_ROWS, MOST_DRIFT_ROWS = 16_384, 32  # to simulate for the drifts: in a file, in an episode


def episode_ids(recording: Recording, firsts: np.ndarray, free: int) -> np.ndarray:
    """The ids, from `free` upwards, of the episodes that begin at the rows `firsts`.

    One of our own tables keeps its ids. They only move up where they would repeat: after another
    file's, or after an episode that has lost rows in its middle and is now two.
    """
    places = np.arange(len(firsts))
    if not recording.source.is_own or "episode" not in recording.labels:
        return free + places
    own = recording.labels["episode"][firsts]
    if not len(own) or own.dtype.kind not in "iuf" or (own < 0).any():
        return free + places
    own = own.astype(np.int64) + (free if own[0] < free else 0)
    return np.maximum.accumulate(own - places) + places


def source_episodes(recording: Recording, firsts: np.ndarray) -> pa.Array:
    """The file's name for each of the episodes that begin at `firsts`, or else its number."""
    if "episode" not in recording.labels:
        return pa.array(np.arange(len(firsts))).cast(pa.string())
    labels, listed = recording.labels["episode"][firsts], recording.source.episode_names
    return pa.array(listed, pa.string()).take(labels) if listed else as_texts(labels)


def text_columns(recording: Recording) -> list[str]:
    """The columns of text that the file gives its rows. A variant's name comes with its set's."""
    is_varied = {"variant_set", "variant"} <= recording.labels.keys()
    return ["variant_set", "variant"] * is_varied + ["task"] * ("task" in recording.labels)


def as_texts(labels: np.ndarray) -> pa.Array:
    """Labels of any type as text. An empty one is null."""
    places, distinct = pd.factorize(labels)
    texts = pa.array([_as_text(each) or None for each in distinct.tolist()], pa.string())
    return texts.take(pa.array(places, mask=places < 0))


def _as_text(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def replay_drifts(examined: Examined, firsts: np.ndarray) -> np.ndarray:
    """How far each episode's replay is from its recording, in standard deviations, or NaN.

    Where each row has a state of its own, this is the mean error of single steps, from rows that
    are spread evenly over the episode.
    """
    file, recording = examined.file, examined.file.recording
    if recovered := examined.recovery.episodes if examined.recovery else []:
        begins = [each.first for each in recovered]
        at = np.searchsorted(begins, recording.position[firsts], "right") - 1
        return np.array([each.drift for each in recovered], float)[at]
    if not (file.steps_rows and examined.consecutive):
        return np.full(len(firsts), np.nan)
    count = int(np.clip(DRIFT_ROWS // len(firsts), 1, MOST_DRIFT_ROWS))
    lengths = np.diff(firsts, append=recording.rows)
    rows = np.unique(firsts[:, None] + lengths[:, None] * np.arange(count) // count)
    errors = np.concatenate(
        [
            file.distance(file.simulate(block).observation, file.next_observations(block))
            for block in np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS))
        ]
    )
    known = np.isfinite(errors)
    episode = np.searchsorted(firsts, rows[known], "right") - 1
    with np.errstate(invalid="ignore"):
        return np.bincount(episode, errors[known], len(firsts)) / np.bincount(
            episode, minlength=len(firsts)
        )
