"""The four modes of context_sac, and SAC without a context, on the robustness recipe's variants."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from runs import add_options, complete
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import demograft
from demograft.base.params_file import read_params

SEEDS, PROBED_EPISODES = 3, 20  # of each variant, to fit the probe; and as many new ones to test it
RECIPE = read_params(Path(__file__).parents[1] / "recipes/robustness")
SETS, ENV = RECIPE["variants"], RECIPE["env"]
METHODS = ("SAC", "TESAC", "CCM", "SaTESAC", "SaCCM")


def run(work: Path, task: str, name: str, seed: int) -> dict[str, Any]:
    settings = RECIPE["experiments"]["sac" if name == "SAC" else "saccm"]
    settings = settings | {"variants": SETS["training"]} | ({} if name == "SAC" else {"mode": name})
    del settings["given"]
    out, start = work / f"{name}-{seed}", time.perf_counter()
    demograft.train(env=ENV, out=out / "policy", seed=seed, workers=1, curve_points=0, **settings)
    found: dict[str, Any] = {"seconds": round(time.perf_counter() - start)}
    metrics = demograft.evaluate(out / "policy", env=ENV, episodes=10, variants=SETS, workers=1)
    by_set = pd.DataFrame(metrics["variants"]).groupby("set", sort=False)["mean_return"].mean()
    found |= {"return": round(metrics["mean_return"], 1), **by_set.round(1)}
    return found if name == "SAC" else found | {"probe": round(probe(out), 3)}


def probe(out: Path) -> float:
    """A linear classifier's accuracy at telling the training variant from the last context."""
    options = {"episodes": 2 * PROBED_EPISODES, "variants": SETS["training"], "workers": 1}
    demograft.evaluate(out / "policy", env=ENV, out=out / "episodes", **options)
    episodes = pd.read_parquet(out / "episodes/_episodes.parquet").dropna(subset="variant_set")
    contexts, variant = np.stack(episodes["context"]), episodes["variant"].to_numpy()
    seen = (episodes["seed"] < PROBED_EPISODES).to_numpy()
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(contexts[seen], variant[seen])
    return float(model.score(contexts[~seen], variant[~seen]))


def show(results: pd.DataFrame) -> None:
    print(f"| Method | {' | '.join(SETS)} | probe |\n" + "|---" * (len(SETS) + 2) + "|")
    for name in filter(set(results["method"]).__contains__, METHODS):
        runs = results[results["method"] == name].sort_values("seed")
        cells = [
            f"{runs[key].mean():,.0f} ({' · '.join(f'{each:,.0f}' for each in runs[key])})"
            for key in SETS
        ]
        probes = " · ".join(f"{each:.0%}" for each in runs.get("probe", ()) if pd.notna(each))
        print(f"| {name} | {' | '.join(cells)} | {probes} |")


if __name__ == "__main__":
    args = add_options(argparse.ArgumentParser(description=__doc__)).parse_args()
    jobs = [("HalfCheetah", name, seed) for seed in range(SEEDS) for name in METHODS]
    show(complete(args, "robustness", jobs, run))
