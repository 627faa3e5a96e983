"""Every learner and control on the public mixtures, as Markdown and as WORK/table.png.

Each finished run is a row of the results file, so the same command continues after an interruption.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import BEST, FILES, parser
from runs import add_options, complete
from scipy.stats import mannwhitneyu

import demograft
from demograft.base.outputs import write_bytes
from demograft.reporting import result_plots
from demograft.reporting.demonstrations import Level
from demograft.reporting.results import Experiment, Results
from demograft.reporting.statistics import improvement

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
# The steps that td3 takes in the time of graft's 1,500,000, on a CPU with native bfloat16.
EQUAL_TIME = {"Swimmer": 350_000, "Hopper": 350_000, "HalfCheetah": 250_000, "Walker2d": 420_000}
ADVERSARIAL = ("Swimmer", "Hopper")


class Method(NamedTuple):
    algorithm: str
    demos: str | None = "unlabelled"  # or "some" or "all" labels
    scores: str | None = None  # the scoring method
    settings: dict[str, Any] = {}
    seeds: int = 3
    tasks: tuple[str, ...] = tuple(FILES)
    rollouts: bool = False
    steps: dict[str, int] = {}  # by task, where they are not the default


# In the order in which they are run.
METHODS = {
    "graft": Method("graft", scores="rollouts", seeds=5),
    "cloning, then PPO from resets": Method(
        "graft", scores="rollouts", settings={"reset_share": 1}
    ),
    "PPO from scratch": Method("ppo", None),
    "plain cloning": Method("bc"),
    "the teacher, with its noise": Method("bc", settings={"noise": 0.3}),
    "cloning distinct rows": Method("bc", settings={"distinct": True}),
    "cloning with all labels": Method("bc", "all", "labels", tasks=LABELLED),
    "cloning by rollouts": Method("bc", scores="rollouts"),
    "cloning by rewards": Method("bc", scores="rewards"),
    "td3_bc": Method("td3_bc", scores="rollouts", seeds=5, rollouts=True),
    "td3, filled": Method("td3", scores="rollouts", rollouts=True, steps=EQUAL_TIME),
    "short graft": Method("graft", scores="rollouts", settings=SHORT),
    "short graft, no augmentation": Method("graft", settings=SHORT),
    "gail": Method("gail", seeds=5, tasks=ADVERSARIAL),
    "2iwil": Method("2iwil", "some", seeds=5, tasks=ADVERSARIAL),
    "ic_gail": Method("ic_gail", "some", seeds=5, tasks=ADVERSARIAL),
    "cloning by the classifier": Method("bc", "some", "classifier", tasks=ADVERSARIAL),
}
PICTURED = (
    "graft", "cloning, then PPO from resets", "PPO from scratch", "plain cloning",
    "cloning with all labels", "cloning by rollouts", "td3_bc", "td3, filled",
)  # fmt: skip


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
        augmentations=folder / "rollouts" if method.rollouts else None,
        seed=seed,
        workers=1,
        curve_points=0,
        **method.settings,
        **({"steps": method.steps[task]} if method.steps else {}),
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


def show(results: pd.DataFrame, work: Path) -> None:
    studies = {}
    for task in [each for each in FILES if each in set(results["task"])]:
        runs = results[results["task"] == task]
        experiments = [
            _experiment(task, name, runs[runs["method"] == name].sort_values("seed"))
            for name in METHODS
            if name in set(runs["method"])
        ]
        print(f"\n### {task}: best demonstrator {BEST[task]:,}\n")
        print("| Method | Given | Return | Interval | Each seed | D4RL | graft ahead |")
        print("|---" * 7 + "|")
        for each in experiments:
            print(f"| {' | '.join(_cells(each, experiments[0]))} |")
        if task in LABELLED and (work / task / "rollouts.parquet").exists():
            show_scores(work / task)
        level = Level("best demonstrator", BEST[task], "")
        studies[task] = Results(task, [e for e in experiments if e.name in PICTURED], [level])
    write_bytes(work / "table.png", result_plots.side_by_side(studies))


def _experiment(task: str, name: str, runs: pd.DataFrame) -> Experiment:
    about = {"env": f"{task}-v5", "env_args": {}, "given": runs["given"].iloc[0].split(", ")}
    trainings = [each | about for each in runs.to_dict("records")]
    return Experiment(name, trainings, runs["return"].to_numpy())


def _cells(each: Experiment, graft: Experiment) -> list[str]:
    compared = graft.name == "graft" and each is not graft
    return [
        each.name,
        ", ".join(each.given),
        f"{each.iqm:,.0f}",
        "{:,.0f} to {:,.0f}".format(*each.interval) if each.interval else "",
        " · ".join(f"{value:,.0f}" for value in each.returns),
        "" if each.d4rl is None else f"{each.d4rl:.0f}",
        f"{improvement([(graft.returns, each.returns)]):.2f}" if compared else "",
    ]


def main() -> None:
    args = add_options(parser(__doc__)).parse_args()
    jobs = [
        (task, name, seed)
        for name, method in METHODS.items()
        for seed in range(method.seeds)
        for task in reversed(method.tasks)
    ]
    show(complete(args, "results", jobs, run, partial(prepare, args.data, args.work)), args.work)


if __name__ == "__main__":
    main()
