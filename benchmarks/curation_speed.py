"""Time and memory of `episodes` and `select` on 1M and 10M rows of the door task's widths."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import measure
from gymnasium.spaces import Box

from demograft.base import spaces
from demograft.base.spec import TaskSpec
from demograft.trajectories.schema import Metadata, Rows
from demograft.trajectories.writer import write_table

OBSERVATIONS, ACTIONS, STATES, BATCH = 39, 28, 30, 50_000


def batches(rows: int, length: int) -> Iterator[Rows]:
    """Random walks, with states. A walk succeeds from four fifths of its length."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, BATCH):
        row = np.arange(start, start + BATCH)
        steps = rng.standard_normal((BATCH // length, length, OBSERVATIONS), np.float32)
        seen = 0.02 * steps.cumsum(axis=1).reshape(BATCH, -1)
        yield {
            "episode_id": row // length,
            "step": row % length,
            "observation": seen,
            "action": np.tanh(seen[:, :ACTIONS] + 0.01 * steps.reshape(BATCH, -1)[:, -ACTIONS:]),
            "reward": seen[:, 0],
            "terminated": np.zeros(BATCH, bool),
            "truncated": row % length == length - 1,
            "final_observation": np.full(seen.shape, np.nan),
            "qpos": seen[:, :STATES],
            "qvel": seen[:, -STATES:],
            "success": row % length >= 0.8 * length,
            "source_file": np.full(BATCH, "walks", object),
        }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
parser.add_argument("--length", type=int, default=250, help=f"of an episode; it divides {BATCH}")
args = parser.parse_args()
task = TaskSpec(
    env="",
    env_args={},
    max_episode_steps=None,
    observation_space=spaces.to_json(Box(-np.inf, np.inf, (OBSERVATIONS,))),
    action_space=spaces.to_json(Box(-1, 1, (ACTIONS,))),
)
for count in args.rows:
    with tempfile.TemporaryDirectory() as scratch:
        demos, about = Path(scratch, "demos"), Metadata(kind="demonstrations", task=task)
        write_table(demos, batches(count, args.length), about)
        filters = ("--min-quality", 0.5, "--trim-idle", "--until-success")
        for command in (
            ("episodes", "--json"),
            ("select", "--out", Path(scratch, "out"), *filters),
        ):
            cost = measure("demograft", *command, demos)
            print(f"{command[0]}, {count:,} rows: {cost.seconds:.1f} s, {cost.peak_mb:.0f} MB")
