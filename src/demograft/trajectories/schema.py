"""The columns and metadata of the trajectory table, and their NumPy form.

In memory, rows are a dict of arrays. A list column is a matrix, and null is NaN.
"""

import json
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from demograft.base.spec import TaskSpec, require_version

FORMAT_VERSION = 1
METADATA_KEY = b"demograft"
# pandas drops all other metadata, but keeps this key's as `DataFrame.attrs` and writes it back.
PANDAS_KEY, PANDAS_ATTRIBUTE = b"PANDAS_ATTRS", "demograft"

Rows = dict[str, np.ndarray]
STATE_COLUMNS = ("qpos", "qvel", "simulator_state")
# Where learners get another value than the file recorded, the recorded one is in this column of the
# same row. It is null wherever the two are the same, and a table with no such row may lack it.
RECORDED = {
    name: f"recorded_{name}"
    for name in ("observation", "action", "reward", "final_observation", "success")
}
# The key in `Metadata.origin` for their width, where a file observed more than the task does.
RECORDED_SIZE = "recorded_observation_size"
RECORDED_PARTS = "recorded_observation_parts"  # and for their [name, width] pairs, if they have any

COLUMNS: dict[str, pa.DataType] = {
    "episode_id": pa.int64(),
    "step": pa.int32(),
    "observation": pa.list_(pa.float32()),
    "action": pa.list_(pa.float32()),
    "teacher_action": pa.list_(pa.float32()),
    "reward": pa.float32(),
    "terminated": pa.bool_(),
    "truncated": pa.bool_(),
    "final_observation": pa.list_(pa.float32()),
    "recorded_observation": pa.list_(pa.float32()),
    "recorded_action": pa.list_(pa.float32()),
    "recorded_reward": pa.float32(),
    "recorded_final_observation": pa.list_(pa.float32()),
    "recorded_success": pa.bool_(),
    "timestamp": pa.float64(),
    "seed": pa.string(),  # of the episode's reset, in decimal digits, since it may exceed 64 bits
    "qpos": pa.list_(pa.float64()),
    "qvel": pa.list_(pa.float64()),
    "simulator_state": pa.list_(pa.float64()),
    "confidence": pa.float32(),
    "count": pa.int32(),
    "source_file": pa.string(),
    "source_row": pa.int64(),
    "source_episode": pa.string(),
    "source_episode_id": pa.int64(),
    "source_step": pa.int32(),
    "reward_simulated": pa.bool_(),
    "final_observation_simulated": pa.bool_(),
    "observation_simulated": pa.bool_(),
    "state_exact": pa.bool_(),
    "replay_drift": pa.float32(),
    "diverged": pa.bool_(),
    "success": pa.bool_(),
    "policy_output": pa.list_(pa.float32()),
    "observation_noise": pa.float64(),
    "noisy_observation": pa.list_(pa.float32()),
    "variant_set": pa.string(),
    "variant": pa.string(),
    "task": pa.string(),
    "context": pa.list_(pa.float32()),
}


class Metadata(BaseModel):
    """What every part of a table says about the whole."""

    kind: Literal["demonstrations", "rollouts", "episodes"]
    task: TaskSpec
    inputs: dict[str, str] = {}  # name → SHA-256
    settings: dict[str, Any] = {}
    state_layout: list[dict[str, Any]] | None = None  # each part of `simulator_state`: name, size
    origin: dict[str, Any] = {}  # what the files said that an export needs, such as their `fps`

    def encode(self) -> dict[bytes, bytes]:
        unused = {name for name in ("state_layout", "origin") if not getattr(self, name)}
        encoded = encode_metadata(self.model_dump(exclude=unused))
        attributes = {PANDAS_ATTRIBUTE: encoded[METADATA_KEY].decode()}
        return encoded | {PANDAS_KEY: json.dumps(attributes).encode()}


def encode_metadata(values: Mapping[str, Any]) -> dict[bytes, bytes]:
    return {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **values}).encode()}


def decode_metadata(schema: pa.Schema, name: object) -> dict[str, Any] | None:
    """None for a Parquet file that is not ours."""
    if METADATA_KEY not in (schema.metadata or {}):
        return None
    return _decoded(schema.metadata[METADATA_KEY], name)


def decode_edited_metadata(schema: pa.Schema, name: object) -> dict[str, Any] | None:
    """The metadata of one of our tables that pandas has read and written. Its rows may have been
    changed in any way, so only `load` accepts it."""
    attributes = json.loads((schema.metadata or {}).get(PANDAS_KEY, "{}"))
    return _decoded(attributes[PANDAS_ATTRIBUTE], name) if PANDAS_ATTRIBUTE in attributes else None


def _decoded(text: str | bytes, name: object) -> dict[str, Any]:
    values: dict[str, Any] = json.loads(text)
    require_version(values.pop("format_version", None), FORMAT_VERSION, name)
    return values


def has_own_columns(schema: pa.Schema) -> bool:
    """Whether a file that may have lost its metadata has the columns of our demonstrations."""
    due = {"episode_id", "step", "observation", "action", "source_file", "source_row"}
    return due <= set(schema.names)


def to_arrow(rows: Mapping[str, Any]) -> pa.Table:
    """Known columns first, in their order and types. Arrow arrays pass through."""
    names = [name for name in COLUMNS if name in rows] + [n for n in rows if n not in COLUMNS]
    return pa.table({name: _to_array(rows[name], COLUMNS.get(name)) for name in names})


def _to_array(values: Any, kind: pa.DataType | None) -> pa.Array:
    if not isinstance(values, np.ndarray):
        return values
    if values.ndim == 1:
        return (
            pa.array(values, from_pandas=True).cast(kind, safe=False) if kind else pa.array(values)
        )
    width = values.shape[1]
    null = np.isnan(values[:, 0]) if width else np.ones(len(values), bool)
    offsets = np.concatenate([[0], np.cumsum(~null) * width]).astype(np.int32)
    flat = (values[~null] if null.any() else values).ravel()
    items = pa.array(flat.astype(kind.value_type.to_pandas_dtype(), copy=False) if kind else flat)
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array(null))


def to_numpy(column: pa.Array | pa.ChunkedArray, width: int | None = None) -> np.ndarray:
    """A list column becomes (rows, width). Without `width`, that is its longest list's."""
    if not pa.types.is_nested(column.type):
        return column.to_numpy(zero_copy_only=False)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy(zero_copy_only=False)
    flat = pc.list_flatten(column).to_numpy(zero_copy_only=False)
    width = int(lengths.max(initial=0)) if width is None else width
    if np.any((lengths != width) & (lengths != 0)):
        raise ValueError(f"lists of {sorted(set(lengths.tolist()))} values, where {width} are due")
    if lengths.all():
        return flat.reshape(len(column), width)
    matrix = np.full((len(column), width), np.nan, np.result_type(flat.dtype, np.float32))
    matrix[lengths > 0] = flat.reshape(np.count_nonzero(lengths), width)
    return matrix


def take(rows: Mapping[str, np.ndarray], index: np.ndarray | slice) -> Rows:
    return {name: values[index] for name, values in rows.items()}


def concatenate(batches: list[Rows]) -> Rows:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
