"""`report`: a project's plots, metrics and one self-contained HTML page."""

import csv
import io
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import reading
from demograft.base.outputs import output_folder, write_bytes, write_json
from demograft.base.params_file import read_params
from demograft.learning.value_bias_plot import value_bias
from demograft.reporting import demonstration_plots, result_plots
from demograft.reporting.evaluation_plots import context_maps, of_evaluations
from demograft.reporting.pages import render
from demograft.reporting.results import Experiment, Results, gather, improvements, read_result
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import AUDIT, EPISODES, STARTS, read_sidecar

MOST_HEADS = 12  # in the figure of entropies
# A control may differ from its experiment in these. A run measures the last for itself.
BRANCHING_KEYS = {
    "reset_share", "own_share", "branch_steps", "reset_steps", "exact_starts", "curriculum",
    "curve_points", "curve_episodes", "checkpoints", "look_ahead",
}  # fmt: skip


def report(project: Path | str = ".") -> dict[str, dict[str, Any]]:
    """Write `data/report` from the project's finished stages. Returns each experiment's metrics."""
    results, params, data = gather(Path(project)), read_params(Path(project)), Path(project, "data")
    stages, seed, out = params["stages"], params["seeds"][0], data / "report"
    images, chances = _draw(results), improvements([results])
    metrics = {each.name: each.metrics() for each in results.experiments}
    for name, row in chances.items():
        metrics[name]["improvement_over"] = {other: round(p, 3) for other, p in row.items()}
    shown: dict[str, Any] = {"chances": chances, "controlled": _with_controls(results)}

    summaries = {name: data / f"evaluations/{name}-{seed}" / EPISODES for name in metrics}
    if contexts := {name: rows for name, path in summaries.items() if (rows := _contexts(path))}:
        images["contexts"] = context_maps(contexts)
    if stages["load"]:
        shown["audit"] = read_result(data / "prepared/demos" / AUDIT)
    titles = {name: f"{name}, seed {seed}" for name in metrics}
    if stages["augment"]:
        titles["_rollouts"] = "A demonstration state, and its rollouts"
        for name, folder in {"rollouts": "augmentations", "profile": "profile"}.items():
            starts = read_sidecar(data / "prepared" / folder / STARTS, "starts")
            shown[name] = Table(data / "prepared" / folder).metadata.settings
            images[name] = demonstration_plots.branches(starts, shown[name])
    if stages.get("video"):
        shown["videos"] = {t: _video(data / "evaluations/_videos" / k) for k, t in titles.items()}
    page = render("report.html", images, results=results, **shown)

    with output_folder(out / "plots", "plots") as draft:
        for name, image in images.items():
            (draft.folder / f"{name}.png").write_bytes(image)
    write_bytes(out / "index.html", page)
    write_bytes(out / "curves.csv", _curves(results).encode())
    write_json(out / "metrics.json", metrics)
    return metrics


def _with_controls(results: Results) -> list[tuple[Experiment, Experiment | None]]:
    """Each experiment that branches, with any control: the same learner from resets alone."""

    def branches(experiment: Experiment) -> bool:
        training = experiment.trainings[0]
        states = training.get("demonstration_starts", {}).get("states")
        return bool(states) and training["settings"]["reset_share"] != 1

    def rest(experiment: Experiment) -> dict[str, object]:
        settings = experiment.trainings[0]["settings"]
        return {key: value for key, value in settings.items() if key not in BRANCHING_KEYS}

    grafts = [each for each in results.experiments if each.trainings[0].get("algorithm") == "graft"]
    return [
        (each, next((c for c in grafts if not branches(c) and rest(c) == rest(each)), None))
        for each in filter(branches, grafts)
    ]


def _contexts(path: Path) -> dict[str, np.ndarray]:
    wanted = ("context", "variant_set", "variant")
    rows = read_sidecar(path, "episode summaries", wanted) if path.exists() else {}
    return rows if "context" in rows else {}


def _video(folder: Path) -> bytes | str:
    """An MP4, or why there is none."""
    if (folder / "video.mp4").exists():
        return (folder / "video.mp4").read_bytes()
    with reading(folder / "missing.txt", "text"):
        return (folder / "missing.txt").read_text("utf-8")


def _draw(results: Results) -> dict[str, bytes]:
    experiments = results.experiments
    images = {"comparison": result_plots.comparison(results)} if results.has_returns else {}
    if any(each.imitation_errors for each in experiments):
        images["imitation"] = result_plots.imitation(results)
    if results.rates:
        images["success"] = result_plots.success({results.env: results})
    if results.has_returns and any(len(each.curves()[0]) for each in experiments):
        images["learning_curves"] = result_plots.return_curves(results)
        if results.rates:
            images["success_curves"] = result_plots.success_curves(results)
    if any(each.frontiers for each in experiments):
        images["frontier"] = result_plots.frontiers(results)
    if len(heads := max((each.heads for each in experiments), key=len)) > 1:
        images["entropy"] = result_plots.entropies(results, heads[:MOST_HEADS])
    curves = {each.name: [t["curve"] for t in each.trainings] for each in experiments}
    if any("value_true" in point for each in curves.values() for point in chain(*each)):
        images["value_bias"] = value_bias(curves)
    images |= of_evaluations({each.name: each.evaluations for each in experiments})
    if (demos := results.demos) and demos.confidence is not None:
        labels = demos.rows["confidence"]
        images["confidence"] = demonstration_plots.confidence(demos.confidence, labels)
    return images


def _curves(results: Results) -> str:
    """For `dvc plots`. An experiment with no curve has its final results, at its last step."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    returns = ["mean_return", "min_return", "max_return"]
    writer.writerow(["experiment", "steps", *results.rates, *returns])
    for each in results.experiments if results.has_returns else ():
        steps, values = each.curves()
        rates = [each.curves(key)[1] for key in results.rates]
        if not len(steps):
            steps, values = np.array([each.trainings[0]["simulator_steps"]]), each.returns[:, None]
            rates = [each.success[key][:, None] for key in results.rates]
        for point, (step, seeds) in enumerate(zip(steps, values.T)):
            shares = [f"{rate[:, point].mean():.4f}" for rate in rates]
            summary = [f"{value:.2f}" for value in (seeds.mean(), seeds.min(), seeds.max())]
            writer.writerow([each.name, step, *shares, *summary])
    return text.getvalue()
