"""Learners and their controls on the public mixtures, and the AUC of each score.

Each finished run is a row of the results file, so the same command continues after an interruption.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import FILES, parser
from runs import add_options, complete
from scipy.stats import mannwhitneyu

import demograft

LABELLED = ("Swimmer", "Hopper", "Walker2d")
LABELLED_SHARE = 0.2
SCORED = {  # each scoring method, and the labels that it sees
    "labels": "all",
    "classifier": "some",
    "classifier_rollouts": "some",
    "rewards": "unlabelled",
    "agreement": "unlabelled",
    "rollouts": "unlabelled",
}
SHORT = {"steps": 150_000}
ADVERSARIAL = ("Swimmer", "Hopper")


class Method(NamedTuple):
    algorithm: str
    demos: str | None = "unlabelled"  # or "some" or "all" labels
    scores: str | None = None  # the scoring method
    settings: dict[str, Any] = {}
    seeds: int = 3
    tasks: tuple[str, ...] = tuple(FILES)


# In the order in which they are run.
METHODS = {
    "PPO from scratch": Method("ppo", None),
    "plain cloning": Method("bc"),
    "the teacher, with its noise": Method("bc", settings={"noise": 0.3}),
    "cloning distinct rows": Method("bc", settings={"distinct": True}),
    "cloning with all labels": Method("bc", "all", "labels", tasks=LABELLED),
    "cloning by rollouts": Method("bc", scores="rollouts"),
    "cloning by rewards": Method("bc", scores="rewards"),
    "short graft": Method("graft", scores="rollouts", settings=SHORT),
    "short graft, no augmentation": Method("graft", settings=SHORT),
    "gail": Method("gail", seeds=5, tasks=ADVERSARIAL),
    "2iwil": Method("2iwil", "some", seeds=5, tasks=ADVERSARIAL),
    "ic_gail": Method("ic_gail", "some", seeds=5, tasks=ADVERSARIAL),
    "cloning by the classifier": Method("bc", "some", "classifier", tasks=ADVERSARIAL),
}


def prepare(data: Path, work: Path, task: str) -> None:
    """The demonstrations with no, some and all labels, their rollouts, and their scores."""
    folder, env, files = work / task, f"{task}-v5", sorted(data.glob(FILES[task]))
    labels: dict[str, Path | None] = {"unlabelled": None}
    if task in LABELLED:
        labels["all"] = files[0].with_name(f"{files[0].stem}_conf.npy")
        labels["some"] = _hide_labels(files[0], labels["all"], folder / "some.npy")
    for name, confidence in labels.items():
        if not (folder / name).exists():
            demograft.load(files, env=env, confidence=confidence, out=folder / name, workers=1)
    demos, teacher, rollouts = (folder / name for name in ("unlabelled", "teacher", "rollouts"))
    if not rollouts.exists():
        demograft.train("bc", env=env, demos=demos, out=teacher, noise=0.3, curve_points=0)
        demograft.augment(demos, policy=teacher, out=rollouts, workers=1)
    for method, name in SCORED.items():
        if name in labels and not (out := folder / f"{method}.parquet").exists():
            demograft.score(folder / name, augmentations=rollouts, method=method, out=out)


def _hide_labels(file: Path, labels: Path, out: Path) -> Path:
    """Keep the labels of a share of the distinct rows, so that a repeat gives none away."""
    group = np.unique(np.load(file), axis=0, return_inverse=True)[1]
    shown = np.random.default_rng(0).permutation(group.max() + 1) < LABELLED_SHARE * group.max()
    out.parent.mkdir(parents=True, exist_ok=True)
    np.save(out, np.where(shown[group], np.load(labels)[:, 0], np.nan))
    return out


def run(work: Path, task: str, name: str, seed: int) -> dict[str, Any]:
    method, folder, env = METHODS[name], work / task, f"{task}-v5"
    out = folder / "policies" / f"{name}-{seed}"
    start = time.perf_counter()
    training = demograft.train(
        method.algorithm,
        env=env,
        out=out,
        demos=method.demos and folder / method.demos,
        scores=method.scores and folder / f"{method.scores}.parquet",
        seed=seed,
        workers=1,
        curve_points=0,
        **method.settings,
    )
    seconds = time.perf_counter() - start
    metrics = demograft.evaluate(out, env=env, workers=1, stochastic="noise" in method.settings)
    return {
        "return": round(metrics["mean_return"], 1),
        "falls": metrics["terminated"],
        "given": ", ".join(training["given"]),
        **{key: training[key] for key in ("simulator_steps", "augmentation_steps")},
        "seconds": round(seconds),
    }


def show_scores(folder: Path) -> None:
    """The AUC against the authors' labels, over distinct rows; for a classifier, the unlabelled."""
    rows, some = (pd.read_parquet(folder / name) for name in ("all", "some"))
    starts = pd.read_parquet(folder / "rollouts/_starts.parquet").set_index("row")
    ranked = {"one-step reward": rows["reward"], "returns alone": starts["mean_return"]}
    for method in ("rollouts", "rewards", "agreement", "classifier", "classifier_rollouts"):
        values = pd.read_parquet(folder / f"{method}.parquet")["confidence"]
        ranked[method] = values[some["confidence"].isna()] if "classifier" in method else values
    for name, values in ranked.items():
        good = rows["confidence"][values.index] > 0.5
        auc = mannwhitneyu(values[good], values[~good]).statistic / good.sum() / (~good).sum()
        print(f"{folder.name}, {name}: AUC {auc:.3f}")


def main() -> None:
    args = add_options(parser(__doc__)).parse_args()
    jobs = [
        (task, name, seed)
        for name, method in METHODS.items()
        for seed in range(method.seeds)
        for task in reversed(method.tasks)
    ]
    rows = complete(args, "results", jobs, run, partial(prepare, args.data, args.work))
    print(rows.pivot(index=["task", "method"], columns="seed", values="return").to_string())
    for task in LABELLED:
        if (args.work / task / "rollouts.parquet").exists():
            show_scores(args.work / task)


if __name__ == "__main__":
    main()
