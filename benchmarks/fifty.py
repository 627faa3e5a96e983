"""A picture of how the first new scene ends in each Meta-World task, after `manipulation.py`."""

import argparse
import os
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "osmesa")

import matplotlib.pyplot as plt
import meta_world
import mujoco
import numpy as np
import pandas as pd

import demograft

COLUMNS, SIZE, GOOD = 10, 150, 0.9


def last_frame(name: str, policy: Path) -> np.ndarray:
    env, loaded = meta_world.make(f"{name}-v3"), demograft.load_policy(policy)
    observation, _ = env.reset(seed=0)
    for _ in range(meta_world.arguments(name)["max_episode_steps"]):
        observation, *_ = env.step(loaded.predict(observation)[0])
    camera = mujoco.MjvCamera()
    camera.lookat[:] = (observation[:3] + observation[4:7]) / 2
    camera.distance, camera.azimuth, camera.elevation = 0.75, 150, -25
    with mujoco.Renderer(env.unwrapped.model, SIZE, SIZE) as renderer:
        renderer.update_scene(env.unwrapped.data, camera)
        return renderer.render()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("work", "results", "out"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    rates = pd.read_csv(args.results).query("method == 'graft'").set_index("task")["success"]
    figure, grid = plt.subplots(5, COLUMNS, figsize=(14, 8.4), layout="constrained")
    for axes, name in zip(grid.flat, meta_world.TASKS):
        axes.imshow(last_frame(name, args.work / name / "graft-0"))
        colour = "black" if rates[name] >= GOOD else "firebrick"
        axes.set_title(f"{name}\n{rates[name]:.0%}", fontsize=7, color=colour, pad=2)
        axes.axis("off")
    figure.savefig(args.out, dpi=100, pil_kwargs={"quality": 80})
