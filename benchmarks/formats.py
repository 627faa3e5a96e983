"""Time and memory of `export` and of `load` without a simulator, for robomimic and LeRobot."""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np
from common import measure

STEPS, OBSERVATIONS, ACTIONS = 500, 32, 7

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
for rows in parser.parse_args().rows:
    with tempfile.TemporaryDirectory() as scratch:
        folder, rng = Path(scratch), np.random.default_rng(0)
        with h5py.File(folder / "flat", "w") as file:
            moves = rng.standard_normal((rows // STEPS, STEPS, OBSERVATIONS), np.float32)
            file["observations"] = moves.cumsum(axis=1).reshape(-1, OBSERVATIONS)
            file["actions"] = moves[..., :ACTIONS].reshape(-1, ACTIONS)
            file["timeouts"] = np.arange(1, rows + 1) % STEPS == 0
        commands = {"load flat HDF5": ["load", "flat", "--out", "table"]}
        for name in ("robomimic", "lerobot"):
            commands[f"export {name}"] = ["export", "table", "--format", name, "--out", name]
            commands[f"load {name}"] = ["load", name, "--out", "again"]
        for name, arguments in commands.items():
            cost = measure("demograft", *arguments, cwd=folder)
            print(f"{rows:,} rows, {name}: {cost.seconds:.1f} s, {cost.peak_mb:.0f} MB", flush=True)
