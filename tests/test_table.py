import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from demograft import DemograftError
from demograft.base.hashing import hash_rows
from demograft.simulation.tasks import make_task
from demograft.trajectories import writer
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Metadata, to_arrow, to_numpy

ABOUT = Metadata(kind="demonstrations", task=make_task("Hopper-v5").spec)


def batches(episodes, length, size):
    rows = np.arange(episodes * length)
    for chunk in np.split(rows, range(size, len(rows), size)):
        observation = np.repeat(chunk[:, None], 11, axis=1).astype(np.float32)
        yield {"episode_id": chunk // length, "step": chunk % length, "observation": observation}


def test_columns_have_the_documented_types(hopper):
    floats, doubles = pa.list_(pa.float32()), pa.list_(pa.float64())
    shared = {
        "episode_id": pa.int64(), "step": pa.int32(), "observation": floats, "action": floats,
        "reward": pa.float32(), "terminated": pa.bool_(), "truncated": pa.bool_(),
        "final_observation": floats, "qpos": doubles, "qvel": doubles,
    }  # fmt: skip
    own = {
        "demos": {
            "confidence": pa.float32(),
            "count": pa.int32(),
            "source_file": pa.string(),
            "source_row": pa.int64(),
        },
        "rollouts": {"source_episode_id": pa.int64(), "source_step": pa.int32()},
    }
    for name, columns in own.items():
        schema = pq.read_table(hopper / name).schema
        assert {key: schema.field(key).type for key in shared | columns} == shared | columns
        assert str(hopper).encode() not in schema.metadata[b"demograft"]
        assert json.loads(schema.metadata[b"demograft"])["format_version"] == 1


@given(arrays(np.float32, (12, 3), elements=st.floats(-1e6, 1e6, width=32)), arrays(bool, 12))
def test_null_rows_survive_arrow(values, null):
    values[null] = np.nan
    column = to_arrow({"final_observation": values})["final_observation"]
    assert column.null_count == null.sum()
    np.testing.assert_array_equal(to_numpy(column, 3), values)


@given(arrays(np.float64, (40, 3), elements=st.sampled_from([-1.0, -0.0, 0.0, 1.0, 2.0])))
def test_rows_hash_alike_only_when_equal(rows):
    same = (rows[:, None] == rows[None]).all(axis=2)
    hashes = hash_rows(rows[:, :1], rows[:, 1:])
    np.testing.assert_array_equal(hashes[:, None] == hashes[None], same)


def test_parts_hold_whole_episodes_and_a_missing_one_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "PART_BYTES", 1000)
    writer.write_table(tmp_path, batches(30, 7, 10), ABOUT)
    table = Table(tmp_path)
    assert len(table.parts) > 5
    assert all(
        pd.read_parquet(part)["step"].iloc[[0, -1]].tolist() == [0, 6] for part in table.parts
    )
    np.testing.assert_array_equal(table.read(["observation"])["observation"][:, 0], np.arange(210))
    assert pd.read_parquet(tmp_path)["episode_id"].is_monotonic_increasing
    table.parts[-1].unlink()
    with pytest.raises(DemograftError, match=r"has \d+ of its \d+ parts"):
        Table(tmp_path)


def test_a_later_format_version_is_refused(tmp_path):
    table = pa.table({"step": [0]}).replace_schema_metadata({"demograft": '{"format_version": 2}'})
    pq.write_table(table, tmp_path / "part.parquet")
    with pytest.raises(DemograftError, match="format version 2"):
        Table(tmp_path)
