"""What a table remembers of each episode: its id, its name in its file, its seed and its drift."""

import numpy as np
import pandas as pd
import pyarrow as pa

from demograft.base.limits import MAX_ROWS
from demograft.demonstrations.examine import AuditResult
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.recovery.starts import as_seed
from demograft.formats.source import BLOCK_ROWS, FILTER_KEYS
from demograft.trajectories.models import MODEL_FILE
from demograft.trajectories.naming import number_in

DRIFT_ROWS, MOST_DRIFT_ROWS = 16_384, 32  # to simulate for the drifts: in a file, in an episode


def episode_ids(recording: Recording, firsts: np.ndarray, free: int) -> np.ndarray:
    """The ids, from `free` upwards, of the episodes that begin at the rows `firsts`.

    A file that numbers its episodes in order keeps its numbers. They only move up where they would
    repeat: after another file's, or after an episode that has lost rows and is now two.
    """
    places, own = np.arange(len(firsts)), _own_numbers(recording, firsts)
    if own is None or (not recording.source.is_own and (np.diff(own) < 0).any()):
        return free + places
    own = own + (free if own[0] < free else 0)
    return np.asarray(np.maximum.accumulate(own - places) + places)


def _own_numbers(recording: Recording, firsts: np.ndarray) -> np.ndarray | None:
    if "episode" not in recording.labels or not len(firsts):
        return None
    names = source_episodes(recording, firsts).to_pylist()
    numbers = [number_in(name) for name in names]
    if None in numbers or len(set(numbers)) < len(set(names)) or max(numbers) > MAX_ROWS:  # type: ignore[type-var,operator]
        return None
    return np.array(numbers, np.int64)


def source_episodes(recording: Recording, firsts: np.ndarray) -> pa.Array:
    """The file's name for each of the episodes that begin at `firsts`, or else its number."""
    if "episode" not in recording.labels:
        return pa.array(np.arange(len(firsts))).cast(pa.string())
    labels, listed = recording.labels["episode"][firsts], recording.source.episode_names
    return pa.array(listed, pa.string()).take(labels) if listed else as_texts(labels)


def episode_seeds(result: AuditResult, firsts: np.ndarray) -> pa.Array:
    """The seed of each episode's reset as text: one that was found to give its start, or else the
    file's own."""
    recording, seeds = result.file.recording, dict[int, object]()
    if "seed" in recording.labels:
        seeds |= enumerate(recording.labels["seed"][firsts].tolist())
    elif (listed := recording.source.episode_seeds) is not None and len(listed) == len(firsts):
        seeds |= enumerate(listed.tolist())
    if result.recovered:
        found = {each.first: each.seed for each in result.recovered.episodes}
        places = enumerate(recording.position[firsts].tolist())
        seeds |= {number: found[at] for number, at in places if found.get(at) is not None}
    if not seeds:
        return pa.nulls(len(firsts), pa.string())
    known = (as_seed(seeds.get(number)) for number in range(len(firsts)))
    return pa.array([None if each is None else str(each) for each in known], pa.string())


def text_columns(recording: Recording) -> list[str]:
    """The columns of text that the file gives its rows. A variant's name comes with its set's."""
    is_varied = {"variant_set", "variant"} <= recording.labels.keys()
    others = [name for name in ("task", MODEL_FILE, FILTER_KEYS) if name in recording.labels]
    return ["variant_set", "variant"] * is_varied + others


def as_texts(labels: np.ndarray) -> pa.Array:
    """Labels of any type as text. An empty one is null."""
    places, distinct = pd.factorize(labels)
    texts = pa.array([_as_text(each) or None for each in distinct.tolist()], pa.string())
    return texts.take(pa.array(places, mask=places < 0))


def _as_text(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def replay_drifts(result: AuditResult, firsts: np.ndarray) -> np.ndarray:
    """How far each episode's replay is from its recording, in standard deviations, or NaN.

    Where each row has a state of its own, this is the mean error of single steps, from rows that
    are spread evenly over the episode.
    """
    file, recording = result.file, result.file.recording
    if recovered := result.recovered.episodes if result.recovered else []:
        begins = [each.first for each in recovered]
        at = np.searchsorted(begins, recording.position[firsts], "right") - 1
        return np.array([each.drift for each in recovered], float)[at]
    if not (file.steps_rows and result.file.consecutive):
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
