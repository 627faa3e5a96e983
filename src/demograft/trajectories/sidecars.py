"""Small Parquet files beside a table: scores, and summaries by start state, episode or variant."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from demograft.base.errors import DemograftError, reading
from demograft.base.hashing import hash_rows
from demograft.base.outputs import write_bytes
from demograft.base.paths import for_arrow
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import COLUMNS, Rows, decode_metadata, encode_metadata, to_numpy
from demograft.trajectories.writer import encode

STARTS, EPISODES, VARIANTS = "_starts.parquet", "_episodes.parquet", "_variants.parquet"
SCENES, AUDIT = "_scenes.parquet", "_audit.json"
SCORES, SELECTION, HELD_OUT = "_scores.parquet", "_selection.json", "_held_out"  # of `select`
# A selection has the hash of the table that it first came from and, if trimmed, its steps there.
SELECTED_FROM, ORIGINAL_STEP = "selected_from", "original_step"
RECORD_TYPES = {  # of the values that may be null or empty throughout
    **{name: COLUMNS[name] for name in ("variant_set", "success", "context")},
    **dict.fromkeys(("label", "crippled"), pa.list_(pa.string())),
    "success_rate": pa.float64(),
}


def write_sidecar(path: Path, kind: str, rows: Rows, **about: Any) -> None:
    write_bytes(path, encode(rows, encode_metadata({"kind": kind, **about})))


def write_records(path: Path, kind: str, records: list[dict[str, Any]]) -> None:
    """A record for each row, all with the same keys."""
    columns = {}
    for name in records[0]:
        due = RECORD_TYPES.get(name.partition(".")[0])
        columns[name] = pa.array([each[name] for each in records], due)
    write_sidecar(path, kind, columns)


def read_sidecar(path: Path, kind: str, columns: Sequence[str] | None = None) -> Rows:
    """With `columns`, only those of them that it has."""
    with reading(path, f"a Parquet file of {kind}"):
        table = pq.read_table(for_arrow(path))
        if (decode_metadata(table.schema, path) or {}).get("kind") != kind:
            raise DemograftError(f"{path}: is not a file of {kind} made by demograft.")
        return {
            name: to_numpy(table[name])
            for name in table.column_names
            if columns is None or name in columns
        }


def read_starts(rollouts: Table, demos: Table) -> Rows:
    """The start states of `rollouts`, which have to be rows of `demos`."""
    starts, found = read_sidecar(rollouts.path / STARTS, "starts"), []
    for batch in demos.batches(["observation", "action"], numbered=True):
        chosen = np.isin(batch["row"], starts["row"])
        found.append(hash_rows(batch["observation"][chosen], batch["action"][chosen]))
    if not np.array_equal(np.concatenate(found), starts["row_hash"]):
        raise DemograftError(
            f"{rollouts.path}: branches from other demonstrations than {demos.path}. Augment those."
        )
    return starts


def read_labels(demos: Table) -> np.ndarray:
    """Each row's label, or NaN."""
    labels = demos.read(["confidence"])["confidence"].astype(np.float64)
    if np.isnan(labels).all():
        raise DemograftError(
            f"{demos.path}: has no labels. Load it with --confidence, or score it by rollouts."
        )
    return labels


def scores_origin(path: Path) -> tuple[list[str], int]:
    """What the scores were given, and the simulator steps behind them. A user's own are labels."""
    with reading(path, "a Parquet file of scores"):
        about = _about(path)
        return list(about.get("given", ["labels"])), int(about.get("augmentation_steps", 0))


def scores_know_nothing(path: Path) -> str | None:
    """Why `score` could not tell the rows apart and gave each a 1, or None if it could."""
    return _about(path).get("knows_nothing")


def _about(path: Path) -> dict[str, Any]:
    """The metadata of a scores file. A user's own has none."""
    with reading(path, "a Parquet file of scores"):
        return decode_metadata(pq.read_schema(for_arrow(path)), path) or {}


def read_score_rows(path: Path) -> tuple[Rows, str | None]:
    """A scores file's columns, and the hash of the demonstrations that it says it scores."""
    with reading(path, "a Parquet file with episode_id, step and confidence"):
        table = pq.read_table(for_arrow(path), columns=["episode_id", "step", "confidence"])
        about = decode_metadata(table.schema, path) or {}
        scores = {name: to_numpy(table[name]) for name in table.column_names}
        confidence = scores["confidence"].astype(np.float32)
    if not (np.all((confidence >= 0) & (confidence <= 1)) and confidence.any()):
        raise DemograftError(f"{path}: each confidence must be from 0 to 1, and not all 0.")
    return scores | {"confidence": confidence}, about.get("inputs", {}).get("demos")


def read_scores(path: Path, demos: Table) -> np.ndarray:
    """The confidence of each row of `demos`, from `score` or from the user's own Parquet file.

    A selection also takes the scores of the table that it came from.
    """
    scores, scored = read_score_rows(path)
    wanted, fits = demos.read(["episode_id", "step"]), len(scores["confidence"]) == demos.rows
    source = demos.metadata.inputs.get(SELECTED_FROM)
    if source and not fits and (scored == source or not _about(path)):
        fits = True
        if ORIGINAL_STEP in demos.columns:
            wanted["step"] = demos.read([ORIGINAL_STEP])[ORIGINAL_STEP]
    rows = locate(scores, wanted)
    if not fits or (rows < 0).any():
        raise DemograftError(f"{path}: does not score the rows of {demos.path}. Score them again.")
    return scores["confidence"][rows]


def locate(rows: Mapping[str, np.ndarray], wanted: Mapping[str, np.ndarray]) -> np.ndarray:
    """The index in `rows` of each (episode_id, step) of `wanted`, or -1."""
    keys, targets = (
        (each["episode_id"].astype(np.int64) << 31) + each["step"] for each in (rows, wanted)
    )
    if not len(keys):
        return np.full(len(targets), -1)
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys, targets, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[found] == targets, found, -1)
