"""Short runs of `graft` against their own clones, over ten seeds, and Ant from two episodes.

Each finished run is a row of the results file, so the same command continues after an interruption.
"""

from functools import partial
from pathlib import Path
from typing import Any

from common import FILES, parser
from runs import add_options, complete

import demograft

RECIPE = Path(__file__).parents[1] / "recipes/swimmer"
MIXTURE_RUN = {"steps": 100_000}
# By name: the task, its files, and the settings of its augmentation and of its runs.
CASES: dict[str, tuple[str, str, dict[str, int], dict[str, int]]] = {
    "swimmer recipe": ("Swimmer", "", {"stride": 2}, {"steps": 300_000, "clone_steps": 1500}),
    **{task: (task, files, {}, MIXTURE_RUN) for task, files in FILES.items()},
    "Ant": ("Ant", "d4rl/ant_medium-v2.hdf5", {}, {}),
}


def prepare(data: Path, work: Path, name: str) -> None:
    task, pattern, augmenting, _ = CASES[name]
    demos, teacher, rollouts, scores = (work / name / each for each in "dtrs")
    if not scores.exists():
        files = sorted(data.glob(pattern) if pattern else RECIPE.glob("data/raw/*.parquet"))
        demograft.load(files, env=f"{task}-v5", out=demos, workers=1)
        demograft.train("bc", demos=demos, out=teacher, noise=0.3, curve_points=0)
        demograft.augment(demos, policy=teacher, out=rollouts, workers=1, **augmenting)
        demograft.score(demos, augmentations=rollouts, out=scores)


def run(work: Path, name: str, method: str, seed: int) -> dict[str, Any]:
    task, _, _, settings = CASES[name]
    inputs, out = {"demos": work / name / "d", "scores": work / name / "s"}, work / name / f"{seed}"
    keeps_clone = {"curve_points": 1, "curve_episodes": 1, "checkpoints": True}
    training = demograft.train(
        method, **inputs, out=out, seed=seed, workers=1, **keeps_clone, **settings
    )
    clone, last = (
        demograft.evaluate(policy, env=f"{task}-v5", workers=1)["mean_return"]
        for policy in (out / "checkpoints/step-0.safetensors", out)
    )
    went_back = sum(check["went_back"] for check in training["validation"])
    return {"clone": round(clone, 1), "return": round(last, 1), "went_back": went_back}


if __name__ == "__main__":
    args = add_options(parser(__doc__)).parse_args()
    jobs = [(name, "graft", seed) for name in CASES for seed in range(3 if name == "Ant" else 10)]
    rows = complete(args, "guard", jobs, run, partial(prepare, args.data, args.work))
    rows["change"] = rows["return"] / rows["clone"] - 1
    print(rows.groupby("task")[["clone", "return", "change"]].agg(["min", "median", "max"]))
