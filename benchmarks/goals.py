"""Success rates of the goal learners: `her` with its defaults, and its variants on FetchPush."""

import argparse
import time
from pathlib import Path
from typing import Any

import pandas as pd
from runs import add_options, complete

import demograft

SEEDS, EPISODES = 3, 100
REACH, MAZE, PUSH = "FetchReach-v4", "PointMaze_UMaze-v3", "FetchPush-v4"
STRATEGIES = {"her": {}, "no relabelling": {"strategy": "none"}}
BUDGETS = {REACH: {"": 30_000, ", short": 10_000}, MAZE: {"": 100_000, ", short": 30_000}}
LAYERS = [128, 128, 128]
ALONE = {"steps": 100_000, "relative_goals": True, "gamma": 0.95, "random_actions": 0.1}
ALONE |= {"hidden": LAYERS, "critic_hidden": LAYERS}
SHOWN = ALONE | {"demos": True, "demo_batch_size": 32, "reset_share": 0.5}
PRIORITIES = ("uniform", "energy", "td_error", "mutual_information")
METHODS: dict[str, dict[str, dict[str, Any]]] = {
    task: {
        name + suffix: each | {"steps": steps}
        for suffix, steps in budgets.items()
        for name, each in STRATEGIES.items()
    }
    for task, budgets in BUDGETS.items()
}
METHODS[PUSH] = {
    **{name: SHOWN | {"clone_weight": 0.1, "priority": name} for name in PRIORITIES},
    "goal_bc": {"algorithm": "goal_bc", "demos": True, "relative_goals": True},
    "no demonstrations": ALONE,
}


def run(work: Path, task: str, name: str, seed: int) -> dict[str, Any]:
    settings, folder = {"algorithm": "her", **METHODS[task][name]}, work / task / f"{name}-{seed}"
    found = {}
    if "demos" in settings:
        shown = {"env": task, "episodes": 20, "seed": 10_000, "workers": 1}
        settings["demos"] = folder / "demos"
        demograft.record("scripted:0.3", out=settings["demos"], **shown)
        found["demonstrated"] = demograft.evaluate("scripted:0.3", **shown)["success_rate"]
    out, start = folder / "policy", time.perf_counter()
    training = demograft.train(env=task, out=out, seed=seed, workers=1, curve_points=0, **settings)
    seconds = round(time.perf_counter() - start)
    metrics = demograft.evaluate(out, env=task, episodes=EPISODES, workers=1)
    return found | {
        "success": metrics["success_rate"],
        "return": round(metrics["mean_return"], 1),
        "steps": training["simulator_steps"],
        "seconds": seconds,
    }


def show(results: pd.DataFrame) -> None:
    print("| Task | Method | Steps | Mean success | Each seed |\n" + "|---" * 5 + "|")
    for (task, name), runs in results.sort_values("seed").groupby(["task", "method"]):
        each = " · ".join(f"{rate:.0%}" for rate in runs["success"])
        print(
            f"| {task} | {name} | {runs['steps'].max():,} | {runs['success'].mean():.0%} | {each} |"
        )


if __name__ == "__main__":
    args = add_options(argparse.ArgumentParser(description=__doc__)).parse_args()
    jobs = [
        (task, name, seed) for seed in range(SEEDS) for task in METHODS for name in METHODS[task]
    ]
    show(complete(args, "goals", jobs, run))
