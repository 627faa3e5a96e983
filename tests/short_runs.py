"""Short runs of every stage that promises the same bytes on every x86-64 CPU with AVX2.

This prints a hash of each one's output. When results are meant to change, renew the committed ones
with `python tests/short_runs.py > tests/short_runs.json`.
"""

# NumPy comes first, so that it keeps the widest instructions that the CPU has.
import numpy as np  # isort: skip
import json
import logging
import os
import sys
import tempfile
from pathlib import Path

import demograft
from demograft.base.hashing import NUMERIC_PACKAGES, hash_path, releases
from demograft.learning.success import agent

ROOT = Path(__file__).parents[1]
PUCK, HOPPER, MAZE, DOOR = "puck:Puck-v0", "Hopper-v5", "PointMaze_UMaze-v3", "AdroitHandDoor-v1"
ON = {"steps": 1024, "simulations": 8, "round_steps": 32, "hidden": [70]}
GROWN = ON | {"clone_steps": 50, "critic_rounds": 1}
OFF = {"steps": 640, "update_ratio": 0.1, "warmup_steps": 64, "hidden": [70, 20], "batch_size": 50}
LEARNERS = {
    HOPPER: {
        "bc": {"steps": 100, "augmentations": "branches", "augmentation_share": 0.3},
        "ppo": ON | {"entropy_weight": 0.01},
        "graft": GROWN | {"objective": "return", "episode_steps": 20, "steps": 2200},
        "gail": GROWN | {"gradient_penalty": 1},
        "ic_gail": GROWN | {"scores": "score rollouts"},
        "td3_bc": {"steps": 50},
        "td3": OFF | {"priority": "td_error", "seq_len": 2},
        "atd3": OFF | {"impedance": True, "value_bias_states": 4},
        "sac": OFF,
    },
    MAZE: {
        "her": OFF | {"base": "sac", "priority": "mutual_information", "gripper_columns": [2, 3]},
        "goal_gail": OFF,
        "goal_bc": {"steps": 100},
    },
}


def logged(env, name, episodes, steps):
    """Load random play from a file that has labels and no states, so that `load` recovers those."""
    simulator, rng, rows = demograft.make_env(env), np.random.default_rng(0), []
    for seed in rng.integers(2**31, size=episodes).tolist():
        observation, _ = simulator.reset(seed=seed)
        for step in range(steps):
            action = rng.uniform(-0.3, 0.3, simulator.action_space.shape).astype(np.float32)
            seen, (observation, reward, fell, *_) = observation, simulator.step(action)
            rows.append((seen, action, reward, fell, step == steps - 1 and not fell))
            if fell:
                break
    names = "observations", "actions", "rewards", "terminations", "truncations"
    np.savez(f".{name}.npz", **dict(zip(names, map(np.array, zip(*rows)))))
    np.save(".labels.npy", np.where(rng.random(len(rows)) < 0.5, rng.random(len(rows)), np.nan))
    demograft.load(f".{name}.npz", env=env, out=name, confidence=".labels.npy")


def run_all():
    agent.CRITIC_WARMUP, short = 64, {"curve_points": 1, "curve_episodes": 1}
    demograft.load(ROOT / "data/raw/puck.npz", env=PUCK, out="puck")
    teacher = {"steps": 2000, "clone_steps": 100, "validation_share": 0, **short}
    demograft.train("graft", env=PUCK, demos="puck", out="teacher", **teacher)
    demograft.augment("puck", policy="teacher", out="scenes", scenes=8, noise=0.2, rollouts=1)
    demograft.evaluate("teacher", env=PUCK, episodes=8, out="evaluation")

    logged(DOOR, "door", 1, 12)
    logged(HOPPER, HOPPER, 8, 30)
    demograft.train("bc", env=HOPPER, demos=HOPPER, out="clone", steps=50, curve_points=0)
    demograft.augment(HOPPER, policy="clone", out="branches", rollouts=3, horizon=8, stride=2)
    for method in METHODS:
        demograft.score(HOPPER, augmentations="branches", method=method, out=f"score {method}")
    limits = {HOPPER: {}, MAZE: {"max_episode_steps": 20}}
    demograft.record("scripted:0.3", env=MAZE, env_args=limits[MAZE], episodes=4, out=MAZE)
    for env, learners in LEARNERS.items():
        for name, settings in learners.items():
            demos = {} if name == "ppo" else {"demos": env}
            demograft.train(
                name, env=env, env_args=limits[env], out=name, **demos | short | settings
            )


if __name__ == "__main__":
    from demograft.curation.methods import METHODS

    logging.disable()
    sys.path.append(str(ROOT / "envs"))
    os.environ["DEMOGRAFT_WORKERS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        run_all()
        found = {each.name: hash_path(each)[:16] for each in sorted(Path().glob("[!.]*"))}
    packages = releases([*NUMERIC_PACKAGES, "numba", "safetensors", "scipy"])
    print(json.dumps({"packages": packages, "hashes": found}, indent=2))
