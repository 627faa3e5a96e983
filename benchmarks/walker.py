"""TD3, ATD3 and ATD3-RNN on Walker2d, with and without gait rewards, as a Markdown table."""

import argparse
import time
from pathlib import Path
from typing import Any

import pandas as pd
from runs import add_options, complete

import demograft
from demograft.base.params_file import read_params
from demograft.reporting.results import GAIT_MEASURES

SEEDS, STEPS = 3, 300_000
LEARNERS = {"TD3": {"algorithm": "td3"}, "ATD3": {}, "ATD3-RNN": {"encoder": "gru"}}
METHODS = [name + suffix for name in LEARNERS for suffix in ("", ", gait rewards")]
RECIPE = read_params(Path(__file__).parents[1] / "recipes/gait")["experiments"]["atd3_gait"]
COLUMNS = {
    "return": "{:,.0f}",
    "falls": "{:.0f}",
    "value_error": "{:+.0%}",
    "cycles": "{:.0f}",
    "short_cycles": "{:.0f}",
    "cadence": "{:.0f}",
    "symmetry": "{:.2f}",
    "human_likeness": "{:.2f}",
}


def run(work: Path, task: str, name: str, seed: int) -> dict[str, Any]:
    """The other settings are those of the gait recipe."""
    learner, _, gait = name.partition(", ")
    settings = {**RECIPE, **LEARNERS[learner], **({} if gait else {"rewards": ["default"]})}
    settings |= {"steps": STEPS, "curve_points": 1, "value_bias_states": 128}
    del settings["given"]
    out, env, start = work / task / f"{name}-{seed}", f"{task}-v5", time.perf_counter()
    last = demograft.train(env=env, out=out, seed=seed, workers=1, **settings)["curve"][-1]
    metrics = demograft.evaluate(out, env=env, workers=1)
    found = {
        "return": metrics["mean_return"],
        "falls": metrics["terminated"],
        **{key: last.get(f"value_{key}") for key in ("estimate", "true", "skipped")},
        "value_error": last.get("value_error"),
        **{key: metrics["gait"][key] for key in GAIT_MEASURES},
        "seconds": round(time.perf_counter() - start),
    }
    return {key: value and round(value, 3) for key, value in found.items()}


def show(results: pd.DataFrame) -> None:
    print(f"| Method | Mean return | {' | '.join(COLUMNS)} |\n" + "|---" * (len(COLUMNS) + 2) + "|")
    for name in filter(set(results["method"]).__contains__, METHODS):
        runs = results[results["method"] == name].sort_values("seed")
        cells = [
            " · ".join("none" if pd.isna(value) else text.format(value) for value in runs[key])
            for key, text in COLUMNS.items()
        ]
        print(f"| {name} | {runs['return'].mean():,.0f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    args = add_options(argparse.ArgumentParser(description=__doc__)).parse_args()
    jobs = [("Walker2d", name, seed) for seed in range(SEEDS) for name in reversed(METHODS)]
    show(complete(args, "walker", jobs, run))
