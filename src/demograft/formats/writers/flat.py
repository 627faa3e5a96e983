"""The formats with one row for each step and no more structure: CSV, and D4RL's HDF5."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from demograft.base.outputs import output_file
from demograft.formats import hdf5
from demograft.formats.writers.rows import FURTHER, Exported

FORMULA = r"^(\s*[=+@-]|[\t\r])"
CSV_NAMES = {"episode_id": "episode", "observation": "obs", "final_observation": "final_obs"}
D4RL_NAMES = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "timeouts",
    "next_observation": "next_observations",
    "final_observation": "final_observations",
    "end": "episode_terminals",  # with which d3rlpy's `load_v1` finds the time-outs
    **{name: f"infos/{name}" for name in (*FURTHER, "seed")},
}


def write_csv(rows: Exported, out: Path) -> None:
    """Text that a spreadsheet would take for a formula is written after an apostrophe."""
    with output_file(out) as path, path.open("wb") as file:
        for number, batch in enumerate(rows.flat_values()):
            columns: dict[str, pa.Array] = {}
            for role, values in batch.items():
                name = CSV_NAMES.get(role, role)
                for place, each in enumerate(np.atleast_2d(values.T)):
                    column = pa.array(each, from_pandas=True)
                    if each.dtype == object:
                        column = pc.replace_substring_regex(column, FORMULA, r"'\1")
                    columns[f"{name}_{place}" if values.ndim > 1 else name] = column
            if number == 0:
                file.write((",".join(columns) + "\n").encode())
            options = pyarrow.csv.WriteOptions(include_header=False)
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def write_d4rl(rows: Exported, out: Path) -> None:
    with output_file(out) as path, hdf5.new_file(path, rows.about) as file:
        start = 0
        for batch in rows.transitions("next_observations"):
            batch["end"] = batch["terminated"] | batch["truncated"]
            stop = start + len(batch["step"])
            for role in (role for role in D4RL_NAMES if role in batch):
                values = hdf5.storable(batch[role])
                shape = (rows.count, *values.shape[1:])
                file.require_dataset(D4RL_NAMES[role], shape, values.dtype)[start:stop] = values
            start = stop
