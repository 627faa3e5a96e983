"""Peak memory of training a camera student on synthetic frames, and on ten times as many."""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
from common import measure
from gymnasium.spaces import Box

from demograft.base import spaces
from demograft.base.spec import UNNAMED, TaskSpec
from demograft.trajectories.frames import FRAMES, Clip, write_index
from demograft.trajectories.schema import Metadata, Rows
from demograft.trajectories.video import VideoWriter
from demograft.trajectories.writer import write_table

COLUMNS, ACTIONS, LENGTH, EPISODES_IN_A_FILE = 39, 4, 100, 20
FILE_ROWS = LENGTH * EPISODES_IN_A_FILE
TASK = TaskSpec(
    env=UNNAMED,
    env_args={},
    max_episode_steps=LENGTH,
    observation_space=spaces.to_json(Box(-1, 1, (COLUMNS,))),
    action_space=spaces.to_json(Box(-1, 1, (ACTIONS,))),
)


def write(folder: Path, files: int, size: int, **made_with: int) -> None:
    """Write a table whose videos are copies of one, since encoding each would take minutes."""
    rng = np.random.default_rng(0)
    seen, step = rng.uniform(-1, 1, (FILE_ROWS, COLUMNS)), np.arange(FILE_ROWS) % LENGTH
    images = np.tile(rng.integers(256, size=(size, size, 3), dtype=np.uint8), (FILE_ROWS, 1, 1, 1))
    for image, (row, column) in zip(images, ((seen[:, :2] + 1) / 2 * (size - 8)).astype(int)):
        image[row : row + 8, column : column + 8] = 255

    def rows(file: int) -> Rows:
        episode = file * EPISODES_IN_A_FILE + np.arange(FILE_ROWS) // LENGTH
        values = {"observation": seen, "action": seen[:, :ACTIONS], "count": np.ones(FILE_ROWS)}
        ends = dict.fromkeys(("success", "terminated", "truncated"), step == LENGTH - 1)
        return values | ends | {"episode_id": episode, "step": step}

    kind = "rollouts" if made_with else "demonstrations"
    write_table(folder, map(rows, range(files)), Metadata(kind=kind, task=TASK, settings=made_with))
    (folder / FRAMES).mkdir()
    with VideoWriter(video := io.BytesIO()) as writer:
        for episode in np.split(images, EPISODES_IN_A_FILE):
            writer.add(episode)
    clips = [Clip("top", file * FILE_ROWS, FILE_ROWS, f"{file}.mp4") for file in range(files)]
    for clip in clips:
        (folder / FRAMES / clip.file).write_bytes(video.getvalue())
    write_index(folder, {"top": (size, size)}, clips)


options = argparse.ArgumentParser(description=__doc__)
options.add_argument("--frames", type=int, nargs="+", default=[200_000, 2_000_000])
options.add_argument("--size", type=int, default=84)
options.add_argument("--steps", type=int, default=500, help="enough to fill the buffer and stream")
arguments = options.parse_args()

for frames in arguments.frames:
    with tempfile.TemporaryDirectory() as scratch:
        demos, scenes, files = Path(scratch, "demos"), Path(scratch, "scenes"), frames // FILE_ROWS
        write(demos, 1, arguments.size)
        write(scenes, files, arguments.size, scenes=files * EPISODES_IN_A_FILE)
        command = ["demograft", "train", "bc", "--demos", demos, "--augmentations", scenes]
        command += ["--set", "cameras=[top]", "--set", "state=[0,1,2,3]"]
        cost = measure(*command, "--steps", arguments.steps, "--out", Path(scratch, "student"))
        print(f"{files * FILE_ROWS:,} frames: {cost.peak_mb:,.0f} MB")
