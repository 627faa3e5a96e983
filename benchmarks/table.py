"""Every learner and control on the public mixtures, as Markdown and as WORK/table.png.

Each finished run is a file in WORK/results, so the same command continues after an interruption.
"""

import json
import logging
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import BEST, FILES, parser
from scipy.stats import mannwhitneyu

import demograft
from demograft.base.outputs import write_bytes, write_json
from demograft.reporting import plots
from demograft.reporting.results import Experiment, Results
from demograft.reporting.statistics import improvement
from demograft.trajectories.reader import Table

LABELLED = ("Swimmer", "Hopper", "Walker2d")
LABELLED_SHARE = 0.2
SCORED = {  # each scoring method, and the labels that it sees
    "labels": "all",
    "classifier": "some",
    "classifier_rollouts": "some",
    "rewards": "unlabelled",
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
    rollouts: bool = False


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
    "td3_bc": Method("td3_bc", scores="rollouts", rollouts=True),
    "short graft": Method("graft", scores="rollouts", settings=SHORT),
    "short graft, no augmentation": Method("graft", settings=SHORT),
    "gail": Method("gail", tasks=ADVERSARIAL),
    "2iwil": Method("2iwil", "some", tasks=ADVERSARIAL),
    "ic_gail": Method("ic_gail", "some", tasks=ADVERSARIAL),
    "cloning by the classifier": Method("bc", "some", "classifier", tasks=ADVERSARIAL),
}
PICTURED = (
    "graft", "cloning, then PPO from resets", "PPO from scratch", "plain cloning",
    "cloning with all labels", "cloning by rollouts", "td3_bc",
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


def result_path(work: Path, task: str, name: str, seed: int) -> Path:
    return work / "results" / f"{task}-{name.replace(',', '').replace(' ', '_')}-{seed}.json"


def run(work: Path, task: str, name: str, seed: int) -> str:
    method, folder, path = METHODS[name], work / task, result_path(work, task, name, seed)
    env, out = f"{task}-v5", folder / "policies" / path.stem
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
    )
    metrics = demograft.evaluate(out, env=env, workers=1, stochastic="noise" in method.settings)
    write_json(path, training | metrics)
    return f"{path.stem}: {metrics['mean_return']:,.0f}"


def show_scores(folder: Path) -> None:
    """The AUC against the authors' labels, over distinct rows; for a classifier, the unlabelled."""
    rows, some = (pd.read_parquet(folder / name) for name in ("all", "some"))
    starts = pd.read_parquet(folder / "rollouts/_starts.parquet").set_index("row")
    ranked = {"one-step reward": rows["reward"], "returns alone": starts["mean_return"]}
    for method in ("rollouts", "rewards", "classifier", "classifier_rollouts"):
        values = pd.read_parquet(folder / f"{method}.parquet")["confidence"]
        ranked[method] = values[some["confidence"].isna()] if "classifier" in method else values
    for name, values in ranked.items():
        good = rows["confidence"][values.index] > 0.5
        auc = mannwhitneyu(values[good], values[~good]).statistic / good.sum() / (~good).sum()
        print(f"{folder.name}, {name}: AUC {auc:.3f}")


def gather(work: Path, task: str) -> list[Experiment]:
    found = []
    for name, method in METHODS.items():
        paths = (result_path(work, task, name, seed) for seed in range(method.seeds))
        if runs := [json.loads(each.read_bytes()) for each in paths if each.exists()]:
            returns = np.array([each["mean_return"] for each in runs])
            found.append(Experiment(name, runs, returns, runs[0]["episodes"]))
    return found


def show(work: Path) -> None:
    studies = {}
    for task in FILES:
        if not (experiments := gather(work, task)):
            continue
        print(f"\n### {task}: best demonstrator {BEST[task]:,}\n")
        print("| Method | Given | Steps | Return | Interval | Each seed | D4RL | graft ahead |")
        print("|---" * 8 + "|")
        for each in experiments:
            print(f"| {' | '.join(_cells(each, experiments[0]))} |")
        if task in LABELLED:
            show_scores(work / task)
        demos = Table(work / task / ("all" if task in LABELLED else "unlabelled"))
        studies[task] = Results(task, [e for e in experiments if e.name in PICTURED], demos)
    if studies:
        write_bytes(work / "table.png", plots.side_by_side(studies))


def _cells(each: Experiment, graft: Experiment) -> list[str]:
    metrics, compared = each.metrics(), graft.name == "graft" and each is not graft
    steps = metrics["training_steps"] + metrics["augmentation_steps"]
    return [
        each.name,
        " ".join(words.split()[-1][0].upper() for words in each.given),
        f"{steps / 1e6:.2f}M" if steps else "0",
        f"{each.iqm:,.0f}",
        "{:,.0f} to {:,.0f}".format(*each.interval) if each.interval else "",
        " · ".join(f"{value:,.0f}" for value in each.returns),
        "" if each.d4rl is None else f"{each.d4rl:.0f}",
        f"{improvement([(graft.returns, each.returns)]):.2f}" if compared else "",
    ]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("work", type=Path, help="a folder for the runs")
    options.add_argument("--only", default="*", help="a pattern such as 'Hopper-graft-*'")
    options.add_argument("--jobs", type=int, help="runs at once (default: one for each core)")
    args = options.parse_args()
    paths = {
        (task, name, seed): result_path(args.work, task, name, seed)
        for name, method in METHODS.items()
        for seed in range(method.seeds)
        for task in reversed(method.tasks)
    }
    jobs = [j for j, path in paths.items() if fnmatch(path.stem, args.only) and not path.exists()]
    quiet = {"initializer": logging.disable, "mp_context": get_context("spawn")}
    with ProcessPoolExecutor(args.jobs, **quiet) as pool:
        tasks = dict.fromkeys(job[0] for job in jobs)
        for each in [pool.submit(prepare, args.data, args.work, task) for task in tasks]:
            each.result()
        for each in [pool.submit(run, args.work, *job) for job in jobs]:
            logging.warning(each.result())
    show(args.work)


if __name__ == "__main__":
    main()
