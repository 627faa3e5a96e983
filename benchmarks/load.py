"""Time and memory of `load`, audit included, on D4RL-style files of 1M and 10M rows."""

import tempfile
from pathlib import Path

import gymnasium
import h5py
import numpy as np
from common import measure

ENV, EPISODES = "HalfCheetah-v5", 20


def episodes() -> dict[str, np.ndarray]:
    env, rows = gymnasium.make(ENV), []
    env.action_space.seed(0)
    for seed in range(EPISODES):
        observation, truncated = env.reset(seed=seed)[0], False
        while not truncated:
            state = env.unwrapped.data.qpos.copy(), env.unwrapped.data.qvel.copy()
            action = env.action_space.sample()
            after, reward, terminated, truncated, _ = env.step(action)
            floats = (np.float32(each) for each in (observation, action, reward, after))
            rows.append((*floats, terminated, truncated, *state))
            observation = after
    names = (
        "observations actions rewards next_observations terminals timeouts infos/qpos infos/qvel"
    )
    return dict(zip(names.split(), map(np.array, zip(*rows))))


def write(path: Path, block: dict[str, np.ndarray], rows: int) -> None:
    """The episodes over and over, each time nudged so that no row repeats."""
    size, rng = len(block["rewards"]), np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for name, values in block.items():
            dataset = file.create_dataset(name, (rows, *values.shape[1:]), values.dtype)
            for start in range(0, rows, size):
                nudge = 1 - 1e-5 * rng.random(values.shape) if name == "actions" else True
                dataset[start : start + size] = values * nudge


recorded = episodes()
for count in (1_000_000, 10_000_000):
    with tempfile.TemporaryDirectory() as scratch:
        write(source := Path(scratch, "rows.hdf5"), recorded, count)
        cost = measure("demograft", "load", source, "--env", ENV, "--out", Path(scratch, "demos"))
        print(f"{count:,} rows: {cost.seconds:.1f} s, {cost.peak_mb:.0f} MB", flush=True)
