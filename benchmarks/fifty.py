"""A picture of all fifty Meta-World tasks, each with its teacher's result from `manipulation.py`.

Each scene is the one that the scripted demonstration ends in.
"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ.setdefault("MUJOCO_GL", "osmesa")

import matplotlib.pyplot as plt
import meta_world
import mujoco
import numpy as np
import pandas as pd

COLUMNS, SIZE, GOOD = 10, 150, 0.9


def last_frame(name: str, folder: Path) -> np.ndarray:
    meta_world.write_demonstrations(f"{name}-v3", file := folder / f"{name}.npz", 1)
    env, shown = meta_world.make(f"{name}-v3"), np.load(file)
    env.reset(seed=int(shown["seed"][0]))
    for action in shown["actions"]:
        observation, *_ = env.step(action)
    model, camera = env.unwrapped.model, mujoco.MjvCamera()
    camera.lookat[:] = (observation[:3] + observation[4:7]) / 2
    camera.distance, camera.azimuth, camera.elevation = 0.75, 150, -25
    model.light_castshadow[:] = model.vis.quality.shadowsize = 0
    with mujoco.Renderer(model, SIZE, SIZE) as renderer:
        renderer.update_scene(env.unwrapped.data, camera)
        return renderer.render()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("results", "out"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    runs = pd.read_csv(args.results).query("method == 'graft'").set_index("task")
    figure, grid = plt.subplots(5, COLUMNS, figsize=(15, 9.2), layout="constrained")
    with tempfile.TemporaryDirectory() as folder:
        for axes, name in zip(grid.flat, meta_world.TASKS):
            rate, steps = runs.loc[name, ["success", "steps"]]
            axes.imshow(last_frame(name, Path(folder)))
            style = {} if rate >= GOOD else {"color": "firebrick", "weight": "bold"}
            axes.set_title(f"{name}\n{rate:.0%}, {steps / 1000:.0f}k steps", size=8, pad=2, **style)
            axes.axis("off")
    figure.savefig(args.out, dpi=100, pil_kwargs={"quality": 80})
